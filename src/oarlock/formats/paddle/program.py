"""The records that both of Paddle's program formats are read into."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np

from oarlock.errors import UnsupportedError
from oarlock.ir.types import ROUNDED_FLOAT32

Format: TypeAlias = Literal["ProgramDesc", "PIR"]
Slots: TypeAlias = dict[str, tuple[str, ...]]  # Variable names by slot. PIR's slots are "0", "1" and so on.

OMITTED = ""  # In a slot, stands where a variable is left out.

DTYPE_CODES = {
    0: "bool", 1: "int16", 2: "int32", 3: "int64", 4: "float16", 5: "float32", 6: "float64",
    20: "uint8", 21: "int8", 22: "bfloat16", 23: "complex64", 24: "complex128",
}  # fmt: skip
_DTYPES = {name: ROUNDED_FLOAT32 if name == "bfloat16" else np.dtype(name) for name in DTYPE_CODES.values()}


def dtype_name(code: int) -> str:
    return DTYPE_CODES.get(code, f"dtype number {code}")


def is_computable(name: str) -> bool:
    """Whether it names real numbers that NumPy has, as those of a custom op must be."""
    return name in _DTYPES and not name.startswith(("bfloat", "complex"))


def numpy_dtype(name: str, holder: str = "it") -> np.dtype:
    if name not in _DTYPES:
        raise UnsupportedError(f"{holder} uses {name}, which oarlock cannot compute in")
    return _DTYPES[name]


@dataclass(frozen=True, slots=True)
class Variable:
    kind: Literal["tensor", "array", "list", "other"]  # An array grows at run time; a list's length is in the file.
    dtype: str = ""
    shape: tuple[int | None, ...] | None = None  # A hint, except for inputs and persistables.
    persistable: bool = False
    is_input: bool = False
    elements: tuple[Variable, ...] = ()  # Of a list.
    is_sparse: bool = False  # A gradient that lists only some rows.
    lod_level: int = 0  # The levels of offsets that it has as packed sequences. A hint, which Paddle never checks.


@dataclass(slots=True)
class Operation:
    type: str
    inputs: Slots
    outputs: Slots
    attributes: dict[str, Any]
    where: str
    blocks: tuple[Block, ...] = ()


@dataclass(slots=True)
class Block:
    operations: list[Operation]
    locals: frozenset[str]  # The variables that last for one execution of the block.
    arguments: tuple[str, ...] = ()
    results: tuple[str, ...] = ()

    def walk(self) -> Iterator[Operation]:
        for operation in self.operations:
            yield operation
            for block in operation.blocks:
                yield from block.walk()


@dataclass
class Program:
    label: str
    format: Format
    producer: str
    version: tuple[int, ...]  # Of the Paddle that wrote it, as far as the file tells.
    block: Block
    variables: dict[str, Variable] = field(default_factory=dict)  # Names are unique across blocks.
