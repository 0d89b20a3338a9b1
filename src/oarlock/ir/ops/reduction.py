"""Ops that work along whole axes. Axes are never negative, and reduced ones stay with size 1."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from oarlock.errors import ShapeError
from oarlock.immutable import immutable
from oarlock.ir.dims import Dim, is_negative
from oarlock.ir.op import Op
from oarlock.ir.types import FLOAT64, INT64, TensorType, check_axis, check_float, widened

ReduceKind = Literal["sum", "mean", "prod", "max", "min"]


@immutable
class AlongAxes(Op):
    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return inputs[0].size


def _reduced(x: TensorType, axes: Sequence[int], needs_elements: bool) -> TensorType:
    for axis in axes:
        check_axis(axis, x)
        if needs_elements and x.shape[axis] == 0:
            raise ShapeError(f"axis {axis} of {x} is empty, so it has no largest or smallest element")
    return x.with_shape(1 if axis in axes else dim for axis, dim in enumerate(x.shape))


@immutable
class Reduce(AlongAxes):
    """Keeps the dtype. On bools, "max" is any and "min" is all."""

    kind: ReduceKind
    axes: tuple[int, ...]

    def infer(self, x: TensorType) -> TensorType:
        return _reduced(x, self.axes, self.kind in ("max", "min") and x.dtype.kind != "b")

    def reference(self, x: np.ndarray) -> np.ndarray:
        if self.kind in ("max", "min"):
            name = {"max": "any", "min": "all"}[self.kind] if x.dtype.kind == "b" else self.kind
            return getattr(x, name)(self.axes, keepdims=True)
        combine: Any = np.prod if self.kind == "prod" else np.sum
        total = combine(x, self.axes, FLOAT64 if x.dtype.kind == "f" else None, keepdims=True)
        return total / math.prod(x.shape[axis] for axis in self.axes) if self.kind == "mean" else total


@immutable
class ArgReduce(AlongAxes):
    """The int64 index of the first largest or smallest element. NaN beats every number."""

    kind: Literal["max", "min"]
    axis: int

    def infer(self, x: TensorType) -> TensorType:
        return _reduced(x, [self.axis], needs_elements=True).with_dtype(INT64)

    def reference(self, x: np.ndarray) -> np.ndarray:
        return (np.argmax if self.kind == "max" else np.argmin)(x, self.axis, keepdims=True)


@immutable
class Scan(AlongAxes):
    """Running totals, each including its own element."""

    kind: Literal["sum", "prod"]
    axis: int

    def infer(self, x: TensorType) -> TensorType:
        check_axis(self.axis, x)
        return x

    def reference(self, x: np.ndarray) -> np.ndarray:
        return (np.cumsum if self.kind == "sum" else np.cumprod)(widened(x), self.axis)


@immutable
class Accumulate(AlongAxes):
    """Like `Scan`, with the NumPy function of that name in place of a sum."""

    function: Literal["maximum", "minimum", "logaddexp"]
    axis: int

    def infer(self, x: TensorType) -> TensorType:
        check_axis(self.axis, x)
        return x

    def reference(self, x: np.ndarray) -> np.ndarray:
        return getattr(np, self.function).accumulate(widened(x), self.axis)


@immutable
class TopK(AlongAxes):
    """The `count` largest or smallest values, in order, and their int64 indices. Ties keep their order; NaN is top."""

    count: Dim
    axis: int
    largest: bool = True

    def infer(self, x: TensorType) -> tuple[TensorType, TensorType]:
        check_axis(self.axis, x)
        if is_negative(self.count) or is_negative(x.shape[self.axis] - self.count):
            raise ShapeError(f"cannot take {self.count} elements along axis {self.axis} of {x}")
        values = x.with_dim(self.axis, self.count)
        return values, values.with_dtype(INT64)

    def reference(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self.largest:
            backward = np.argsort(np.flip(x, self.axis), self.axis, kind="stable")
            order = x.shape[self.axis] - 1 - np.flip(backward, self.axis)
        else:
            order = np.argsort(x, self.axis, kind="stable")
        count: Any = self.count
        order = np.take(order, np.arange(count), self.axis)
        return np.take_along_axis(x, order, self.axis), order


@immutable
class Softmax(AlongAxes):
    axis: int
    log: bool = False

    def infer(self, x: TensorType) -> TensorType:
        check_axis(self.axis, x)
        check_float(x)
        return x

    def reference(self, x: np.ndarray) -> np.ndarray:
        shifted = widened(x) - x.max(self.axis, keepdims=True, initial=-np.inf)  # So that exp cannot overflow.
        weights = np.exp(shifted)
        if not self.log:
            return weights / weights.sum(self.axis, keepdims=True)
        is_largest = shifted == 0  # One such 1 stays out of the sum, where it would swallow small terms.
        ties = (is_largest.sum(self.axis, keepdims=True) - 1).astype(weights.dtype)
        return shifted - np.log1p(np.where(is_largest, 0, weights).sum(self.axis, keepdims=True) + ties)


@immutable
class SoftmaxFactors(AlongAxes):
    """exp(x - largest) along the last axis, and one over its sum. Only the latter is sure to show a row's NaN.

    A loss reads one element of each row, and leaves their product to be fused into its gradient.
    """

    def infer(self, x: TensorType) -> tuple[TensorType, TensorType]:
        check_float(x)
        return x, _reduced(x, [x.rank - 1], needs_elements=False)

    def reference(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        weights = np.exp(widened(x) - x.max(-1, keepdims=True, initial=-np.inf))
        return weights, 1 / weights.sum(-1, keepdims=True)


@immutable
class Normalize(AlongAxes):
    """(x - mean) / sqrt(variance + epsilon) over `axes`: layer, group and instance norm, before scale and bias."""

    axes: tuple[int, ...]
    epsilon: float

    def infer(self, x: TensorType) -> TensorType:
        check_float(x)
        _reduced(x, self.axes, needs_elements=False)
        return x

    def reference(self, x: np.ndarray) -> np.ndarray:
        mean = Reduce("mean", self.axes).reference
        centred = x - mean(x)
        return centred / np.sqrt(mean(centred * centred) + self.epsilon)
