"""Small things that rules of several families need."""

from typing import Any, Literal

from oarlock.ir.builder import GraphBuilder, Operand
from oarlock.ir.graph import Value

Layout = Literal["NCHW", "NHWC", "NCDHW", "NDHWC", "NCL", "NLC", "NCW", "NWC", "NC", "AnyLayout", "ANYLAYOUT", ""]
PADDLE_2 = (2, 0)
FIRST_WITH_NEW_TIES = (3, 1)  # The release that changed what several ops do at a bound, or between equal values.


def scalar(g: GraphBuilder, x: Operand, dtype: Any) -> Value:
    """A number, or a tensor of one element and any dtype, as a 0-D tensor of `dtype`."""
    return g.full((), x, dtype)


def channel_axis(x: Value, layout: Layout) -> int:
    return x.rank - 1 if layout.endswith("C") or x.rank < 2 else 1


def to_channels_last(g: GraphBuilder, x: Value, layout: Layout) -> Value:
    return g.move_axis(x, channel_axis(x, layout), -1)


def from_channels_last(g: GraphBuilder, x: Value, layout: Layout) -> Value:
    return g.move_axis(x, -1, channel_axis(x, layout))


def along(g: GraphBuilder, vector: Value, axis: int, rank: int) -> Value:
    """`vector` shaped to broadcast along one axis of a tensor of `rank`."""
    return g.reshape(vector, (vector.size if n == axis else 1 for n in range(rank)))
