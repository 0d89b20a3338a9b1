"""Numbers that are stored in fewer bits than float32, and the ops that make and read them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar, Literal

import numpy as np

from oarlock.errors import ShapeError
from oarlock.immutable import immutable
from oarlock.ir.dims import Dim
from oarlock.ir.op import Op
from oarlock.ir.ops.elementwise import Pointwise
from oarlock.ir.types import (
    FLOAT32,
    FLOAT64,
    INT8,
    INT32,
    INT64,
    UINT8,
    TensorType,
    broadcast_shapes,
    converted,
    shapes_differ,
)


def _check_float32(*operands: TensorType) -> None:
    if any(x.dtype != FLOAT32 for x in operands):
        raise ShapeError(f"expected float32, but got {', '.join(map(str, operands))}")


@immutable
class Quantize(Pointwise):
    """round(x * factor + zero_point), kept from `low` to `high`. NaN gives `low`.

    All three operands are float32, and the zero point is a whole number.
    """

    dtype: np.dtype
    low: int
    high: int
    ties: Literal["even", "away"] = "even"  # With "away", the product is rounded away from zero before the sum.

    def infer(self, x: TensorType, factor: TensorType, zero_point: TensorType) -> TensorType:
        _check_float32(x, factor, zero_point)
        return TensorType(self.dtype, broadcast_shapes(x.shape, factor.shape, zero_point.shape))

    def reference(self, x: np.ndarray, factor: np.ndarray, zero_point: np.ndarray) -> np.ndarray:
        steps = (x * factor).astype(FLOAT64)
        if self.ties == "away":
            steps = np.trunc(steps + np.copysign(0.5, steps))
        return np.fmin(np.fmax(np.rint(steps + np.rint(zero_point)), self.low), self.high)


@immutable
class Dequantize(Pointwise):
    """(q - zero_point) * scale, where `q` holds integers and the other two are float32."""

    is_foldable: ClassVar[bool] = False  # A weight stays in this form until a pass has seen the product that reads it.

    def infer(self, q: TensorType, scale: TensorType, zero_point: TensorType) -> TensorType:
        _check_float32(scale, zero_point)
        if q.dtype.kind not in "iu":
            raise ShapeError(f"expected integers, but got {q}")
        return TensorType(FLOAT32, broadcast_shapes(q.shape, scale.shape, zero_point.shape))

    def reference(self, q: np.ndarray, scale: np.ndarray, zero_point: np.ndarray) -> np.ndarray:
        return (q.astype(FLOAT32) - zero_point) * scale


@immutable
class Narrow(Op):
    """The base of the ops that do what `inner` does in float32, but read narrower operands."""

    inner: Op

    @property
    def name(self) -> str:
        return self.inner.name

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return self.inner.flops(inputs[:2], outputs)


@immutable
class Widened(Narrow):
    """`inner` on its operands as float32. A kernel widens them as it loads them, or multiplies them as they are."""

    def infer(self, *operands: TensorType) -> TensorType:
        return self.inner.infer(*[x.with_dtype(FLOAT32) for x in operands])

    def reference(self, *operands: np.ndarray) -> np.ndarray:
        return self.inner.reference(*[converted(x, FLOAT32) for x in operands])


@immutable
class IntegerProduct(Narrow):
    """inner(x - zero_point, w) * scale, for a `Conv` or a `MatMul` of 8-bit integers. The sums are exact.

    The int32 `zero_point` has a number for each channel of `x`, and the float32 `scale` one for each of the result's.
    """

    def infer(self, x: TensorType, w: TensorType, zero_point: TensorType, scale: TensorType) -> TensorType:
        if x.dtype not in (INT8, UINT8) or (w.dtype, zero_point.dtype, scale.dtype) != (INT8, INT32, FLOAT32):
            raise ShapeError(f"cannot multiply {x} by {w} as integers, with {zero_point} and {scale}")
        result = self.inner.infer(x.with_dtype(FLOAT32), w.with_dtype(FLOAT32))
        if shapes_differ(zero_point.shape, x.shape[-1:]) or shapes_differ(scale.shape, result.shape[-1:]):
            raise ShapeError(f"{zero_point} and {scale} do not fit the channels of {x} and {result}")
        return result

    def reference(self, x: np.ndarray, w: np.ndarray, zero_point: np.ndarray, scale: np.ndarray) -> np.ndarray:
        return self.inner.reference(x.astype(FLOAT64) - zero_point, w.astype(FLOAT64)).astype(FLOAT32) * scale


@immutable
class IntegerSums(Op):
    """inner(x - x_zero_point, w - w_zero_point) in int32, for a `Conv` or a `MatMul` of 8-bit integers.

    It has no kernel. The passes make it an `IntegerProduct` where the sums are turned to floats, or fit in them.
    """

    inner: Op

    def infer(self, x: TensorType, w: TensorType, x_zero_point: TensorType, w_zero_point: TensorType) -> TensorType:
        for q, zero_point in ((x, x_zero_point), (w, w_zero_point)):
            is_bytes = q.dtype in (INT8, UINT8) and zero_point.dtype == q.dtype
            if not is_bytes or shapes_differ(broadcast_shapes(q.shape, zero_point.shape), q.shape):
                raise ShapeError(f"expected 8-bit integers and their zero points, but got {q} and {zero_point}")
        return self.inner.infer(x.with_dtype(FLOAT32), w.with_dtype(FLOAT32)).with_dtype(INT32)

    def reference(self, x: np.ndarray, w: np.ndarray, x_zero_point: np.ndarray, w_zero_point: np.ndarray) -> np.ndarray:
        return self.inner.reference(x.astype(FLOAT64) - x_zero_point, w.astype(FLOAT64) - w_zero_point).astype(INT64)

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return self.inner.flops(inputs[:2], outputs)


def inner_of(op: Op) -> Op:
    return op.inner if isinstance(op, Narrow) else op
