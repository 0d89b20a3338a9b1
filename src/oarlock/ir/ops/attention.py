"""Scaled dot-product attention."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from oarlock.immutable import immutable
from oarlock.ir.dims import Dim
from oarlock.ir.op import Op
from oarlock.ir.ops.elementwise import Elementwise
from oarlock.ir.ops.linear import MatMul
from oarlock.ir.ops.reduction import Softmax
from oarlock.ir.types import TensorType


@immutable
class Attention(Op):
    """softmax(queries @ keys * scale + mask) @ values, on [batch, heads, ...]. The mask is optional."""

    scale: float
    clears_nan: bool = False  # A query whose weights are NaN, as when every key is masked, gets weights of 0.

    def infer(self, queries: TensorType, keys: TensorType, values: TensorType, *mask: TensorType) -> TensorType:
        scores = MatMul().infer(queries, keys)
        return MatMul().infer(Elementwise("add").infer(scores, *mask) if mask else scores, values)

    def reference(self, queries: np.ndarray, keys: np.ndarray, values: np.ndarray, *mask: np.ndarray) -> np.ndarray:
        weights = Softmax(3).reference(sum(mask, queries @ keys * self.scale))
        return (np.where(np.isnan(weights), 0, weights) if self.clears_nan else weights) @ values

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        _, keys, values, *_ = inputs
        return 2 * outputs[0].with_dim(3, keys.shape[3]).size * (keys.shape[2] + values.shape[3])
