"""The optimizers' formulas. Each gives the change to subtract from the weights, and then its new state."""

from __future__ import annotations

from oarlock.ir.builder import GraphBuilder, Operand
from oarlock.ir.graph import Value


def moving_average(g: GraphBuilder, old: Value, new: Value, kept: Operand) -> Value:
    share = g.value(kept, new.dtype)
    return g.add(g.mul(old, share), g.mul(new, g.sub(1, share)))


def decayed(g: GraphBuilder, weights: Value, rate: Value, decay: Operand) -> Value:
    """Weight decay that bypasses the gradient, which makes AdamW of Adam."""
    return g.mul(weights, g.sub(1, g.mul(rate, decay)))


def sgd(g: GraphBuilder, gradient: Value, rate: Value) -> Value:
    return g.mul(gradient, rate)


def momentum(
    g: GraphBuilder, gradient: Value, rate: Value, velocity: Value, kept: Operand, nesterov: bool = False
) -> tuple[Value, Value]:
    velocity = g.add(g.mul(velocity, kept), gradient)
    return g.mul(g.add(gradient, g.mul(velocity, kept)) if nesterov else velocity, rate), velocity


def adam_moments(
    g: GraphBuilder, gradient: Value, first: Value, second: Value, beta1: Operand, beta2: Operand
) -> tuple[Value, Value]:
    return moving_average(g, first, gradient, beta1), moving_average(g, second, g.mul(gradient, gradient), beta2)


def adam_rate(g: GraphBuilder, rate: Value, power1: Value, power2: Value) -> tuple[Value, Value]:
    """The rate with both moments' bias corrected, and the factor that this asks of epsilon.

    The powers are the betas to the number of this step, counted from 1.
    """
    correction = g.elementwise("sqrt", g.sub(1, power2))
    return g.div(g.mul(rate, correction), g.sub(1, power1)), correction


def adam_change(g: GraphBuilder, first: Value, second: Value, rate: Value, epsilon: Operand) -> Value:
    """From the new moments, and the rate and epsilon as `adam_rate` corrects them."""
    return g.mul(g.div(first, g.add(g.elementwise("sqrt", second), epsilon)), rate)


def adagrad(g: GraphBuilder, gradient: Value, rate: Value, squares: Value, epsilon: Operand) -> tuple[Value, Value]:
    squares = g.add(squares, g.mul(gradient, gradient))
    return adam_change(g, gradient, squares, rate, epsilon), squares


def adadelta(
    g: GraphBuilder, gradient: Value, rate: Value, squares: Value, steps: Value, kept: Operand, epsilon: Operand
) -> tuple[Value, Value, Value]:
    """The state is the mean square of the gradients, and that of the steps."""
    squares = moving_average(g, squares, g.mul(gradient, gradient), kept)
    step = g.mul(gradient, g.elementwise("sqrt", g.div(g.add(steps, epsilon), g.add(squares, epsilon))))
    return g.mul(step, rate), squares, moving_average(g, steps, g.mul(step, step), kept)


def rms_velocity(
    g: GraphBuilder, gradient: Value, rate: Value, velocity: Value, kept: Operand, variance: Value, epsilon: Operand
) -> Value:
    """RMSProp's new velocity, which is also its change."""
    return g.add(g.mul(velocity, kept), g.div(g.mul(gradient, rate), g.elementwise("sqrt", g.add(variance, epsilon))))
