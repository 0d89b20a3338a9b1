"""The gradient of a normalisation whose forward op has kept its statistics."""

from __future__ import annotations

from oarlock.ir import dims
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Value


def batch_norm_gradients(
    g: GraphBuilder, x: Value, dy: Value, axis: int, scale: Value | None, mean: Value, inverse: Value, is_fixed: bool
) -> tuple[Value, Value, Value]:
    """By `x`, the scale and the bias. `inverse` is of the deviation. Fixed statistics do not depend on `x`."""
    others = [other for other in range(x.rank) if other != axis]

    def spread(vector: Value) -> Value:
        return g.reshape(vector, (vector.size, *[1] * (x.rank - 1 - axis)))

    dy = g.cast(g.reshape(dy, x.shape), mean.dtype)
    centred = g.sub(g.cast(x, dy.dtype), spread(mean))
    dbias, dscale = g.reduce("sum", dy, others), g.mul(g.reduce("sum", g.mul(dy, centred), others), inverse)
    if not is_fixed:
        count = dims.product(x.shape[other] for other in others)
        dy = g.sub(g.sub(dy, spread(g.div(dbias, count))), g.mul(centred, spread(g.div(g.mul(dscale, inverse), count))))
    return g.cast(g.mul(dy, spread(g.mul(inverse, scale) if scale else inverse)), x.dtype), dscale, dbias
