"""A loop over time, for recurrences that have no op of their own."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from oarlock.ir import flow
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Value
from oarlock.ir.types import INT64

Step: TypeAlias = tuple[list[Value], list[Value]]  # Outputs, and the state.


def over_time(
    g: GraphBuilder,
    advance: Callable[[GraphBuilder, Sequence[Value], Sequence[Value]], Step],
    inputs: Sequence[Value],
    state: Sequence[Value],
) -> Step:
    """`advance` takes one row of each input, and the state. Its outputs are stacked, and keep their shapes."""
    time = inputs[0].shape[0]
    trial = g.region()
    first, _ = advance(trial, [trial.parameter(x.type.with_shape(x.shape[1:])) for x in inputs], state)

    def body(inner: GraphBuilder, carried: Any) -> tuple[Value, list[Value | None]]:
        t, lists, before = carried[0], carried[1 : 1 + len(first)], carried[1 + len(first) :]
        outputs, after = advance(inner, [inner.gather(x, t, 0) for x in inputs], before)
        lists = [flow.list_write(inner, items, t, y) for items, y in zip(lists, outputs)]
        t = inner.add(t, 1)
        return inner.elementwise("lt", t, time), [t, *lists, *(inner.reshape(x, y.shape) for x, y in zip(after, state))]

    start = g.constant(0, INT64)
    ended: Any = flow.loop(g, g.elementwise("lt", start, time), [start, *[None] * len(first), *state], body)
    stacked = [
        g.reshape(flow.list_join(g, items, 0, stack=True), (time, *y.shape))
        if items
        else g.full((0, *y.shape), 0, y.dtype)
        for items, y in zip(ended[1:], first)
    ]
    return stacked, ended[1 + len(first) :]
