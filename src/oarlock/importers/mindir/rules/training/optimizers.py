"""Optimizers. Each gives its result, and then the new values of the variables that it sets."""

from typing import Any

from oarlock.autodiff import optimizers
from oarlock.importers.mindir.registry import mindir_op
from oarlock.ir.builder import GraphBuilder, Operand
from oarlock.ir.graph import Value

Updated = tuple[Any, ...]

_LOCKING = "use_locking"


def _numbers(g: GraphBuilder, like: Value, *operands: Operand) -> list[Value]:
    """A hyperparameter is a number, or a tensor of one element and of any float type."""
    values = (g.cast(g.value(x, like.dtype), like.dtype) for x in operands)
    return [g.reshape(x, ()) if x.size == 1 else x for x in values]


def _giving_weights(weights: Value, *state: Value) -> Updated:
    return weights, weights, *state


def _giving_all(*variables: Value) -> Updated:
    return variables, *variables


def _shrunk(g: GraphBuilder, weights: Value, rate: Value, l1: Value, l2: Value) -> Value:
    """The proximal step for an L1 and an L2 penalty."""
    margin = g.mul(rate, l1)
    return g.div(g.sub(weights, g.clip(weights, g.elementwise("neg", margin), margin)), g.add(g.mul(rate, l2), 1))


@mindir_op("ApplyGradientDescent", _LOCKING, sets="weights")
def gradient_descent(g: GraphBuilder, weights: Value, learning_rate: Operand, gradient: Value) -> Updated:
    return _giving_weights(g.sub(weights, optimizers.sgd(g, *_numbers(g, weights, gradient, learning_rate))))


@mindir_op("ApplyMomentum", f"{_LOCKING} use_nesterov gradient_scale", sets="weights velocity")
def momentum(
    g: GraphBuilder, weights: Value, velocity: Value, learning_rate: Operand, gradient: Value, kept: Operand
) -> Updated:
    """As on MindSpore's CPU, it has no Nesterov form. `nn.SGD` has one."""
    gradient, rate, kept = _numbers(g, weights, gradient, learning_rate, kept)
    change, velocity = optimizers.momentum(g, gradient, rate, velocity, kept)
    return _giving_weights(g.sub(weights, change), velocity)


@mindir_op("SGD", sets="weights velocity is_first")
def sgd(
    g: GraphBuilder,
    weights: Value,
    gradient: Value,
    learning_rate: Operand,
    velocity: Value,
    kept: Operand,
    is_first: Value,
    dampening: float = 0.0,
    weight_decay: float = 0.0,
    nesterov: bool = False,
) -> Updated:
    """The first step's velocity is its gradient, undamped. Without momentum, the state stays as it is."""
    gradient, rate, kept = _numbers(g, weights, gradient, learning_rate, kept)
    gradient = g.add(gradient, g.mul(weights, weight_decay)) if weight_decay else gradient
    later = g.add(g.mul(velocity, kept), g.mul(gradient, 1 - dampening))
    has_momentum = g.elementwise("gt", kept, 0)
    velocity = g.where(has_momentum, g.where(g.elementwise("gt", is_first, 0), gradient, later), velocity)
    push = g.add(gradient, g.mul(velocity, kept)) if nesterov else g.where(has_momentum, velocity, gradient)
    return _giving_weights(g.sub(weights, optimizers.sgd(g, push, rate)), velocity, g.where(has_momentum, 0, is_first))


@mindir_op("Adam", _LOCKING, sets="weights first second")
def adam(
    g: GraphBuilder,
    weights: Value,
    first: Value,
    second: Value,
    power1: Operand,
    power2: Operand,
    learning_rate: Operand,
    beta1: Operand,
    beta2: Operand,
    epsilon: Operand,
    gradient: Value,
    use_nesterov: bool = False,
) -> Updated:
    """Epsilon is added before the second moment's bias is corrected."""
    gradient, beta1, beta2, epsilon = _numbers(g, weights, gradient, beta1, beta2, epsilon)
    first, second = optimizers.adam_moments(g, gradient, first, second, beta1, beta2)
    rate, _ = optimizers.adam_rate(g, *_numbers(g, weights, learning_rate, power1, power2))
    push = optimizers.moving_average(g, first, gradient, beta1) if use_nesterov else first
    return _giving_all(g.sub(weights, optimizers.adam_change(g, push, second, rate, epsilon)), first, second)


@mindir_op("ApplyAdamWithAmsgradV2", _LOCKING, sets="weights first second largest")
def amsgrad(
    g: GraphBuilder,
    weights: Value,
    first: Value,
    second: Value,
    largest: Value,
    power1: Operand,
    power2: Operand,
    learning_rate: Operand,
    beta1: Operand,
    beta2: Operand,
    epsilon: Operand,
    gradient: Value,
) -> Updated:
    gradient, beta1, beta2, epsilon = _numbers(g, weights, gradient, beta1, beta2, epsilon)
    first, second = optimizers.adam_moments(g, gradient, first, second, beta1, beta2)
    rate, _ = optimizers.adam_rate(g, *_numbers(g, weights, learning_rate, power1, power2))
    largest = g.maximum(largest, second)
    return _giving_all(g.sub(weights, optimizers.adam_change(g, first, largest, rate, epsilon)), first, second, largest)


@mindir_op("ApplyAdamWithAmsgrad", _LOCKING, sets="weights first second largest")
def amsgrad_by_attributes(
    g: GraphBuilder,
    weights: Value,
    first: Value,
    second: Value,
    largest: Value,
    power1: Operand,
    power2: Operand,
    learning_rate: Operand,
    gradient: Value,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
) -> Updated:
    return amsgrad(g, weights, first, second, largest, power1, power2, learning_rate, beta1, beta2, epsilon, gradient)


@mindir_op("AdamWeightDecay", sets="weights first second")
def adam_with_decay(
    g: GraphBuilder,
    weights: Value,
    first: Value,
    second: Value,
    learning_rate: Operand,
    beta1: Operand,
    beta2: Operand,
    epsilon: Operand,
    decay: Operand,
    gradient: Value,
    use_locking: bool = False,
) -> Updated:
    """It corrects neither moment's bias."""
    gradient, rate, epsilon, decay = _numbers(g, weights, gradient, learning_rate, epsilon, decay)
    first, second = optimizers.adam_moments(g, gradient, first, second, *_numbers(g, weights, beta1, beta2))
    change = optimizers.adam_change(g, first, second, rate, epsilon)
    return _giving_all(g.sub(optimizers.decayed(g, weights, rate, decay), change), first, second)


@mindir_op("ApplyAdaMax", sets="weights first largest")
def adamax(
    g: GraphBuilder,
    weights: Value,
    first: Value,
    largest: Value,
    power1: Operand,
    learning_rate: Operand,
    beta1: Operand,
    beta2: Operand,
    epsilon: Operand,
    gradient: Value,
) -> Updated:
    gradient, rate, power1 = _numbers(g, weights, gradient, learning_rate, power1)
    beta1, beta2, epsilon = _numbers(g, weights, beta1, beta2, epsilon)
    first = optimizers.moving_average(g, first, gradient, beta1)
    largest = g.maximum(g.mul(largest, beta2), g.elementwise("abs", gradient))
    change = g.mul(g.div(first, g.add(largest, epsilon)), g.div(rate, g.sub(1, power1)))
    return _giving_all(g.sub(weights, change), first, largest)


@mindir_op("ApplyAdagrad ApplyAdagradV2", sets="weights squares")
def adagrad(
    g: GraphBuilder,
    weights: Value,
    squares: Value,
    learning_rate: Operand,
    gradient: Value,
    epsilon: float = 0.0,
    update_slots: bool = True,
) -> Updated:
    gradient, rate = _numbers(g, weights, gradient, learning_rate)
    if update_slots:
        change, squares = optimizers.adagrad(g, gradient, rate, squares, epsilon)
    else:
        change = optimizers.adam_change(g, gradient, squares, rate, epsilon)
    return _giving_all(g.sub(weights, change), squares)


@mindir_op("ApplyProximalAdagrad", _LOCKING, sets="weights squares")
def proximal_adagrad(
    g: GraphBuilder, weights: Value, squares: Value, learning_rate: Operand, l1: Operand, l2: Operand, gradient: Value
) -> Updated:
    gradient, rate, l1, l2 = _numbers(g, weights, gradient, learning_rate, l1, l2)
    change, squares = optimizers.adagrad(g, gradient, rate, squares, 0)
    return _giving_all(_shrunk(g, g.sub(weights, change), g.div(rate, g.elementwise("sqrt", squares)), l1, l2), squares)


@mindir_op("ApplyAdadelta", sets="weights squares steps")
def adadelta(
    g: GraphBuilder,
    weights: Value,
    squares: Value,
    steps: Value,
    learning_rate: Operand,
    kept: Operand,
    epsilon: Operand,
    gradient: Value,
) -> Updated:
    gradient, rate, kept, epsilon = _numbers(g, weights, gradient, learning_rate, kept, epsilon)
    change, *state = optimizers.adadelta(g, gradient, rate, squares, steps, kept, epsilon)
    return _giving_all(g.sub(weights, change), *state)


@mindir_op("ApplyRMSProp", _LOCKING, sets="weights squares velocity")
def rmsprop(
    g: GraphBuilder,
    weights: Value,
    squares: Value,
    velocity: Value,
    learning_rate: Operand,
    gradient: Value,
    rho: Operand,
    momentum: Operand,
    epsilon: Operand,
) -> Updated:
    gradient, rate, rho, momentum, epsilon = _numbers(g, weights, gradient, learning_rate, rho, momentum, epsilon)
    squares = optimizers.moving_average(g, squares, g.mul(gradient, gradient), rho)
    velocity = optimizers.rms_velocity(g, gradient, rate, velocity, momentum, squares, epsilon)
    return _giving_weights(g.sub(weights, velocity), squares, velocity)


@mindir_op("ApplyCenteredRMSProp", _LOCKING, sets="weights mean squares velocity")
def centred_rmsprop(
    g: GraphBuilder,
    weights: Value,
    mean: Value,
    squares: Value,
    velocity: Value,
    gradient: Value,
    learning_rate: Operand,
    rho: Operand,
    momentum: Operand,
    epsilon: Operand,
) -> Updated:
    gradient, rate, rho, momentum, epsilon = _numbers(g, weights, gradient, learning_rate, rho, momentum, epsilon)
    mean, squares = optimizers.adam_moments(g, gradient, mean, squares, rho, rho)
    variance = g.sub(squares, g.mul(mean, mean))
    velocity = optimizers.rms_velocity(g, gradient, rate, velocity, momentum, variance, epsilon)
    return _giving_weights(g.sub(weights, velocity), mean, squares, velocity)


@mindir_op("ApplyFtrl", _LOCKING, sets="weights squares linear")
def ftrl(
    g: GraphBuilder,
    weights: Value,
    squares: Value,
    linear: Value,
    gradient: Value,
    learning_rate: Operand,
    l1: Operand,
    l2: Operand,
    power: Operand,
) -> Updated:
    """Follow the regularised leader."""
    gradient, rate, l1, l2, power = _numbers(g, weights, gradient, learning_rate, l1, l2, power)
    new = g.add(squares, g.mul(gradient, gradient))
    before, after = (g.div(g.elementwise("pow", x, g.elementwise("neg", power)), rate) for x in (squares, new))
    linear = g.add(linear, g.sub(gradient, g.mul(g.sub(after, before), weights)))
    pull = g.sub(g.clip(linear, g.elementwise("neg", l1), l1), linear)
    return _giving_weights(
        g.where(g.elementwise("eq", pull, 0), 0, g.div(pull, g.add(after, g.mul(l2, 2)))), new, linear
    )
