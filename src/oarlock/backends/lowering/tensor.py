"""Strided views of memory that has no address yet. Reshapes, transposes and slices of them cost nothing to run."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from oarlock.backends.lowering.extents import Extent, Extents, product
from oarlock.ir.constants import Stored
from oarlock.ir.recording import cached

Loop = tuple[Extent, Extents]  # Its length, and its step in each of several tensors.


@dataclass(eq=False, slots=True)
class Buffer:
    """Bytes in the arena, in a run's input or output, or in a constant."""

    nbytes: Extent
    base: Extent | None = None  # As a kernel's pointer argument. None until it has been given a place.
    constant: Stored | None = None  # What it holds, as it is or packed.
    first: int = -1  # The launches that use it.
    last: int = -1
    overwrites: Buffer | None = None  # A buffer whose place this one may take, in its first launch.


@cached
def dense_strides(shape: Extents) -> Extents:
    strides: list[Extent] = []
    stride: Extent = 1
    for size in reversed(shape):
        strides.append(stride)
        stride *= size
    return tuple(reversed(strides))


@dataclass(slots=True)
class Tensor:
    """Strides and the offset count elements."""

    buffer: Buffer
    dtype: np.dtype
    shape: Extents
    strides: Extents
    offset: Extent = 0

    def __hash__(self) -> int:
        return hash(self.buffer)

    @staticmethod
    def over(buffer: Buffer, dtype: np.dtype, shape: Extents) -> Tensor:
        return Tensor(buffer, dtype, shape, dense_strides(shape))

    @staticmethod
    def of_constant(constant: Stored) -> Tensor:
        buffer = Buffer(product(constant.shape) * constant.dtype.itemsize, constant=constant)
        return Tensor.over(buffer, constant.dtype, constant.shape)

    @property
    def size(self) -> Extent:
        return product(self.shape)

    @property
    def is_dense(self) -> bool:
        dense = dense_strides(self.shape)
        return self.strides == dense or all(n == 1 or a == b for n, a, b in zip(self.shape, self.strides, dense))

    @property
    def fills_buffer(self) -> bool:
        return bool(self.offset == 0 and self.size * self.dtype.itemsize == self.buffer.nbytes and self.is_dense)

    @property
    def constant(self) -> Stored | None:
        """The constant whose elements these are, all and in order."""
        return self.buffer.constant if self.buffer.constant and self.fills_buffer else None

    def view(self, shape: Extents, strides: Extents, offset: Extent = 0) -> Tensor:
        return Tensor(self.buffer, self.dtype, shape, strides, self.offset + offset)

    def transposed(self, perm: Sequence[int]) -> Tensor:
        return self.view(tuple([self.shape[axis] for axis in perm]), tuple([self.strides[axis] for axis in perm]))

    def sliced(self, starts: Extents, sizes: Extents, steps: Extents) -> Tensor:
        offset = sum([start * stride for start, stride in zip(starts, self.strides)])
        return self.view(sizes, tuple([step * stride for step, stride in zip(steps, self.strides)]), offset)

    def narrowed(self, axis: int, start: Extent, size: Extent) -> Tensor:
        return self.view((*self.shape[:axis], size, *self.shape[axis + 1 :]), self.strides, start * self.strides[axis])

    def broadcast(self, shape: Extents) -> Tensor:
        if shape == self.shape:
            return self
        strides = [0 if size == 1 else stride for size, stride in zip(self.shape, self.strides)]
        return self.view(shape, (0,) * (len(shape) - len(strides)) + tuple(strides))

    def reshaped(self, shape: Extents) -> Tensor | None:
        """The same elements in another shape, if strides can describe that."""
        if self.strides == dense_strides(self.shape) or 0 in shape:
            return self.view(shape, dense_strides(shape))
        runs = merge_axes(self.shape, [self.strides])
        strides: list[Extent] = []
        left: Extent = 1
        stride: Extent = 1
        for size in reversed(shape):
            if left == 1 and size != 1:
                left, (stride,) = runs.pop()
            if left % size:
                return None
            strides.append(stride)
            left, stride = left // size, stride * size
        return self.view(shape, tuple(reversed(strides)))


def merge_axes(shape: Extents, strides: Sequence[Extents]) -> list[Loop]:
    """The fewest loops that walk several tensors of one shape, outermost first."""
    loops: list[Loop] = []
    for size, steps in zip(shape, zip(*strides)):
        if size == 1:
            continue
        if loops and loops[-1][1] == tuple([step * size for step in steps]):
            size *= loops.pop()[0]
        loops.append((size, steps))
    return loops
