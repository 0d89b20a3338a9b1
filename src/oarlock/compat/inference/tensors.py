"""The handles through which arrays go in and out of a predictor."""

from __future__ import annotations

import math
import threading
from collections.abc import Sequence
from enum import IntEnum
from typing import Any

import numpy as np

from oarlock.api.program import TensorSpec
from oarlock.compat.errors import InputRuntimeError, InputTypeError, Partial, UnsupportedRuntimeError


class DataType(IntEnum):
    FLOAT32 = 0
    INT64 = 1
    INT32 = 2
    UINT8 = 3
    INT8 = 4
    FLOAT16 = 5
    BOOL = 6
    FLOAT64 = 7
    BFLOAT16 = 8


class _Contents(threading.local):
    array: np.ndarray | None = None  # Never written, and never shown to the client.
    announced_shape: Sequence[int] = (0,)
    lod: Sequence[Sequence[int]] = ()


class Tensor(Partial):
    """One input or output of a predictor.

    Feeding, running and fetching are separate calls, which no lock of ours could make one step. So each thread sees
    contents of its own, and threads can share a predictor and its handles.
    """

    def __init__(self, spec: TensorSpec, how_to_fill: str) -> None:
        self._spec, self._how_to_fill, self._contents = spec, how_to_fill, _Contents()

    def copy_from_cpu(self, data: np.ndarray) -> None:
        if not isinstance(data, np.ndarray):
            raise InputTypeError(f"{self._spec.name!r} must be given a NumPy array, not {type(data).__name__}")
        self._hold(np.array(data, order="C"))

    def copy_to_cpu(self) -> np.ndarray:
        return self._held().copy()

    def reshape(self, shape: Sequence[int]) -> None:
        array, self._contents.announced_shape = self._contents.array, tuple(shape)
        fits = array is not None and array.size == math.prod(shape) and min(shape, default=0) >= 0
        self._hold(array.reshape(shape) if array is not None and fits else None)

    def shape(self) -> list[int]:
        array = self._contents.array
        return list(self._contents.announced_shape if array is None else array.shape)

    def type(self) -> DataType:
        dtype = self._spec.dtype if self._contents.array is None else self._contents.array.dtype
        if dtype.name.upper() not in DataType.__members__:
            raise UnsupportedRuntimeError(f"{self._spec.name!r} holds {dtype}, for which Paddle has no DataType")
        return DataType[dtype.name.upper()]

    def set_lod(self, lod: Sequence[Sequence[int]]) -> None:
        """Only kept: a model whose ops would read it is refused when it is loaded."""
        self._contents.lod = [tuple(level) for level in lod]

    def lod(self) -> list[list[int]]:
        return [list(level) for level in self._contents.lod]

    def _hold(self, array: np.ndarray | None) -> None:
        self._contents.array = array

    def _held(self) -> np.ndarray:
        if (array := self._contents.array) is None:
            raise InputRuntimeError(f"{self._spec.name!r} holds nothing in this thread: {self._how_to_fill} first")
        return array


class EagerTensor(Partial):
    """`paddle.Tensor`, as far as `Predictor.run` takes and gives it. It does no arithmetic."""

    def __init__(self, value: np.ndarray) -> None:
        self._array = np.array(value)

    @property
    def shape(self) -> list[int]:
        return list(self._array.shape)

    def numpy(self) -> np.ndarray:
        return self._array.copy()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._array, dtype)
