"""Writes one launch: a kernel's Triton source, together with the arguments that it is given.

Sizes and strides are arguments, so that one binary serves every input size. The compiler needs to know which of them
are multiples of a vector's length, and is told only where that follows from a size that the plan has fixed.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from oarlock.backends.cuda.codegen.kernel import Kernel, Parameter
from oarlock.backends.cuda.codegen.pointwise import type_name, widened
from oarlock.backends.lowering.tensor import Tensor, merge_axes
from oarlock.ir.types import BOOL

_VECTOR = 8  # Elements: the halves in one 16-byte load.
_HUGE = 1 << 30  # From here on, offsets take 64 bits. The spare bit is for tiles that hang over an edge.
_INDEX = "index"  # Stands for i32 or i64 until all arguments are known.


@dataclass(frozen=True, slots=True)
class Index:
    """An expression that counts through `axes` neighbouring axes of a tensor, and where it is in range."""

    value: str
    mask: str = ""
    axes: int = 1

    def over(self, axes: int) -> Index:
        return Index(self.value, self.mask, axes)

    def __str__(self) -> str:
        return self.value


def all_of(*indices: Index) -> str:
    return " & ".join(dict.fromkeys(index.mask for index in indices if index.mask))


def tile_side(size: int, least: int, most: int) -> int:
    """The power of two that covers `size`, within limits."""
    return min(max(1 << (size - 1).bit_length(), least), most)


class Code:
    def __init__(self, name: str, is_fixed: Callable[[int], bool], warps: int = 4, stages: int = 1) -> None:
        self.name, self.is_fixed, self.warps, self.stages = name, is_fixed, warps, stages
        self.programs = 0
        self.arguments: list[Tensor | int] = []
        self._parameters: list[Parameter] = []
        self._lines: list[str] = []
        self._indent = "    "
        self._is_huge = False

    def __call__(self, *lines: str) -> None:
        self._lines += [self._indent + line for line in lines]

    def let(self, name: str, expression: str) -> str:
        self(f"{name} = {expression}")
        return name

    @contextmanager
    def loop(self, name: str, *bounds: object) -> Iterator[str]:
        self(f"for {name} in range({', '.join(map(str, bounds))}):")
        self._indent += "    "
        yield name
        self._indent = self._indent[:-4]

    def finish(self) -> Kernel:
        index, cast = ("i64", ".to(tl.int64)") if self._is_huge else ("i32", "")
        parameters = tuple(
            Parameter(name, index if type_ == _INDEX else type_, n) for name, type_, n in self._parameters
        )
        body = "\n".join([f"    program = tl.program_id(0){cast}", *self._lines, ""])
        return Kernel(self.name, parameters, body, self.warps, self.stages)

    # Arguments

    def integer(self, name: str, value: int, multiple: int = 1) -> str:
        self._is_huge |= abs(value) >= _HUGE
        return self._argument(name, _INDEX, value, multiple)

    def size(self, name: str, value: int) -> str:
        """The length of an axis along which elements may be neighbours in memory."""
        return self.integer(name, value, math.gcd(value, _VECTOR) if self.is_fixed(value) else 1)

    def number(self, name: str, value: float) -> str:
        return self._argument(name, "fp32", struct.unpack("I", np.float32(value).tobytes())[0])

    def pointer(self, name: str, x: Tensor, multiple: int = 1) -> str:
        """Bools lie in memory as bytes."""
        self._is_huge |= x.buffer.nbytes >= _HUGE * x.dtype.itemsize
        element = "i8" if x.dtype == BOOL else f"{x.dtype.kind.replace('f', 'fp')}{x.dtype.itemsize * 8}"
        return self._argument(name, f"*{element}", x, min(multiple * x.dtype.itemsize, 16))

    def _argument(self, name: str, type_: str, value: Tensor | int, multiple: int = 1) -> str:
        name = f"{name}_{len(self.arguments)}"
        self._parameters.append(Parameter(name, type_, multiple))
        self.arguments.append(value)
        return name

    # Indices

    def grid(self, **counts: int) -> None:
        """One program for each combination of the named counters. Neighbouring programs differ in the last."""
        self.programs = math.prod(counts.values())
        sizes = [self.integer(f"{name}_count", count) for name, count in list(counts.items())[1:]]
        for name, place in zip(counts, _unravelled("program", sizes)):
            self.let(name, place)

    def unravel(self, name: str, index: Index, sizes: Sequence[object]) -> list[str]:
        """Coordinates, given the length of every axis but the first."""
        return [self.let(f"{name}{axis}", place) for axis, place in enumerate(_unravelled(index.value, sizes))]

    def rows(self, name: str, tile: object, side: int, limit: str) -> Index:
        """The indices of one tile along an axis, as a column vector."""
        return self._span(name, f"{tile} * {side} + tl.arange(0, {side})[:, None]", limit)

    def columns(self, name: str, tile: object, side: int, limit: str) -> Index:
        return self._span(name, f"{tile} * {side} + tl.arange(0, {side})[None, :]", limit)

    def _span(self, name: str, indices: str, limit: str) -> Index:
        return Index(self.let(name, indices), self.let(f"{name}_ok", f"{name} < {limit}"))

    # Memory

    def load(self, name: str, x: Tensor, *indices: Index, widen: bool = True) -> str:
        """A tile of `x`, with zeros where an index is out of range. Halves come as float32, unless told otherwise."""
        mask = all_of(*indices)
        loaded = f"tl.load({self.address(name, x, *indices)}{f', mask={mask}, other=0' if mask else ''})"
        if x.dtype == BOOL:
            loaded += " != 0"
        elif widen and widened(x.dtype) != x.dtype:
            loaded += ".to(tl.float32)"
        return self.let(name, loaded)

    def store(self, name: str, x: Tensor, value: str, *indices: Index) -> None:
        stored = "tl.int8" if x.dtype == BOOL else type_name(x.dtype)
        self(f"tl.store({self.address(name, x, *indices)}, ({value}).to({stored}), mask={all_of(*indices)})")

    def address(self, name: str, x: Tensor, *indices: Index) -> str:
        """Where elements of `x` are. The indices cover its axes in order, whatever its strides."""
        walks: list[list[tuple[int, Any]]] = []
        first = 0
        for index in indices:
            axes = slice(first, first := first + index.axes)
            walks.append([(size, step) for size, (step,) in merge_axes(x.shape[axes], [x.strides[axes]])] or [(1, 0)])
        assert first == len(x.shape)
        loops = [loop for walk in walks for loop in walk]
        runs = [size if self.is_fixed(size) else 1 for size, step in loops if step == 1] or [1]
        multiple = math.gcd(_VECTOR, x.offset, *runs, *(step for _, step in loops if step != 1))
        terms = [self.pointer(name, x, multiple)]
        for index, walk in zip(indices, walks):
            if index.axes or index.mask:  # Even with no axis to count through, it gives the tile its shape.
                sizes = [self.size(f"{name}_size", size) for size, _ in walk[1:]]
                for place, (_, step) in zip(_unravelled(index.value, sizes), walk):
                    terms.append(place if step == 1 else f"{place} * {self.integer(f'{name}_step', step, multiple)}")
        return " + ".join(terms)


def _unravelled(index: str, sizes: Sequence[object]) -> list[str]:
    places, index = [], index if index.isidentifier() else f"({index})"
    for size in reversed(sizes):
        places.append(f"{index} % {size}")
        index = f"{index} // {size}"
    return [index, *reversed(places)]
