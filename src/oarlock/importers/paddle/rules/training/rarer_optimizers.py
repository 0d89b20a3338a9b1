"""The optimizers that only some releases of Paddle have."""

from collections.abc import Sequence

from oarlock.autodiff import optimizers
from oarlock.importers.formulas import vector_norm
from oarlock.importers.paddle.frame import Context
from oarlock.importers.paddle.registry import legacy, pir
from oarlock.importers.paddle.rules.common import PADDLE_2
from oarlock.importers.paddle.rules.training.optimizers import MASTER, Update, Updated, by_slot, for_each_parameter
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Value

_NADAM_BASE = 0.96
_NADAM_STATE = "param momentum_decay_pow beta2_pow mu_product moment1 moment2 master_param"
_RADAM_STATE = "param beta1_pow beta2_pow rho moment1 moment2 master_param"


def _out(state: str) -> str:
    return " ".join(f"{name}_out" for name in state.split())


@legacy("nadam", f"{MASTER} -> {_out(_NADAM_STATE)}")
@pir("nadam_", f"{MASTER} -> {_NADAM_STATE}")
def nadam(
    g: GraphBuilder,
    param: Value,
    grad: Value,
    learning_rate: Value,
    momentum_decay_pow: Value,
    beta2_pow: Value,
    mu_product: Value,
    moment1: Value,
    moment2: Value,
    master_param: Value | None,
    *,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    momentum_decay: float = 0.004,
) -> Updated:
    """Adam with Nesterov's momentum, which grows over the steps. Paddle keeps even its powers for each weight."""
    update = Update(g, param, master_param, grad, learning_rate)
    decay_pow, beta2_pow = g.mul(momentum_decay_pow, _NADAM_BASE), g.mul(beta2_pow, beta2)
    shortfall = g.mul(g.elementwise("pow", decay_pow, momentum_decay), 0.5)
    mu, next_mu = (g.mul(g.sub(1, x), beta1) for x in (shortfall, g.mul(shortfall, _NADAM_BASE**momentum_decay)))
    mu_product = g.mul(mu_product, mu)
    first, second = update.moments(moment1, moment2, beta1, beta2)
    ahead = g.div(g.mul(next_mu, first), g.sub(1, g.mul(mu_product, next_mu)))
    mean = g.add(ahead, g.div(g.mul(g.sub(1, mu), update.grad), g.sub(1, mu_product)))
    change = optimizers.adam_change(g, mean, g.div(second, g.sub(1, beta2_pow)), update.rate, epsilon)
    return update.applied(change, decay_pow, beta2_pow, mu_product, first, second)


@legacy("radam", f"{MASTER} -> {_out(_RADAM_STATE)}")
@pir("radam_", f"{MASTER} -> {_RADAM_STATE}")
def radam(
    g: GraphBuilder,
    param: Value,
    grad: Value,
    learning_rate: Value,
    beta1_pow: Value,
    beta2_pow: Value,
    rho: Value,
    moment1: Value,
    moment2: Value,
    master_param: Value | None,
    *,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
) -> Updated:
    """Momentum alone until the second moment averages over 5 steps, and then Adam with its variance rectified."""
    update = Update(g, param, master_param, grad, learning_rate)
    beta1_pow, beta2_pow = g.mul(beta1_pow, beta1), g.mul(beta2_pow, beta2)
    rho = g.div(g.add(g.mul(rho, g.sub(beta2, beta2_pow)), beta2_pow), g.sub(1, beta2_pow))
    longest = g.sub(g.div(2, g.sub(1, update.number(beta2))), 1)
    span = g.sub(longest, g.mul(rho, 2))
    share, limit = (g.div(g.mul(g.sub(x, 4), g.sub(x, 2)), x) for x in (span, longest))
    first, second = update.moments(moment1, moment2, beta1, beta2)
    rate, _ = optimizers.adam_rate(g, update.rate, beta1_pow, beta2_pow)
    adapted = optimizers.adam_change(g, first, second, g.mul(rate, g.elementwise("sqrt", g.div(share, limit))), epsilon)
    change = g.where(g.elementwise("gt", span, 5), adapted, g.mul(g.div(first, g.sub(1, beta1_pow)), update.rate))
    return update.applied(change, beta1_pow, beta2_pow, rho, first, second)


@legacy("lars_momentum", f"{MASTER} -> ParamOut VelocityOut MasterParamOut")
@pir("lars_momentum_", f"{MASTER} -> param velocity master_param")
def lars(
    g: GraphBuilder,
    op: Context,
    param: list[Value],
    grad: list[Value],
    velocity: list[Value],
    learning_rate: list[Value],
    master_param: list[Value],
    *,
    mu: float,
    lars_coeff: float = 0.001,
    lars_weight_decay: Sequence[float] = (0.0005,),
    epsilon: float = 0.0,
    rescale_grad: float = 1.0,
) -> tuple[list[Value | None] | None, ...]:
    """Momentum, with each step scaled to its parameter's length. From Paddle 2, only for one that decays."""

    def step(update: Update, velocity: Value, decay: float) -> Updated:
        gradient, rate = g.mul(update.grad, rescale_grad), update.rate
        if decay > 0 or op.version < PADDLE_2:
            size, length = (vector_norm(g, x, 2, range(x.rank)) for x in (update.weights, gradient))
            trust = g.div(g.mul(size, lars_coeff), g.add(g.add(length, g.mul(size, decay)), epsilon))
            rate = g.mul(rate, g.where(g.elementwise("gt", g.minimum(size, length), 0), trust, 1))
        velocity = g.add(g.mul(velocity, mu), g.mul(g.add(gradient, g.mul(update.weights, decay)), rate))
        return update.applied(velocity, velocity)

    each = for_each_parameter(len(param), param, master_param, grad, learning_rate, velocity, lars_weight_decay)
    return by_slot([step(Update(g, *operands), old, decay) for *operands, old, decay in each])


@legacy("decayed_adagrad", "-> ParamOut MomentOut")
def decayed_adagrad(
    g: GraphBuilder,
    param: Value,
    grad: Value,
    moment: Value,
    learning_rate: Value,
    *,
    decay: float = 0.95,
    epsilon: float = 1e-6,
) -> Updated:
    update = Update(g, param, None, grad, learning_rate)
    moment = update.average(moment, g.mul(update.grad, update.grad), decay)
    return update.applied(optimizers.adam_change(g, update.grad, moment, update.rate, epsilon), moment)
