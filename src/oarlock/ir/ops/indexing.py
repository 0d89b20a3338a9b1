"""Ops that pick or place elements by index. Negative indices count from the end; others out of range are errors."""

from __future__ import annotations

from typing import Any, ClassVar, Literal

import numpy as np

from oarlock.errors import InputError, ShapeError
from oarlock.immutable import immutable
from oarlock.ir.dims import Dim, Expr, Symbol, is_negative
from oarlock.ir.op import Op
from oarlock.ir.recording import fixed
from oarlock.ir.types import INT64, TensorType, check_axis, check_indices, check_same_dtype, shapes_differ

Combine = Literal["set", "add", "mul", "max", "min"]
_COMBINE: dict[str, np.ufunc] = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def index_error(index: int, size: int) -> InputError:
    return InputError(f"index {index} is out of range for an axis of size {size}")


def _checked(indices: np.ndarray, size: int, wraps: bool = True) -> np.ndarray:
    outside = (indices < (-size if wraps else 0)) | (indices >= size)
    if outside.any():
        raise index_error(int(indices[outside][0]), size)
    return indices


def _along(x: np.ndarray, indices: np.ndarray, axis: int, wraps: bool = True) -> tuple[np.ndarray, ...]:
    places: list[np.ndarray] = list(np.indices(indices.shape, sparse=True))
    places[axis] = _checked(indices, x.shape[axis], wraps)
    return tuple(places)


def _coordinates(x: np.ndarray, indices: np.ndarray) -> tuple[np.ndarray, ...]:
    return tuple(_checked(indices[..., axis], x.shape[axis]) for axis in range(indices.shape[-1]))


def _scattered(x: np.ndarray, places: Any, updates: np.ndarray, combine: Combine) -> np.ndarray:
    result = x.copy()
    if combine == "set":
        result[places] = updates
    else:
        _COMBINE[combine].at(result, places, updates)
    return result


def _check_along(x: TensorType, indices: TensorType, axis: int) -> None:
    check_axis(axis, x)
    check_indices(indices)
    larger = (is_negative(have - want) for n, (have, want) in enumerate(zip(x.shape, indices.shape)) if n != axis)
    if indices.rank != x.rank or any(larger):
        raise ShapeError(f"indices {indices} do not fit {x} along axis {axis}")


def _picked_by_coordinates(x: TensorType, indices: TensorType) -> TensorType:
    check_indices(indices)
    depth = indices.shape[-1] if indices.rank else None
    if depth is None or isinstance(depth, Expr) or not 1 <= depth <= x.rank:
        raise ShapeError(f"the last axis of {indices} must hold a fixed number of coordinates of {x}")
    return x.with_shape((*indices.shape[:-1], *x.shape[fixed(depth) :]))


@immutable
class Gather(Op):
    """NumPy's `take`. Without `wraps`, a negative index is an error, as it is for a word or a label."""

    axis: int
    wraps: bool = True
    moves_data: ClassVar[bool] = True

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        check_axis(self.axis, x)
        check_indices(indices)
        return x.with_shape((*x.shape[: self.axis], *indices.shape, *x.shape[self.axis + 1 :]))

    def reference(self, x: np.ndarray, indices: np.ndarray) -> np.ndarray:
        return np.take(x, _checked(indices.astype(INT64), x.shape[self.axis], self.wraps), self.axis)


@immutable
class Reorder(Op):
    """Gathers the beams of a loop's buffer in place, as far as `length` along `axis`. See `Overwrite`.

    `writers`, [beam, token], is reordered too. Beams with the same writer of a token are equal up to that token.
    """

    axis: int
    length: Dim
    wraps: bool
    has_effect: ClassVar[bool] = True

    def infer(self, buffer: TensorType, order: TensorType, writers: TensorType) -> tuple[()]:
        check_indices(order)
        is_too_long = any(is_negative(room - self.length) for room in (buffer.shape[self.axis], writers.shape[1]))
        if is_too_long or shapes_differ(order.shape, buffer.shape[:1]) or shapes_differ(order.shape, writers.shape[:1]):
            raise ShapeError(f"{order} cannot reorder {buffer}")
        return ()

    def reference(self, buffer: np.ndarray, order: np.ndarray, writers: np.ndarray) -> None:
        for array in (buffer, writers):
            array[...] = Gather(0, self.wraps).reference(array, order)


@immutable
class GatherElements(Op):
    """Each result is the element of `x` at the same place, but for its index along `axis`."""

    axis: int
    wraps: bool = True

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        _check_along(x, indices, self.axis)
        return x.with_shape(indices.shape)

    def reference(self, x: np.ndarray, indices: np.ndarray) -> np.ndarray:
        return x[_along(x, indices, self.axis, self.wraps)]


@immutable
class GatherND(Op):
    """The last axis of `indices` holds coordinates along the first axes of `x`."""

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        return _picked_by_coordinates(x, indices)

    def reference(self, x: np.ndarray, indices: np.ndarray) -> np.ndarray:
        return x[_coordinates(x, indices)]


@immutable
class ScatterElements(Op):
    """A copy of `x` with `updates` combined, in order, into the places that `GatherElements` would read."""

    axis: int
    combine: Combine = "set"

    def infer(self, x: TensorType, indices: TensorType, updates: TensorType) -> TensorType:
        _check_along(x, indices, self.axis)
        check_same_dtype(x, updates)
        if shapes_differ(indices.shape, updates.shape):
            raise ShapeError(f"updates {updates} do not match indices {indices}")
        return x

    def reference(self, x: np.ndarray, indices: np.ndarray, updates: np.ndarray) -> np.ndarray:
        return _scattered(x, _along(x, indices, self.axis), updates, self.combine)


@immutable
class ScatterND(Op):
    """A copy of `x` with `updates` combined, in order, into the places that `GatherND` would read."""

    combine: Combine = "set"

    def infer(self, x: TensorType, indices: TensorType, updates: TensorType) -> TensorType:
        check_same_dtype(x, updates)
        if shapes_differ(_picked_by_coordinates(x, indices).shape, updates.shape):
            raise ShapeError(f"updates {updates} do not match indices {indices} into {x}")
        return x

    def reference(self, x: np.ndarray, indices: np.ndarray, updates: np.ndarray) -> np.ndarray:
        return _scattered(x, _coordinates(x, indices), updates, self.combine)


@immutable
class FirstEqual(Op):
    """For each element of a vector of integers, the index of the first that equals it."""

    def infer(self, x: TensorType) -> TensorType:
        return x.with_dtype(INT64)

    def reference(self, x: np.ndarray) -> np.ndarray:
        _, firsts, groups = np.unique(x, return_index=True, return_inverse=True)
        return firsts[groups]


@immutable
class NonZero(Op):
    """The coordinates of the elements that are not zero, one to a row."""

    count: Symbol

    @property
    def defines(self) -> tuple[Symbol, ...]:
        return (self.count,)

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(INT64, (self.count, x.rank))

    def reference(self, x: np.ndarray) -> np.ndarray:
        return np.argwhere(x)
