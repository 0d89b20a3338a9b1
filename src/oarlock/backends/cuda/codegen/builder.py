"""Writes one launch: a kernel's Triton source, together with the arguments that it is given.

    rows = k.integer("rows", 70)                    # An argument, and the value that this launch gives it.
    (tile,) = k.grid(tile=ceil_div(70, 32))         # Three tasks.
    row = k.rows("row", tile, 32, rows)
    k.store("out", out, k.load("x", x, row) * 2.0, row)

A launch is a grid of tasks that all run the same code; Triton calls them programs, and CUDA thread blocks. Each call
returns a typed handle, which is the only way to reach what it made. The strings are labels for whoever reads the
generated source, where each gets a number that makes it unique.

Sizes and strides are arguments, so that one binary serves every input size. The compiler needs to know which of them
are multiples of a vector's length, and is told only where that follows from a size that the plan has fixed.
"""

from __future__ import annotations

import itertools
import math
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from oarlock.backends.cuda.codegen.kernel import Kernel, Parameter
from oarlock.backends.cuda.codegen.maths import arange
from oarlock.backends.cuda.codegen.values import Index, Like, Ptr, Val, as_val, call, in_range, masks_of, widened
from oarlock.backends.lowering.extents import Extent, fixed
from oarlock.backends.lowering.tensor import Tensor, merge_axes
from oarlock.ir.types import BFLOAT16, BOOL

_VECTOR = 8  # Elements: the halves in one 16-byte load.
_HUGE = 1 << 30  # From here on, offsets take 64 bits. The spare bit is for tiles that hang over an edge.
_INTEGER = "integer"  # Stands for i32 or i64 until all arguments are known.
_TASK = Val("task")
_BYTE = np.dtype(np.int8)
_ELEMENT_NAMES = {BOOL: "i8", BFLOAT16: "bf16"}  # The others follow from a dtype's kind and size.


class Variable:
    """A value that a loop changes. An expression that uses `value` sees what it holds where that is computed."""

    def __init__(self, handle: Val, write: Callable[[str], None]) -> None:
        self._handle, self._write = handle, write

    @property
    def value(self) -> Val:
        return self._handle

    @value.setter
    def value(self, new: Val) -> None:
        self._write(f"{self._handle.source} = {new.source}")


class KernelBuilder:
    """`is_static` says whether a length is the same for every input. `stages` is how far ahead a loop loads."""

    def __init__(self, name: str, is_static: Callable[[int], bool], warps: int = 4, stages: int = 1) -> None:
        self.name, self.is_static, self._warps, self._stages = name, is_static, warps, stages
        self.tasks = 0
        self.arguments: list[Tensor | int] = []
        self._parameters: list[Parameter] = []
        self._lines: list[str] = []
        self._depth = 1  # Of the indentation.
        self._numbers = itertools.count()
        self._is_huge = False

    def finish(self) -> Kernel:
        integer, cast = ("i64", ".to(tl.int64)") if self._is_huge else ("i32", "")
        parameters = tuple(x._replace(type=integer) if x.type == _INTEGER else x for x in self._parameters)
        body = "\n".join([f"    {_TASK.source} = tl.program_id(0){cast}", *self._lines, ""])
        return Kernel(self.name, parameters, body, self._warps, self._stages)

    # Statements

    def let(self, label: str, expression: Val) -> Val:
        """Computes an expression here, once."""
        name = self._unique(label)
        self._write(f"{name} = {expression.source}")
        return Val(name)

    def variable(self, label: str, first: Val) -> Variable:
        return Variable(self.let(label, first), self._write)

    @contextmanager
    def loop(self, label: str, *bounds: Like) -> Iterator[Val]:
        """A loop in the kernel, over `range(*bounds)`."""
        name = self._unique(label)
        self._write(f"for {name} in {call('range', *bounds).source}:")
        self._depth += 1
        yield Val(name)
        self._depth -= 1

    def barrier(self) -> None:
        """Each thread of the task waits until all have done their loads and stores so far."""
        self._write("tl.debug_barrier()")

    def _write(self, line: str) -> None:
        self._lines.append("    " * self._depth + line)

    def _unique(self, label: str) -> str:
        return f"{label}_{next(self._numbers)}"

    # Arguments

    def integer(self, label: str, value: Extent, multiple: int = 1) -> Val:
        """The compiler may assume that every launch gives it a multiple of `multiple`."""
        number: int = fixed(value)
        self._is_huge |= abs(number) >= _HUGE
        return Val(self._argument(label, _INTEGER, number, multiple))

    def size(self, label: str, value: Extent) -> Val:
        """The length of an axis along which elements may be neighbours in memory, and so be loaded as vectors."""
        length: int = fixed(value)
        return self.integer(label, length, math.gcd(length, _VECTOR) if self.is_static(length) else 1)

    def number(self, label: str, value: float) -> Val:
        """A float32."""
        return Val(self._argument(label, "fp32", struct.unpack("I", np.float32(value).tobytes())[0]))

    def pointer(self, label: str, x: Tensor, multiple: int = 1) -> Ptr:
        """To the first element of `x`, which is aligned to `multiple` elements. Bools lie in memory as bytes."""
        self._is_huge |= fixed(x.buffer.nbytes) >= _HUGE * x.dtype.itemsize
        element = _ELEMENT_NAMES.get(x.dtype) or f"{x.dtype.kind.replace('f', 'fp')}{x.dtype.itemsize * 8}"
        return Ptr(self._argument(label, f"*{element}", x, min(multiple * x.dtype.itemsize, 16)))

    def _argument(self, label: str, type_: str, value: Tensor | int, multiple: int = 1) -> str:
        name = self._unique(label)
        self._parameters.append(Parameter(name, type_, multiple))
        self.arguments.append(value)
        return name

    # Indices

    def grid(self, **counts: Extent) -> list[Val]:
        """Makes a task for each combination of some counters, and gives this task's. The last counts fastest."""
        self.tasks = math.prod(map(fixed, counts.values()))
        sizes = [self.integer(f"{label}_count", count) for label, count in list(counts.items())[1:]]
        return [self.let(label, coordinate) for label, coordinate in zip(counts, _unravelled(_TASK, sizes))]

    def unravel(self, label: str, flat: Val, sizes: Sequence[Like]) -> list[Val]:
        """The coordinates of a row-major position, given the length of every axis but the first."""
        return [self.let(label, coordinate) for coordinate in _unravelled(flat, sizes)]

    def rows(self, label: str, tile: Like, side: int, length: Val) -> Index:
        """The positions that the `tile`th tile covers along an axis, in the shape [side, 1]."""
        return self._bounded(label, as_val(tile) * side + arange(side).as_column(), length)

    def columns(self, label: str, tile: Like, side: int, length: Val) -> Index:
        """Likewise, in the shape [1, side]."""
        return self._bounded(label, as_val(tile) * side + arange(side).as_row(), length)

    def _bounded(self, label: str, positions: Val, length: Val) -> Index:
        positions = self.let(label, positions)
        return Index(positions, (self.let(f"{label}_ok", positions < length),))

    # Memory

    def load(self, label: str, x: Tensor, *indices: Index, widen: bool = True) -> Val:
        """A tile of `x`, with zeros where an index is out of range. With `widen`, 16-bit floats come as float32."""
        masking = f", mask={in_range(*indices).source}, other=0" if masks_of(*indices) else ""
        loaded = Val(f"tl.load({self._address(label, x, indices).source}{masking})")
        if x.dtype == BOOL:
            loaded = loaded.differs(0)
        elif widen and widened(x.dtype) != x.dtype:
            loaded = loaded.to(widened(x.dtype))
        return self.let(label, loaded)

    def store(self, label: str, x: Tensor, value: Val, *indices: Index) -> None:
        converted = value.to(_BYTE if x.dtype == BOOL else x.dtype)
        self.store_at(self._address(label, x, indices), converted, in_range(*indices))

    def store_at(self, address: Ptr, value: Like, mask: Val) -> None:
        self._write(f"tl.store({address.source}, {as_val(value).source}, mask={mask.source})")

    def _address(self, label: str, x: Tensor, indices: Sequence[Index]) -> Ptr:
        """Where elements of `x` are. The indices cover its axes in order, whatever its strides."""
        ends = list(itertools.accumulate(index.axes for index in indices))
        assert sum(index.axes for index in indices) == len(x.shape)
        merged = [_merged_axes(x, slice(end - index.axes, end)) for index, end in zip(indices, ends)]

        # A vector starts at a multiple of this, whatever the indices are.
        axes = [axis for group in merged for axis in group]
        dense_lengths = [length if self.is_static(length) else 1 for length, stride in axes if stride == 1] or [1]
        multiple = math.gcd(_VECTOR, fixed(x.offset), *dense_lengths, *(stride for _, stride in axes if stride != 1))

        address = self.pointer(label, x, multiple)
        for index, group in zip(indices, merged):
            if index.axes or index.masks:  # Even with no axis to count through, it gives the tile its shape.
                lengths = [self.size(f"{label}_size", length) for length, _ in group[1:]]
                for position, (_, stride) in zip(_unravelled(index.value, lengths), group):
                    address += position if stride == 1 else position * self.integer(f"{label}_stride", stride, multiple)
        return address


def _merged_axes(x: Tensor, axes: slice) -> list[tuple[int, int]]:
    """The fewest axes that describe these of `x`, and at least one. Each is a length and a stride."""
    loops = merge_axes(x.shape[axes], [x.strides[axes]])
    return [(fixed(length), fixed(stride)) for length, (stride,) in loops] or [(1, 0)]


def _unravelled(flat: Val, sizes: Sequence[Like]) -> list[Val]:
    coordinates = []
    for size in reversed(sizes):
        coordinates.append(flat % size)
        flat //= size
    return [flat, *reversed(coordinates)]
