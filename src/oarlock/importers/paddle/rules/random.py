"""Dropout, initialisers and other ops that draw random numbers. Their values are not Paddle's, but their laws are."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from oarlock.errors import ShapeError
from oarlock.importers.paddle.frame import RandomState
from oarlock.importers.paddle.registry import legacy, paddle_op, pir
from oarlock.importers.paddle.rules.common import scalar
from oarlock.ir.builder import GraphBuilder, Operand
from oarlock.ir.dims import Dim
from oarlock.ir.graph import Value
from oarlock.ir.ops.indexing import ScatterElements
from oarlock.ir.ops.random import Uniform
from oarlock.ir.ops.reduction import TopK
from oarlock.ir.types import BOOL, FLOAT32, FLOAT64, INT64

DropoutMode = Literal["downgrade_in_infer", "upscale_in_train"]

_SHAPE = "shape=ShapeTensor|ShapeTensorList"
_DROPOUT = "p=dropout_prob mode=dropout_implementation"


class Draws:
    """The random tensors of one op. With a seed of its own, the op draws the same ones on every run, as in Paddle."""

    def __init__(self, g: GraphBuilder, state: RandomState, seed: Dim | Value = 0) -> None:
        self._g, self._state = g, state
        self._own = None if seed == 0 else g.pad(g.full([1], seed, INT64), [(0, 1)])

    def uniform(self, shape: Iterable[Dim], dtype: np.dtype = FLOAT32) -> Value:
        """In [0, 1): float64 if `dtype` is, and otherwise float32."""
        key = self._own or self._state.value
        following = self._g.add(key, self._g.constant([0, 1], INT64))
        if self._own:
            self._own = following
        else:
            self._state.advance_to(following)
        return self._g.apply(Uniform(tuple(shape), FLOAT64 if dtype == FLOAT64 else FLOAT32), key)

    def normal(self, shape: Sequence[Dim], dtype: np.dtype) -> Value:
        """By the Box-Muller transform."""
        g = self._g
        radius = g.elementwise("sqrt", g.mul(g.elementwise("log", g.sub(1, self.uniform(shape, dtype))), -2))
        return g.mul(radius, g.elementwise("cos", g.mul(self.uniform(shape, dtype), 2 * math.pi)))

    def kept(self, shape: Iterable[Dim], p: Operand) -> Value:
        """Bools that are false with probability `p`."""
        return self._g.elementwise("ge", self.uniform(shape), scalar(self._g, p, FLOAT32))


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
    low, high = (math.erf((bound - mean) / (std * math.sqrt(2))) for bound in (a, b))
    inside = 1 - 2.0**-23
    area = g.clip(g.add(g.mul(Draws(g, state, seed).uniform(shape, dtype), high - low), low), -inside, inside)
    return g.cast(g.clip(g.add(g.mul(_inverse_erf(g, area), std * math.sqrt(2)), mean), a, b), dtype)


def _inverse_erf(g: GraphBuilder, y: Value) -> Value:
    """Winitzki's approximation, within 0.2%, and then a step of Newton's method."""
    a = 0.147
    log = g.elementwise("log1p", g.mul(g.mul(y, y), -1))
    middle = g.add(g.mul(log, 0.5), 2 / (math.pi * a))
    square = g.sub(g.elementwise("sqrt", g.sub(g.mul(middle, middle), g.div(log, a))), middle)
    x = g.mul(g.elementwise("sign", y), g.elementwise("sqrt", g.maximum(square, 0)))
    inverse_slope = g.mul(g.elementwise("exp", square), math.sqrt(math.pi) / 2)
    return g.sub(x, g.mul(g.sub(g.elementwise("erf", x), y), inverse_slope))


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
    steps = g.cast(g.mul(Draws(g, state, seed).uniform(shape, FLOAT64), high - low), INT64)
    return g.cast(g.add(steps, low), dtype)


@paddle_op("randperm")
def randperm(g: GraphBuilder, state: RandomState, *, n: int, seed: int = 0, dtype: np.dtype = INT64) -> Value:
    _, order = g.apply_all(TopK(n, 0), Draws(g, state, seed).uniform([n], FLOAT64))
    return g.cast(order, dtype)


@paddle_op("bernoulli")
def bernoulli(g: GraphBuilder, state: RandomState, x: Value) -> Value:
    unit = Draws(g, state).uniform(x.shape, x.dtype)
    return g.cast(g.elementwise("lt", unit, g.cast(x, unit.dtype)), x.dtype)


@paddle_op("exponential", "rate=lambda|lam")
def exponential(g: GraphBuilder, state: RandomState, x: Value, *, rate: float = 1.0) -> Value:
    return g.cast(g.div(g.elementwise("log", g.sub(1, Draws(g, state).uniform(x.shape, x.dtype))), -rate), x.dtype)


@paddle_op("multinomial", "x num_samples")
def multinomial(
    g: GraphBuilder, state: RandomState, x: Value, *, num_samples: Dim = 1, replacement: bool = False
) -> Value:
    """A race: each class arrives after an exponential time at its own rate, and the first to arrive are drawn."""
    rates = g.broadcast(g.unsqueeze(x, -2), (*x.shape[:-1], num_samples, x.shape[-1])) if replacement else x
    times = g.elementwise("abs", exponential(g, state, rates))
    speeds = g.where(g.elementwise("gt", rates, 0), g.div(rates, times), -1)
    _, winners = g.apply_all(TopK(1 if replacement else num_samples, rates.rank - 1), speeds)
    return g.reshape(winners, (*x.shape[:-1], num_samples))
