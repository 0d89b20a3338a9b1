"""Random tensors. They follow the laws that ONNX states, which says nothing of the generator."""

from dataclasses import dataclass

import numpy as np

from oarlock.importers.draws import Draws
from oarlock.importers.onnx.arguments import Context, RandomState, require
from oarlock.importers.onnx.registry import onnx_op
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.dims import Dim
from oarlock.ir.graph import Value
from oarlock.ir.ops.reduction import Softmax
from oarlock.ir.types import BOOL, FLOAT32, FLOAT64, INT32, INT64


@dataclass
class _Seeded:
    """The scope's counter with an op's own seed. So each run draws anew, and each loading of the model alike."""

    g: GraphBuilder
    scope: RandomState
    seed: float

    @property
    def value(self) -> Value:
        bits = np.array([self.seed], np.float64).view(INT64)
        return self.g.concat([self.g.constant(bits), self.g.narrow(self.scope.value, 0, 1, 1)], 0)

    def advance_to(self, state: Value) -> None:
        g = self.g
        self.scope.advance_to(g.concat([g.narrow(self.scope.value, 0, 0, 1), g.narrow(state, 0, 1, 1)], 0))


def _draws(g: GraphBuilder, state: RandomState, seed: float | None) -> Draws:
    return Draws(g, state if seed is None else _Seeded(g, state, seed))


@onnx_op("RandomUniform")
def uniform(
    g: GraphBuilder,
    state: RandomState,
    *,
    shape: list[Dim],
    dtype: np.dtype = FLOAT32,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None,
) -> Value:
    return g.cast(g.add(g.mul(_draws(g, state, seed).uniform(shape, dtype), high - low), low), dtype)


@onnx_op("RandomUniformLike")
def uniform_like(
    g: GraphBuilder,
    state: RandomState,
    x: Value,
    *,
    dtype: np.dtype | None,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None,
) -> Value:
    return uniform(g, state, shape=list(x.shape), dtype=dtype or x.dtype, low=low, high=high, seed=seed)


@onnx_op("RandomNormal")
def normal(
    g: GraphBuilder,
    state: RandomState,
    *,
    shape: list[Dim],
    dtype: np.dtype = FLOAT32,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None,
) -> Value:
    return g.cast(g.add(g.mul(_draws(g, state, seed).normal(shape, dtype), scale), mean), dtype)


@onnx_op("RandomNormalLike")
def normal_like(
    g: GraphBuilder,
    state: RandomState,
    x: Value,
    *,
    dtype: np.dtype | None,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None,
) -> Value:
    return normal(g, state, shape=list(x.shape), dtype=dtype or x.dtype, mean=mean, scale=scale, seed=seed)


@onnx_op("Bernoulli")
def bernoulli(g: GraphBuilder, state: RandomState, p: Value, *, dtype: np.dtype | None, seed: float | None) -> Value:
    draws = _draws(g, state, seed).uniform(p.shape, p.dtype)
    return g.cast(g.elementwise("lt", draws, g.cast(p, draws.dtype)), dtype or p.dtype)


@onnx_op("Multinomial")
def multinomial(
    g: GraphBuilder, state: RandomState, x: Value, *, dtype: np.dtype = INT32, sample_size: int = 1, seed: float | None
) -> Value:
    chances = g.apply(Softmax(1), g.cast(x, FLOAT64))
    return g.cast(_draws(g, state, seed).classes(chances, sample_size, replacement=True), dtype)


@onnx_op("Dropout", ignores="ratio")
def dropout_at_inference(g: GraphBuilder, op: Context, x: Value) -> tuple[Value, Value]:
    return x, g.full(x.shape, 1, x.dtype if op.node.opset < 10 else BOOL)


@onnx_op("Dropout", since=12, inert=lambda node: not any(node.inputs[2:]))
def dropout(
    g: GraphBuilder, state: RandomState, x: Value, ratio: Value | None, training: bool = False, *, seed: float | None
) -> tuple[Value, Value]:
    if not training:
        return x, g.full(x.shape, True, BOOL)
    p = g.full((), ratio or 0.5, x.dtype)
    require(g, g.elementwise("and", g.elementwise("ge", p, 0), g.elementwise("lt", p, 1)), "ratio must be in [0, 1)")
    kept = _draws(g, state, seed).kept(x.shape, p)
    return g.where(kept, g.div(x, g.sub(1, p)), 0), kept
