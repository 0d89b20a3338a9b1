"""Optimizers. Each gives the new values of the variables that it overwrites.

A sparse gradient is held as a dense one. Paddle too updates every row, as if the others' gradient were 0, except in
Adam's lazy mode. Its sparse Adam also advances the powers of beta before it uses them, and corrects epsilon only in the
rows that are listed.
"""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from oarlock.autodiff import optimizers
from oarlock.importers.formulas import vector_norm
from oarlock.importers.paddle.frame import Context
from oarlock.importers.paddle.registry import legacy, paddle_op, pir
from oarlock.importers.paddle.rules.common import PADDLE_2, scalar
from oarlock.importers.paddle.rules.training.layer_gradients import listed_rows
from oarlock.ir.builder import GraphBuilder, Operand
from oarlock.ir.graph import Value
from oarlock.ir.types import BOOL

Updated = tuple[Value | None, ...]
Decay = Literal["", "l2_decay"]

MASTER = "_=multi_precision"
_ADAM = f"{MASTER}|min_row_size_to_use_multithread beta1=Beta1Tensor beta2=Beta2Tensor epsilon=EpsilonTensor"
_ADAM_STATE = "moment1 moment2 moment2_max beta1_pow beta2_pow master_param"
_ADAM_SLOTS = "ParamOut Moment1Out Moment2Out Moment2MaxOut Beta1PowOut Beta2PowOut MasterParamOut"


class Update:
    """What all optimizers share. A half-precision parameter may have a float32 master, which takes the step for it."""

    def __init__(self, g: GraphBuilder, param: Value, master: Value | None, grad: Value, rate: Value) -> None:
        self._g, self._param, self._has_master = g, param, master is not None
        self.weights = master or param
        self.grad = g.cast(g.reshape(grad, param.shape), self.weights.dtype)
        self.rate = self.number(rate)

    def number(self, x: Operand) -> Value:
        return scalar(self._g, x, self.weights.dtype)

    def average(self, old: Value, new: Value, kept: Operand) -> Value:
        return optimizers.moving_average(self._g, old, new, self.number(kept))

    def moments(self, first: Value, second: Value, beta1: Operand, beta2: Operand) -> tuple[Value, Value]:
        return optimizers.adam_moments(self._g, self.grad, first, second, self.number(beta1), self.number(beta2))

    def applied(self, change: Value, *state: Value | None) -> Updated:
        """The parameter less `change`, then `state`, then the master."""
        weights = self._g.sub(self.weights, change)
        return self._g.cast(weights, self._param.dtype), *state, weights if self._has_master else None


def _unless(g: GraphBuilder, keeps: Value, old: Sequence[Value | None], new: Updated) -> Updated:
    return tuple(g.where(keeps, before, after) if before and after else None for before, after in zip(old, new))


@legacy("sgd", f"{MASTER} -> ParamOut MasterParamOut")
@pir("sgd_", f"{MASTER} -> param master_param")
def sgd(g: GraphBuilder, param: Value, learning_rate: Value, grad: Value, master_param: Value | None) -> Updated:
    update = Update(g, param, master_param, grad, learning_rate)
    return update.applied(optimizers.sgd(g, update.grad, update.rate))


@legacy("momentum", f"{MASTER} -> ParamOut VelocityOut MasterParamOut")
@pir("momentum_", f"{MASTER} -> param velocity master_param")
def momentum(
    g: GraphBuilder,
    param: Value,
    grad: Value,
    velocity: Value,
    learning_rate: Value,
    master_param: Value | None,
    *,
    mu: float,
    use_nesterov: bool = False,
    regularization_method: Decay = "",
    regularization_coeff: float = 0.0,
    rescale_grad: float = 1.0,
) -> Updated:
    update = Update(g, param, master_param, grad, learning_rate)
    grad = g.mul(update.grad, rescale_grad)
    if regularization_method:
        grad = g.add(grad, g.mul(update.weights, regularization_coeff))
    return update.applied(*optimizers.momentum(g, grad, update.rate, velocity, mu, use_nesterov))


@legacy("adam", f"{_ADAM} -> {_ADAM_SLOTS}")
@legacy("adamw", f"{_ADAM} -> {_ADAM_SLOTS}", coeff=0.01)
@pir("adam_ adamw_", f"{_ADAM} -> param {_ADAM_STATE}")
def adam(
    g: GraphBuilder,
    op: Context,
    param: Value,
    grad: Value,
    learning_rate: Value,
    moment1: Value,
    moment2: Value,
    moment2_max: Value | None,
    beta1_pow: Value,
    beta2_pow: Value,
    master_param: Value | None,
    skip_update: Value | None = None,
    beta1: Operand = 0.9,
    beta2: Operand = 0.999,
    epsilon: Operand = 1e-8,
    *,
    lr_ratio: float = 1.0,
    coeff: float = 0.0,
    with_decay: bool = False,
    lazy_mode: bool = False,
    use_global_beta_pow: bool = False,
    amsgrad: bool = False,
) -> Updated:
    update = Update(g, param, master_param, grad, g.mul(learning_rate, lr_ratio))
    old = param, moment1, moment2, moment2_max, beta1_pow, beta2_pow, master_param
    first, second = update.moments(moment1, moment2, beta1, beta2)
    largest = g.maximum(moment2_max, second) if amsgrad and moment2_max else None
    powers = [
        power if use_global_beta_pow else g.mul(power, scalar(g, beta, power.dtype))
        for power, beta in ((beta1_pow, beta1), (beta2_pow, beta2))
    ]
    is_sparse = op.frame.variable(op.matched.inputs["grad"][0]).is_sparse
    power1, power2 = powers if is_sparse else (beta1_pow, beta2_pow)
    rate, correction = optimizers.adam_rate(g, update.rate, update.number(power1), update.number(power2))
    unlisted = g.elementwise("not", listed_rows(g, grad)) if is_sparse else None
    margin = update.number(epsilon)
    if op.version >= PADDLE_2:  # Paddle 1 adds epsilon before it corrects the second moment's bias.
        margin = g.mul(g.where(unlisted, 1, correction) if unlisted else correction, margin)
    change = optimizers.adam_change(g, first, largest or second, rate, margin)
    moments: Updated = first, second, largest
    if lazy_mode and unlisted:
        change, moments = g.where(unlisted, 0, change), _unless(g, unlisted, old[1:], moments)
    if with_decay:
        update.weights = optimizers.decayed(g, update.weights, update.rate, coeff)
    new = update.applied(change, *moments, *powers)
    return _unless(g, scalar(g, skip_update, BOOL), old, new) if skip_update else new


@legacy("adagrad", f"{MASTER} -> ParamOut MomentOut MasterParamOut")
@pir("adagrad_", f"{MASTER} -> param moment master_param")
def adagrad(
    g: GraphBuilder,
    param: Value,
    grad: Value,
    moment: Value,
    learning_rate: Value,
    master_param: Value | None,
    *,
    epsilon: float = 1e-6,
) -> Updated:
    update = Update(g, param, master_param, grad, learning_rate)
    return update.applied(*optimizers.adagrad(g, update.grad, update.rate, moment, epsilon))


@legacy("rmsprop", f"{MASTER} -> ParamOut MomentOut MeanSquareOut MeanGradOut MasterParamOut")
@pir("rmsprop_", f"{MASTER} -> param moment mean_square mean_grad master_param")
def rmsprop(
    g: GraphBuilder,
    param: Value,
    mean_square: Value,
    grad: Value,
    moment: Value,
    learning_rate: Value,
    mean_grad: Value | None,
    master_param: Value | None,
    *,
    epsilon: float = 1e-10,
    decay: float = 0.9,
    momentum: float = 0.0,
    centered: bool = False,
) -> Updated:
    update = Update(g, param, master_param, grad, learning_rate)
    mean_square = update.average(mean_square, g.mul(update.grad, update.grad), decay)
    mean_grad = update.average(mean_grad, update.grad, decay) if centered and mean_grad else None
    variance = g.sub(mean_square, g.mul(mean_grad, mean_grad)) if mean_grad else mean_square
    moment = optimizers.rms_velocity(g, update.grad, update.rate, moment, momentum, variance, epsilon)
    return update.applied(moment, moment, mean_square, mean_grad)


@legacy("adadelta", f"{MASTER} -> ParamOut AvgSquaredGradOut AvgSquaredUpdateOut MasterParamOut")
@pir("adadelta_", f"{MASTER} -> param avg_squared_grad avg_squared_update master_param")
def adadelta(
    g: GraphBuilder,
    param: Value,
    grad: Value,
    avg_squared_grad: Value,
    avg_squared_update: Value,
    learning_rate: Value | None,
    master_param: Value | None,
    *,
    rho: float = 0.95,
    epsilon: float = 1e-6,
) -> Updated:
    update = Update(g, param, master_param, grad, learning_rate or g.constant(1.0))
    state = avg_squared_grad, avg_squared_update
    return update.applied(*optimizers.adadelta(g, update.grad, update.rate, *state, rho, epsilon))


@legacy("adamax", f"{MASTER} -> ParamOut MomentOut InfNormOut MasterParamOut")
@pir("adamax_", f"{MASTER} -> param moment inf_norm master_param")
def adamax(
    g: GraphBuilder,
    param: Value,
    grad: Value,
    learning_rate: Value,
    moment: Value,
    inf_norm: Value,
    beta1_pow: Value,
    master_param: Value | None,
    *,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
) -> Updated:
    update = Update(g, param, master_param, grad, learning_rate)
    moment = update.average(moment, update.grad, beta1)
    inf_norm = g.maximum(g.elementwise("abs", update.grad), g.add(g.mul(inf_norm, beta2), epsilon))
    rate = g.div(update.rate, g.sub(1, update.number(beta1_pow)))
    return update.applied(g.mul(g.div(moment, inf_norm), rate), moment, inf_norm)


@legacy("lamb", f"{MASTER} -> ParamOut Moment1Out Moment2Out Beta1PowOut Beta2PowOut MasterParamOut")
@pir("lamb_", f"{MASTER} -> param moment1 moment2 beta1_pow beta2_pow master_param")
def lamb(
    g: GraphBuilder,
    op: Context,
    param: Value,
    grad: Value,
    learning_rate: Value,
    moment1: Value,
    moment2: Value,
    beta1_pow: Value,
    beta2_pow: Value,
    master_param: Value | None,
    *,
    weight_decay: float,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-6,
    always_adapt: bool = False,
) -> Updated:
    """Adam's step, scaled to the length of the parameter. From Paddle 2.6, one that does not decay is not scaled."""
    update = Update(g, param, master_param, grad, learning_rate)
    first, second = update.moments(moment1, moment2, beta1, beta2)
    mean, square = first, second
    if op.version >= PADDLE_2:  # Paddle 1 does not correct the moments' bias.
        mean, square = (
            g.div(x, g.sub(1, update.number(power))) for x, power in ((first, beta1_pow), (second, beta2_pow))
        )
    push = g.add(g.div(mean, g.add(g.elementwise("sqrt", square), epsilon)), g.mul(update.weights, weight_decay))
    rate = update.rate
    if weight_decay or always_adapt or op.version < (2, 6):
        size, length = (vector_norm(g, x, 2, range(x.rank)) for x in (update.weights, push))
        rate = g.mul(rate, g.where(g.elementwise("gt", g.minimum(size, length), 0), g.div(size, length), 1))
    return update.applied(g.mul(push, rate), first, second, g.mul(beta1_pow, beta1), g.mul(beta2_pow, beta2))


def for_each_parameter(count: int, *lists: Sequence[Any]) -> list[tuple[Any, ...]]:
    """The operands for each parameter of a merged op. A list may be empty, or have one element that serves all."""
    return list(zip(*(items if len(items) > 1 else [*(items or [None])] * count for items in lists), strict=True))


def by_slot(updates: Sequence[Updated]) -> tuple[list[Value | None] | None, ...]:
    return tuple(list(slot) if any(slot) else None for slot in zip(*updates))


@legacy("merged_momentum", f"{MASTER} -> ParamOut VelocityOut MasterParamOut")
@pir("merged_momentum_", f"{MASTER} -> param velocity master_param")
def merged_momentum(
    g: GraphBuilder,
    param: list[Value],
    grad: list[Value],
    velocity: list[Value],
    learning_rate: list[Value],
    master_param: list[Value],
    *,
    mu: float,
    use_nesterov: bool = False,
    regularization_method: Sequence[Decay] = (),
    regularization_coeff: Sequence[float] = (),
    rescale_grad: float = 1.0,
) -> tuple[list[Value | None] | None, ...]:
    shared: dict[str, Any] = {"mu": mu, "use_nesterov": use_nesterov, "rescale_grad": rescale_grad}
    lists = param, grad, velocity, learning_rate, master_param, regularization_method, regularization_coeff
    updates = [
        momentum(g, *operands, regularization_method=method, regularization_coeff=coeff, **shared)
        for *operands, method, coeff in for_each_parameter(len(param), *lists)
    ]
    return by_slot(updates)


@legacy("merged_adam", f"{MASTER} -> {_ADAM_SLOTS}")
@pir("merged_adam_", f"{MASTER} -> param {_ADAM_STATE}")
def merged_adam(
    g: GraphBuilder,
    op: Context,
    param: list[Value],
    grad: list[Value],
    learning_rate: list[Value],
    moment1: list[Value],
    moment2: list[Value],
    moment2_max: list[Value],
    beta1_pow: list[Value],
    beta2_pow: list[Value],
    master_param: list[Value],
    beta1: Operand = 0.9,
    beta2: Operand = 0.999,
    epsilon: Operand = 1e-8,
    *,
    use_global_beta_pow: bool = False,
    amsgrad: bool = False,
) -> tuple[list[Value | None] | None, ...]:
    shared: dict[str, Any] = {"beta1": beta1, "beta2": beta2, "epsilon": epsilon, "amsgrad": amsgrad}
    lists = param, grad, learning_rate, moment1, moment2, moment2_max, beta1_pow, beta2_pow, master_param
    each = for_each_parameter(len(param), *lists)
    return by_slot([adam(g, op, *operands, use_global_beta_pow=use_global_beta_pow, **shared) for operands in each])


@paddle_op(
    "coalesce_tensor",
    "_=copy_data|persist_output|check_name|use_align|align_size|size_of_dtype|user_defined_size_of_dtype"
    "|concated_shapes|concated_ranks -> Output FusedOutput",
)
def coalesce(
    g: GraphBuilder, input: list[Value], *, dtype: np.dtype, set_constant: bool = False, constant: float = 0.0
) -> tuple[list[Value], Value]:
    """Paddle moves a recurrent layer's weights into one buffer for cuDNN's sake. Here the buffer is only a copy."""
    parts = [g.full(x.shape, constant, dtype) for x in input] if set_constant else input
    return parts, g.concat([g.reshape(part, [part.size]) for part in parts], 0)
