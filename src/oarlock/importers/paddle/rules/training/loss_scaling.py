"""Loss scaling, which keeps the gradients of mixed precision within the range of float16."""

import math

from oarlock.importers.paddle.registry import legacy, pir
from oarlock.importers.paddle.rules.common import scalar
from oarlock.ir.builder import GraphBuilder, Operand
from oarlock.ir.graph import Value
from oarlock.ir.types import BOOL


def _is_finite(g: GraphBuilder, x: Value) -> Value:
    return g.elementwise("lt", g.elementwise("abs", x), math.inf)


@legacy("check_finite_and_unscale", "-> Out FoundInfinite")
@pir("check_finite_and_unscale_", "-> x")
def unscale(g: GraphBuilder, x: list[Value], scale: Value) -> tuple[list[Value], Value]:
    """From the first gradient that is not finite on, they are multiplied by 0 instead."""
    inverse, found, unscaled = g.div(1, g.reshape(scale, ())), g.constant(False), []
    for gradient in x:
        wide = g.cast(gradient, scale.dtype)
        is_sound = g.reduce("min", _is_finite(g, wide), range(wide.rank))
        found = g.elementwise("or", found, g.elementwise("not", is_sound))
        unscaled.append(g.cast(g.mul(wide, g.where(found, 0, inverse)), gradient.dtype))
    return unscaled, g.reshape(found, [1])


@legacy("update_loss_scaling", "stop_update=StopUpdate -> Out LossScaling OutGoodSteps OutBadSteps")
@pir("update_loss_scaling_", "-> x prev_loss_scaling in_good_steps in_bad_steps")
def update_scale(
    g: GraphBuilder,
    x: list[Value],
    found_infinite: Value,
    prev_loss_scaling: Value,
    in_good_steps: Value,
    in_bad_steps: Value,
    stop_update: Operand = 0,
    *,
    incr_every_n_steps: int,
    decr_every_n_nan_or_inf: int,
    incr_ratio: float,
    decr_ratio: float,
) -> tuple[list[Value] | Value, ...]:
    """Zeroes the gradients of a bad step. A run of bad steps lowers the scale, and a run of good ones raises it."""
    found, scale = scalar(g, found_infinite, BOOL), prev_loss_scaling
    good, bad = g.where(found, 0, g.add(in_good_steps, 1)), g.where(found, g.add(in_bad_steps, 1), 0)
    raises = g.where(found, False, scalar(g, g.elementwise("eq", good, incr_every_n_steps), BOOL))
    lowers = g.where(found, scalar(g, g.elementwise("eq", bad, decr_every_n_nan_or_inf), BOOL), False)
    higher, lower = g.mul(scale, incr_ratio), g.maximum(g.mul(scale, decr_ratio), 1)
    scale = g.where(lowers, lower, g.where(g.elementwise("and", raises, _is_finite(g, higher)), higher, scale))
    good, bad = g.where(raises, 0, good), g.where(lowers, 0, bad)
    pairs = (prev_loss_scaling, scale), (in_good_steps, good), (in_bad_steps, bad)
    stops = scalar(g, stop_update, BOOL)
    return [g.where(found, 0, gradient) for gradient in x], *(g.where(stops, old, new) for old, new in pairs)
