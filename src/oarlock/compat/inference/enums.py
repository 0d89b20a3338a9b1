"""Paddle's enumerations."""

from __future__ import annotations

from enum import Enum


class _Numbered(Enum):
    """Not an `IntEnum`, whose member 0 would be false: clients write `if precision:` to ask whether one is set."""

    def __index__(self) -> int:
        return self.value


class PrecisionType(_Numbered):
    Float32 = 0
    Int8 = 1
    Half = 2
    Bfloat16 = 3


class DataType(_Numbered):
    FLOAT32 = 0
    INT64 = 1
    INT32 = 2
    UINT8 = 3
    INT8 = 4
    FLOAT16 = 5
    BOOL = 6
    FLOAT64 = 7
    BFLOAT16 = 8


class PlaceType(_Numbered):
    UNK = -1
    CPU = 0
    GPU = 1
    XPU = 2
    CUSTOM = 4
