"""Random numbers."""

from typing import Any

import numpy as np

from oarlock.importers.draws import Draws, State
from oarlock.importers.mindir.arguments import Dims
from oarlock.importers.mindir.registry import mindir_op
from oarlock.ir.builder import GraphBuilder, Operand
from oarlock.ir.dims import Dim
from oarlock.ir.graph import Value
from oarlock.ir.ops.control import Check
from oarlock.ir.ops.reduction import Softmax, TopK
from oarlock.ir.types import BOOL, FLOAT32, INT32, INT64

_IDLE = "random_cache max_length"


class _Seeded:
    """The scope's state under an op's own seeds. Its draws are the same in every process, but not in every run."""

    def __init__(self, g: GraphBuilder, state: State, seed: int, seed2: int) -> None:
        self._g, self._state = g, state
        self._is_seed = g.constant([True, False])
        self._seed = (seed * 2**31 + seed2) % 2**63

    @property
    def value(self) -> Value:
        return self._g.where(self._is_seed, self._seed, self._state.value)

    def advance_to(self, state: Value) -> None:
        self._state.advance_to(self._g.where(self._is_seed, self._state.value, state))


def draws(g: GraphBuilder, state: State, seed: int = 0, seed2: int = 0) -> Draws:
    return Draws(g, _Seeded(g, state, seed, seed2) if seed > 0 or seed2 > 0 else state)


@mindir_op("StandardNormal", ignores=f"{_IDLE} dtype")
def standard_normal(g: GraphBuilder, shape: Dims, *, random_state: Any, seed: int = 0, seed2: int = 0) -> Value:
    return draws(g, random_state, seed, seed2).normal(shape, FLOAT32)


@mindir_op("TruncatedNormal", ignores=_IDLE)
def truncated_normal(
    g: GraphBuilder, shape: Dims, *, random_state: Any, seed: int = 0, seed2: int = 0, dtype: np.dtype = FLOAT32
) -> Value:
    return g.cast(draws(g, random_state, seed, seed2).truncated_normal(shape, dtype, -2, 2), dtype)


@mindir_op("StandardLaplace", ignores=_IDLE)
def standard_laplace(g: GraphBuilder, shape: Dims, *, random_state: Any, seed: int = 0, seed2: int = 0) -> Value:
    source = draws(g, random_state, seed, seed2)
    return g.sub(source.exponential(shape), source.exponential(shape))


@mindir_op("UniformReal", ignores=_IDLE)
def uniform(g: GraphBuilder, shape: Dims, *, random_state: Any, seed: int = 0, seed2: int = 0) -> Value:
    return draws(g, random_state, seed, seed2).uniform(shape)


@mindir_op("UniformInt", ignores=_IDLE)
def integers(
    g: GraphBuilder, shape: Dims, low: Value, high: Value, *, random_state: Any, seed: int = 0, seed2: int = 0
) -> Value:
    low, high = g.full((), low, INT64), g.full((), high, INT64)
    g.emit(Check("its lower bound is not below its upper bound"), [g.elementwise("lt", low, high)])
    return g.cast(draws(g, random_state, seed, seed2).integers(shape, low, high), INT32)


@mindir_op("RandomGamma", ignores=_IDLE)
def gamma(g: GraphBuilder, shape: Dims, alpha: Value, *, random_state: Any, seed: int = 0, seed2: int = 0) -> Value:
    return draws(g, random_state, seed, seed2).sample("gamma", g.broadcast(alpha, (*shape, *alpha.shape)))


@mindir_op("RandomPoisson", ignores=_IDLE)
def poisson(
    g: GraphBuilder,
    shape: Dims,
    rate: Value,
    *,
    random_state: Any,
    seed: int = 0,
    seed2: int = 0,
    dtype: np.dtype = INT64,
) -> Value:
    rates = g.broadcast(g.cast(rate, np.float64), (*shape, *rate.shape))
    return g.cast(draws(g, random_state, seed, seed2).sample("poisson", rates), dtype)


@mindir_op("Bernoulli", ignores=_IDLE)
def bernoulli(g: GraphBuilder, x: Value, p: Operand, *, random_state: Any, seed: int = 0, offset: int = 0) -> Value:
    unit = draws(g, random_state, seed, offset).uniform(x.shape)
    return g.cast(g.elementwise("lt", unit, g.cast(g.value(p, FLOAT32), FLOAT32)), x.dtype)


@mindir_op("Multinomial", ignores=_IDLE)
def multinomial(
    g: GraphBuilder, x: Value, count: Dim, *, random_state: Any, seed: int = 0, seed2: int = 0, dtype: np.dtype = INT32
) -> Value:
    return g.cast(draws(g, random_state, seed, seed2).classes(x, count, replacement=True), dtype)


@mindir_op("RandomCategorical", ignores=_IDLE)
def categorical(
    g: GraphBuilder, logits: Value, num_samples: Dim, seed: int = 0, *, random_state: Any, dtype: np.dtype = INT64
) -> Value:
    weights = g.apply(Softmax(logits.rank - 1), logits)
    return multinomial(g, weights, num_samples, random_state=random_state, seed=seed, dtype=dtype)


@mindir_op("RandpermV2", ignores=_IDLE)
def permutation(
    g: GraphBuilder, n: Dim, seed: int = 0, offset: int = 0, dtype: np.dtype = INT64, *, random_state: Any
) -> Value:
    return g.cast(draws(g, random_state, seed, offset).permutation(n), dtype)


@mindir_op("Randperm")
def padded_permutation(
    g: GraphBuilder, n: Dim, *, random_state: Any, max_length: int = 1, pad: int = -1, dtype: np.dtype = INT32
) -> Value:
    return g.pad(permutation(g, n, dtype=dtype, random_state=random_state), [(0, max_length - n)], fill=pad)


@mindir_op("RandomShuffle", ignores=_IDLE)
def shuffle(g: GraphBuilder, x: Value, *, random_state: Any, seed: int = 0, seed2: int = 0) -> Value:
    return g.gather(x, draws(g, random_state, seed, seed2).permutation(x.shape[0]), 0) if x.rank else x


@mindir_op("RandomChoiceWithMask", ignores=_IDLE)
def choose_true(
    g: GraphBuilder, mask: Value, *, random_state: Any, count: int = 256, seed: int = 0, seed2: int = 0
) -> tuple[Value, Value]:
    """The coordinates of up to `count` true elements, then rows of zeros; and which rows are the former."""
    unit = draws(g, random_state, seed, seed2).uniform([mask.size], np.dtype(np.float64))
    keys = g.pad(g.where(g.reshape(g.cast(mask, BOOL), [mask.size]), unit, -1), [(0, count)], fill=-1)
    best, places = g.apply_all(TopK(count, 0), keys)
    is_real = g.elementwise("ge", best, 0)
    rest, coordinates = g.where(is_real, places, 0), []
    for size in reversed(mask.shape):
        coordinates.append(g.elementwise("mod", rest, size))
        rest = g.elementwise("floordiv", rest, size)
    return g.cast(g.stack(coordinates[::-1], 1), INT32), is_real
