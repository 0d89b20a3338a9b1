"""Triangles and diagonals of matrices."""

import functools

from oarlock.importers.formulas import diagonals, take_diagonal
from oarlock.importers.paddle.registry import legacy, paddle_op, pir
from oarlock.ir import dims
from oarlock.ir.builder import GraphBuilder, normal_axis
from oarlock.ir.graph import Value
from oarlock.ir.ops.indexing import ScatterND


@legacy("tril_triu")
@pir("tril", lower=True)
@pir("triu")
def triangle(g: GraphBuilder, x: Value, *, diagonal: int = 0, lower: bool = False) -> Value:
    return g.where(g.elementwise("le" if lower else "ge", diagonals(g, *x.shape[-2:]), diagonal), x, 0)


@paddle_op("diagonal")
def diagonal(g: GraphBuilder, input: Value, *, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    return take_diagonal(g, input, offset, axis1, axis2)


@paddle_op("trace", "axis1=dim1 axis2=dim2")
def trace(g: GraphBuilder, input: Value, *, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    return g.reduce("sum", diagonal(g, input, offset=offset, axis1=axis1, axis2=axis2), [-1])


def _on_diagonal(g: GraphBuilder, x: Value, offset: int, elsewhere: float) -> Value:
    """Square matrices, each with a vector of `x` on one diagonal."""
    by_column = g.pad(x, [*[(0, 0)] * (x.rank - 1), (max(offset, 0), max(-offset, 0))])
    side = by_column.shape[-1]
    return g.where(g.elementwise("eq", diagonals(g, side, side), offset), g.unsqueeze(by_column, -2), elsewhere)


@paddle_op("diag_v2 / diag")
@legacy("diag", "x=Diagonal")
def diag(g: GraphBuilder, x: Value, *, offset: int = 0, padding_value: float = 0) -> Value:
    if x.rank > 1:
        return diagonal(g, x, offset=offset)
    return _on_diagonal(g, g.with_rank(x, 1), offset, padding_value)


@paddle_op("diag_embed")
def diag_embed(g: GraphBuilder, input: Value, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Value:
    rank = input.rank + 1
    sources = {normal_axis(dim1, rank): rank - 2, normal_axis(dim2, rank): rank - 1}
    batch = iter(range(rank))
    order = [sources[axis] if axis in sources else next(batch) for axis in range(rank)]
    return g.transpose(_on_diagonal(g, input, offset, 0), order)


@paddle_op("fill_diagonal_tensor")
def fill_diagonal_from(g: GraphBuilder, x: Value, y: Value, *, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Value:
    places = diagonal(g, g.reshape(g.iota(x.size), x.shape), offset=offset, axis1=dim1, axis2=dim2)
    column, updates = g.reshape(places, (places.size, 1)), g.reshape(y, [places.size])
    return g.reshape(g.apply(ScatterND(), g.reshape(x, [x.size]), column, updates), x.shape)


@paddle_op("fill_diagonal")
def fill_diagonal(g: GraphBuilder, x: Value, *, value: float = 0, offset: int = 0, wrap: bool = False) -> Value:
    """With `wrap`, the diagonal of a tall matrix starts again after a row's gap."""
    columns = x.shape[1]
    stride = sum(dims.product(x.shape[axis + 1 :]) for axis in range(x.rank))
    places = g.sub(g.reshape(g.iota(x.size), x.shape), offset)  # Where each would be, were there no offset.
    column = g.add(g.elementwise("mod", places, columns), offset)
    tests = [("eq", g.elementwise("mod", places, stride), 0), ("ge", column, 0), ("lt", column, columns)]
    tests += [("ge", places, 0), ("lt", places, x.size if wrap else dims.minimum(x.size, columns * columns))]
    is_filled = functools.reduce(functools.partial(g.elementwise, "and"), (g.elementwise(*test) for test in tests))
    return g.where(is_filled, value, x)
