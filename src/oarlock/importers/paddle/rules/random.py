"""Dropout, initialisers and other ops that draw random numbers."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from oarlock.errors import ShapeError, UnsupportedError
from oarlock.importers.draws import Draws as Draws
from oarlock.importers.paddle.frame import RandomState
from oarlock.importers.paddle.registry import legacy, paddle_op, pir
from oarlock.importers.paddle.rules.common import scalar
from oarlock.ir.builder import GraphBuilder, Operand
from oarlock.ir.dims import Dim
from oarlock.ir.graph import Value
from oarlock.ir.ops.indexing import GatherElements, ScatterElements
from oarlock.ir.ops.reduction import Scan, TopK
from oarlock.ir.types import BOOL, FLOAT32, INT64

DropoutMode = Literal["downgrade_in_infer", "upscale_in_train"]

_SHAPE = "shape=ShapeTensor|ShapeTensorList"
_DROPOUT = "p=dropout_prob mode=dropout_implementation"


def is_test(attributes: Mapping[str, Any]) -> bool:
    return bool(attributes.get("is_test"))


def dropped(g: GraphBuilder, x: Value, kept: Value | None, p: Operand, mode: DropoutMode) -> Value:
    """Dropout with a known mask, which is its own gradient too. No mask means inference."""
    share = g.sub(1, scalar(g, p, x.dtype))
    if kept is None:
        return x if mode == "upscale_in_train" else g.mul(x, share)
    return g.where(g.cast(kept, BOOL), g.mul(x, g.div(1, share)) if mode == "upscale_in_train" else x, 0)


@legacy("dropout", f"{_DROPOUT} seed_tensor=Seed -> Out Mask", inert=is_test)
@pir("dropout", "x seed_tensor p", inert=is_test)
def dropout(
    g: GraphBuilder,
    state: RandomState,
    x: Value,
    seed_tensor: Value | None,
    *,
    p: Operand = 0.5,
    is_test: bool = False,
    mode: DropoutMode = "downgrade_in_infer",
    seed: int = 0,
    fix_seed: bool = False,
) -> tuple[Value, ...]:
    if isinstance(p, int | float) and not 0 <= p <= 1:
        raise ShapeError(f"the probability {p} is not between 0 and 1")
    if is_test or p == 0:
        return dropped(g, x, None, p, mode), g.full(x.shape, 1, np.uint8)
    kept = Draws(g, state, seed_tensor or (g.constant(seed) if fix_seed else 0)).kept(x.shape, p)
    return dropped(g, x, kept, p, mode), g.cast(kept, np.uint8)


@legacy("dropout_grad", f"{_DROPOUT} _=seed|fix_seed -> X@GRAD")
@pir("dropout_grad", "mask out_grad p _=seed|fix_seed")
def dropout_grad(
    g: GraphBuilder,
    mask: Value,
    out_grad: Value,
    *,
    p: Operand = 0.5,
    is_test: bool = False,
    mode: DropoutMode = "downgrade_in_infer",
) -> Value:
    return dropped(g, out_grad, None if is_test or p == 0 else mask, p, mode)


@paddle_op("seed", "_=deterministic|rng_name")
def draw_seed(g: GraphBuilder, state: RandomState, *, seed: int = 0) -> Value:
    return g.full([1], seed, np.int32) if seed else randint(g, state, shape=[1], high=2**31, dtype=np.dtype(np.int32))


@legacy("uniform_random", _SHAPE)
@pir("uniform", "shape min max")
def uniform(
    g: GraphBuilder,
    state: RandomState,
    *,
    shape: Sequence[Dim] = (),
    min: Operand = -1.0,
    max: Operand = 1.0,
    seed: int = 0,
    dtype: np.dtype = FLOAT32,
    diag_num: int = 0,
    diag_step: int = 0,
    diag_val: float = 1.0,
) -> Value:
    unit = Draws(g, state, seed).uniform(shape, dtype)
    low, high = scalar(g, min, unit.dtype), scalar(g, max, unit.dtype)
    y = g.add(g.mul(unit, g.sub(high, low)), low)
    if diag_num > 0:
        places = g.mul(g.iota(diag_num), diag_step + 1)
        y = g.apply(ScatterElements(0), g.reshape(y, [y.size]), places, g.full([diag_num], diag_val, y.dtype))
    return g.cast(g.reshape(y, shape), dtype)


@legacy("gaussian_random", _SHAPE)
@pir("gaussian", "shape")
def gaussian(
    g: GraphBuilder,
    state: RandomState,
    *,
    shape: Sequence[Dim] = (),
    mean: float = 0.0,
    std: float = 1.0,
    seed: int = 0,
    dtype: np.dtype = FLOAT32,
) -> Value:
    return g.cast(g.add(g.mul(Draws(g, state, seed).normal(shape, dtype), std), mean), dtype)


@paddle_op("uniform_random_batch_size_like", "_=diag_step|diag_val")
@legacy("gaussian_random_batch_size_like", is_normal=True)
def random_batch(
    g: GraphBuilder,
    state: RandomState,
    input: Value,
    *,
    shape: list[Dim],
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
    min: float = -1.0,
    max: float = 1.0,
    mean: float = 0.0,
    std: float = 1.0,
    seed: int = 0,
    dtype: np.dtype = FLOAT32,
    diag_num: Literal[0] = 0,
    is_normal: bool = False,
) -> Value:
    shape[output_dim_idx] = input.shape[input_dim_idx]
    if is_normal:
        return gaussian(g, state, shape=shape, mean=mean, std=std, seed=seed, dtype=dtype)
    return uniform(g, state, shape=shape, min=min, max=max, seed=seed, dtype=dtype)


@paddle_op("truncated_gaussian_random")
def truncated_gaussian(
    g: GraphBuilder,
    state: RandomState,
    *,
    shape: Sequence[Dim] = (),
    mean: float = 0.0,
    std: float = 1.0,
    a: float | None = None,
    b: float | None = None,
    seed: int = 0,
    dtype: np.dtype = FLOAT32,
) -> Value:
    """Between `a` and `b`, which before Paddle 3 are always two deviations from the mean."""
    if std == 0:
        return g.full(shape, mean, dtype)
    a, b = mean - 2 * std if a is None else a, mean + 2 * std if b is None else b
    unit = Draws(g, state, seed).truncated_normal(shape, dtype, *sorted(((a - mean) / std, (b - mean) / std)))
    return g.cast(g.clip(g.add(g.mul(unit, std), mean), a, b), dtype)


@legacy("randint", _SHAPE)
@pir("randint", "shape")
def randint(
    g: GraphBuilder,
    state: RandomState,
    *,
    shape: Sequence[Dim] = (),
    low: int = 0,
    high: int = 0,
    seed: int = 0,
    dtype: np.dtype = INT64,
) -> Value:
    if low >= high:
        raise ShapeError(f"there is no integer from {low} up to {high}")
    return g.cast(Draws(g, state, seed).integers(shape, low, high), dtype)


@paddle_op("randperm")
def randperm(g: GraphBuilder, state: RandomState, *, n: int, seed: int = 0, dtype: np.dtype = INT64) -> Value:
    return g.cast(Draws(g, state, seed).permutation(n), dtype)


@paddle_op("bernoulli")
def bernoulli(g: GraphBuilder, state: RandomState, x: Value) -> Value:
    unit = Draws(g, state).uniform(x.shape, x.dtype)
    return g.cast(g.elementwise("lt", unit, g.cast(x, unit.dtype)), x.dtype)


@paddle_op("exponential", "rate=lambda|lam")
def exponential(g: GraphBuilder, state: RandomState, x: Value, *, rate: float = 1.0) -> Value:
    return g.cast(g.div(Draws(g, state).exponential(x.shape, x.dtype), rate), x.dtype)


@paddle_op("poisson", law="poisson")
@paddle_op("standard_gamma", "-> out", law="gamma")
def sample(g: GraphBuilder, state: RandomState, x: Value, *, law: Literal["gamma", "poisson"]) -> Value:
    return Draws(g, state).sample(law, x)


@paddle_op("multinomial", "x num_samples")
def multinomial(
    g: GraphBuilder, state: RandomState, x: Value, *, num_samples: Dim = 1, replacement: bool = False
) -> Value:
    return Draws(g, state).classes(x, num_samples, replacement)


@paddle_op("top_p_sampling", "x ps threshold topp_seed seed=random_seed -> out ids topk_scores topk_ids")
def top_p_sampling(
    g: GraphBuilder,
    state: RandomState,
    x: Value,
    ps: Value,
    threshold: Value | None,
    topp_seed: Value | None,
    *,
    seed: int = -1,
    k: int = 0,
    mode: str = "truncated",
) -> tuple[Value, ...]:
    """Draws among each row's likeliest classes, which together reach its `ps`. Also gives the likeliest `k`.

    If "truncated", the class that crosses `ps` counts only up to it, and one below `threshold` is replaced by any that
    is not. Otherwise those below it do not take part.
    """
    (rows, count), draws = x.shape, Draws(g, state, 0 if seed == -1 else g.constant(seed))
    if topp_seed:
        raise UnsupportedError("it has a seed for each row; export the model with one seed, or with none")
    ordered, order = g.apply_all(TopK(count, 1), x)
    shares, reach = g.cast(ordered, FLOAT32), g.reshape(g.cast(ps, FLOAT32), (rows, 1))
    totals = g.apply(Scan("sum", 1), shares)
    is_allowed = g.elementwise("ge", shares, g.reshape(g.cast(threshold, FLOAT32), (rows, 1)) if threshold else 0)

    def count_of(holds: Value) -> Value:
        return g.reduce("sum", g.cast(holds, INT64), [1], keep=True)

    if mode == "truncated":
        rank = g.minimum(count_of(g.elementwise("lt", totals, g.mul(draws.uniform((rows, 1)), reach))), count - 1)
        allowed = g.maximum(count_of(is_allowed), 1)
        rank = g.where(g.elementwise("lt", rank, allowed), rank, draws.integers((rows, 1), 0, allowed))
    else:
        is_inside = g.elementwise("le", g.iota(count), count_of(g.elementwise("lt", totals, reach)))
        rank = draws.classes(g.where(g.elementwise("and", is_inside, is_allowed), shares, 0), 1, replacement=False)
    drawn = (g.apply(GatherElements(1), part, rank) for part in (ordered, order))
    return *drawn, g.narrow(ordered, 1, 0, k), g.narrow(order, 1, 0, k)
