"""The types of values. Dtype and rank are always known; sizes may be symbolic."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from oarlock import limits
from oarlock.errors import ShapeError
from oarlock.ir.dims import Dim, Expr, Shape, broadcast_dims, differ, product

BOOL, INT32, INT64 = np.dtype(np.bool_), np.dtype(np.int32), np.dtype(np.int64)
FLOAT16, FLOAT32, FLOAT64 = np.dtype(np.float16), np.dtype(np.float32), np.dtype(np.float64)
INT8, UINT8, INT16, UINT16, UINT32 = map(np.dtype, ("int8", "uint8", "int16", "uint16", "uint32"))
# The upper half of a float32. NumPy has no such number, so it can move these but only `converted` can read them.
BFLOAT16 = np.dtype([("bfloat16", UINT16)])
# What a file's bfloat16 is to users and to rules: float32 whose numbers are those of bfloat16. It equals FLOAT32, so
# only `is_rounded` tells the two apart. Declarations and attributes have it, and values and arrays do not.
ROUNDED_FLOAT32 = np.dtype(np.float32, metadata={"rounded_to": "bfloat16"})

VARIES = -1  # In a `ListType`, a size that need not be the same for every element.


@dataclass(unsafe_hash=True, slots=True)
class TensorType:
    """Never changed, but not frozen: every new input shape makes hundreds, and that would double their cost."""

    dtype: np.dtype
    shape: Shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return product(self.shape)

    def with_shape(self, shape: Iterable[Dim]) -> TensorType:
        return TensorType(self.dtype, tuple(shape))

    def with_dim(self, axis: int, dim: Dim) -> TensorType:
        return TensorType(self.dtype, (*self.shape[:axis], dim, *self.shape[axis + 1 :]))

    def with_dtype(self, dtype: np.dtype) -> TensorType:
        return TensorType(dtype, self.shape)

    def __str__(self) -> str:
        return f"{dtype_name(self.dtype)}{list(self.shape)}"


@dataclass(unsafe_hash=True, slots=True)
class ListType(TensorType):
    """A list of tensors, held at run time as a tuple of arrays. Dtype and shape describe the elements."""


def broadcast_shapes(*shapes: Shape) -> Shape:
    first = shapes[0]
    for shape in shapes:
        if shape and shape != first and not _stretches_to(shape, first):
            break
    else:
        return first
    rank = max(map(len, shapes))
    try:
        return tuple(map(broadcast_dims, zip(*((1,) * (rank - len(shape)) + shape for shape in shapes))))
    except ShapeError:
        raise ShapeError(f"shapes {' and '.join(str(list(shape)) for shape in shapes)} do not broadcast") from None


def _stretches_to(shape: Shape, to: Shape) -> bool:
    """A quick test for the commonest case: one value, or one for each channel."""
    return len(shape) == len(to) and shape.count(1) >= len(shape) - (shape[-1] == to[-1] != 1)


def shapes_differ(a: Shape, b: Shape) -> bool:
    """Whether two shapes are known to be different."""
    return len(a) != len(b) or any(map(differ, a, b))


def is_possible(shape: Shape) -> bool:
    """Whether a tensor of this shape is within the limits, as far as its sizes are known."""
    count = 1
    for size in shape:
        if not isinstance(size, Expr) and size:
            count *= size
            if not 0 < count <= limits.MOST_ELEMENTS:
                return False
    return len(shape) <= limits.HIGHEST_RANK


def impossible(shape: Shape) -> str:
    """What an error says of a shape that `is_possible` refuses."""
    return (
        f"a tensor of the impossible shape {list(shape[: limits.HIGHEST_RANK + 1])} "
        f"(the limits are {limits.HIGHEST_RANK} axes and {limits.MOST_ELEMENTS} elements)"
    )


def check_axis(axis: int, x: TensorType) -> None:
    if not 0 <= axis < x.rank:
        raise ShapeError(f"axis {axis} is out of range for {x}")


def check_same_dtype(*types: TensorType) -> None:
    for other in types:
        if other.dtype != types[0].dtype:
            raise ShapeError(f"operands must have one dtype, but are {', '.join(map(str, types))}")


def check_float(x: TensorType) -> None:
    if x.dtype.kind != "f":
        raise ShapeError(f"expected floating-point values, but got {x}")


def check_indices(x: TensorType) -> None:
    if x.dtype not in (INT32, INT64):
        raise ShapeError(f"indices must be int32 or int64, but are {x}")


def widened(x: np.ndarray) -> np.ndarray:
    """Half precision is only a way to store numbers: sums are taken in float32."""
    return x.astype(FLOAT32) if x.dtype == FLOAT16 else x


def is_rounded(dtype: object) -> bool:
    return isinstance(dtype, np.dtype) and dtype.metadata is not None and "rounded_to" in dtype.metadata


def without_rounding(dtype: np.dtype) -> np.dtype:
    return FLOAT32 if is_rounded(dtype) else dtype


def rounded_to_bfloat16(x: np.ndarray) -> np.ndarray:
    """As float32."""
    return converted(converted(x, BFLOAT16), FLOAT32)


def dtype_name(dtype: np.dtype) -> str:
    return "bfloat16" if dtype == BFLOAT16 or is_rounded(dtype) else str(dtype)


def converted(x: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """`astype`, also from and to bfloat16, where ties round to even."""
    if x.dtype == dtype:
        return x
    if x.dtype == BFLOAT16:
        return np.asarray(x.view(UINT16).astype(UINT32) << UINT32.type(16)).view(FLOAT32).astype(dtype, copy=False)
    if dtype != BFLOAT16:
        return x.astype(dtype)
    floats = np.atleast_1d(x.astype(FLOAT32, copy=False))
    bits = floats.view(UINT32)
    rounded = (bits >> 16) & 1
    rounded += 0x7FFF
    rounded += bits
    rounded >>= 16
    rounded[np.isnan(floats)] = 0x7FC0
    return rounded.astype(UINT16).view(BFLOAT16).reshape(x.shape)
