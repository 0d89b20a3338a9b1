"""Tensors as arguments, with the strides that a kernel walks them by."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from oarlock.backends.cpu.codegen.arguments import Arguments, Int, Ints, KernelBuilder, Pointer
from oarlock.backends.cpu.codegen.builder import Index
from oarlock.backends.cpu.codegen.values import Ptr, Val
from oarlock.backends.lowering.tensor import Loop, Tensor
from oarlock.ir.types import FLOAT32


class Matrix(Arguments):
    """Dense rows, a stride apart."""

    start: Pointer
    stride: Int

    @classmethod
    def of(cls, x: Tensor) -> Self:
        """The rows lie along the first axis of `x`."""
        return cls(start=x, stride=x.strides[0] if x.strides else 0)

    def row(self, index: Index, dtype: np.dtype = FLOAT32) -> Ptr:
        return self.start.of(dtype) + index * self.stride


class Strided(Arguments):
    """A tensor of any strides."""

    start: Pointer
    strides: Ints

    @classmethod
    def of(cls, x: Tensor) -> Self:
        return cls(start=x, strides=x.strides)

    def at(self, k: KernelBuilder, *place: Index, dtype: np.dtype = FLOAT32) -> Ptr:
        """The element at these leading coordinates."""
        with k.at_entry():
            strides = [self.strides[axis] for axis in range(len(place))]
        return self.start.of(dtype) + sum(at * stride for at, stride in zip(place, strides))


class Planes(Arguments):
    """The outer loops of a kernel that walks several tensors together, as one flat index."""

    loops: Ints  # Innermost first: each loop's length, then its step in each tensor.
    words: Int  # The length of that list.

    @classmethod
    def of(cls, loops: Sequence[Loop]) -> Self:
        table = [word for size, steps in reversed(loops) for word in (size, *steps)]
        return cls(loops=table, words=len(table))

    def starts(self, k: KernelBuilder, plane: Val, tensors: Sequence[Ptr]) -> list[Ptr]:
        """Where a plane starts in each tensor."""
        rest, offsets = k.variable(plane), [k.variable(0) for _ in tensors]
        with k.loop(0, self.words, len(tensors) + 1) as entry:
            rest.value, index = k.unravel(rest.value, [self.loops[entry]])
            for n, offset in enumerate(offsets):
                offset.value += index * self.loops[entry + n + 1]
        return [x + offset.value for x, offset in zip(tensors, offsets)]
