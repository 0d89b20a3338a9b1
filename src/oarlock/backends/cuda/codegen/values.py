"""Typed handles on the expressions of a kernel that is being written.

Python's operators on a `Val` spell the same operators in Triton. They only build an expression, which is computed
wherever it is used; `KernelBuilder.let` computes one once.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from oarlock.ir.types import BFLOAT16, BOOL, FLOAT16, FLOAT32, dtype_name


def widened(dtype: np.dtype) -> np.dtype:
    """The type that arithmetic is done in. Floats of 16 bits are only stored."""
    return FLOAT32 if dtype in (FLOAT16, BFLOAT16) else dtype


def type_name(dtype: np.dtype) -> str:
    return "tl.int1" if dtype == BOOL else f"tl.{dtype_name(dtype)}"


def _operator(sign: str, reflected: bool = False) -> Callable[[Val, Like], Val]:
    def method(self: Val, other: Like) -> Val:
        left, right = (as_val(other), self) if reflected else (self, as_val(other))
        return Val(f"{left.operand} {sign} {right.operand}", is_compound=True)

    return method


@dataclass(frozen=True, slots=True)
class Val:
    """A scalar, or a tile: a small array whose sides are powers of two. Tiles broadcast as in NumPy.

    `==` compares the handles themselves. For the kernel to compare values, use `equals` and `differs`.
    """

    source: str
    is_compound: bool = False  # It needs brackets inside a larger expression.

    __add__, __radd__ = _operator("+"), _operator("+", reflected=True)
    __sub__, __rsub__ = _operator("-"), _operator("-", reflected=True)
    __mul__, __rmul__ = _operator("*"), _operator("*", reflected=True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", reflected=True)  # Approximate, for float32.
    __floordiv__, __mod__ = _operator("//"), _operator("%")  # These round toward zero, as in C.
    __and__, __or__, __xor__, __rshift__ = _operator("&"), _operator("|"), _operator("^"), _operator(">>")
    __lt__, __gt__, __ge__ = _operator("<"), _operator(">"), _operator(">=")
    equals, differs = _operator("=="), _operator("!=")

    def __bool__(self) -> bool:
        raise TypeError(f"{self.source} is known only when the kernel runs: choose with `where`")

    def __abs__(self) -> Val:
        return call("tl.abs", self)

    @property
    def operand(self) -> str:
        return f"({self.source})" if self.is_compound else self.source

    def to(self, dtype: np.dtype) -> Val:
        return Val(f"{self.operand}.to({type_name(dtype)})")

    def as_column(self) -> Val:
        """A vector as a tile of [n, 1]."""
        return Val(f"{self.operand}[:, None]")

    def as_row(self) -> Val:
        """A vector as a tile of [1, n]."""
        return Val(f"{self.operand}[None, :]")


Like: TypeAlias = Val | float  # A Python number becomes a literal in the source.


def as_val(x: Like) -> Val:
    if isinstance(x, Val):
        return x
    return Val(str(x), is_compound=bool(x < 0)) if math.isfinite(x) else Val(f'float("{x}")')


def call(function: str, *operands: Like) -> Val:
    """A function of Triton's language, or of NVIDIA's `libdevice`."""
    return Val(f"{function}({', '.join(as_val(x).source for x in operands)})")


@dataclass(frozen=True, slots=True)
class Ptr:
    """An address, or a tile of them. Offsets count elements."""

    source: str

    def __add__(self, offset: Val) -> Ptr:
        return Ptr(f"{self.source} + {offset.operand}")

    def load(self) -> Val:
        """With no mask, so every address must be valid."""
        return Val(f"tl.load({self.source})")


@dataclass(frozen=True, slots=True)
class Index:
    """Positions along one axis of a tensor, or along several neighbouring `axes` that are counted as one.

    A position is valid where all of `masks` hold. A load gives zero elsewhere, and a store skips it.
    """

    value: Val
    masks: tuple[Val, ...] = ()
    axes: int = 1

    def over(self, axes: int) -> Index:
        return Index(self.value, self.masks, axes)


def masks_of(*indices: Index) -> tuple[Val, ...]:
    return tuple(dict.fromkeys(mask for index in indices for mask in index.masks))


def in_range(*indices: Index) -> Val:
    """Where all of them are valid. At least one must have a mask."""
    masks = masks_of(*indices)
    assert masks
    return Val(" & ".join(mask.operand for mask in masks), is_compound=True)
