"""The handles through which arrays go in and out of a predictor."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from oarlock.api.program import TensorSpec
from oarlock.compat.errors import InputRuntimeError, InputTypeError, Partial, UnsupportedRuntimeError
from oarlock.compat.inference.enums import DataType
from oarlock.compat.inference.exchange import Contents, Exchange
from oarlock.errors import InputError
from oarlock.ir.types import is_rounded
from oarlock.packed import as_levels


class Tensor(Partial, ABC):
    """One input or output of a predictor. Threads may share it."""

    _how_to_fill: str

    def __init__(self, spec: TensorSpec, exchange: Exchange) -> None:
        self._spec, self._exchange = spec, exchange

    def copy_from_cpu(self, data: np.ndarray) -> None:
        if not isinstance(data, np.ndarray):
            raise InputTypeError(f"{self._spec.name!r} must be given a NumPy array, not {type(data).__name__}")
        self._fill(np.array(data, order="C"))

    def share_external_data(self, data: EagerTensor) -> None:
        if not isinstance(data, EagerTensor):
            raise InputTypeError(
                f"share_external_data takes the stand-in's paddle.Tensor, but {self._spec.name!r} was given "
                f"{type(data).__name__}; arrays go in through copy_from_cpu"
            )
        self._fill(data._array)

    def share_external_data_by_ptr_name(self, *arguments: object, **options: object) -> NoReturn:
        raise UnsupportedRuntimeError(f"oarlock cannot map {self._spec.name!r} to shared memory: use copy_from_cpu")

    def copy_to_cpu(self) -> np.ndarray:
        return self._array().copy()

    def reshape(self, shape: Sequence[int]) -> None:
        array, _, lod = self._contents()
        fits = array is not None and array.size == math.prod(shape) and min(shape, default=0) >= 0
        self._amend(Contents(array.reshape(shape) if array is not None and fits else None, tuple(shape), lod))

    def shape(self) -> list[int]:
        array, announced_shape, _ = self._contents()
        return list(announced_shape if array is None else array.shape)

    def type(self) -> DataType:
        array = self._glance().array
        dtype = self._spec.dtype if array is None else array.dtype
        if dtype.name == "uint16" or is_rounded(dtype):
            return DataType.BFLOAT16
        if dtype.name.upper() not in DataType.__members__:
            raise UnsupportedRuntimeError(f"{self._spec.name!r} holds {dtype}, for which Paddle has no DataType")
        return DataType[dtype.name.upper()]

    def set_lod(self, lod: Sequence[Sequence[int]]) -> None:
        """As on Paddle, the offsets stay until they are set again. A run checks that they fit."""
        try:
            levels = as_levels(lod)
        except InputError as error:
            raise InputTypeError(f"{self._spec.name!r}: {error}") from None
        self._amend(self._contents()._replace(lod=levels))

    def lod(self) -> list[list[int]]:
        return [list(level) for level in self._contents().lod]

    def _array(self) -> np.ndarray:
        if (array := self._contents(is_fetch=True).array) is None:
            raise InputRuntimeError(f"{self._spec.name!r} holds nothing: {self._how_to_fill} first")
        return array

    def _contents(self, is_fetch: bool = False) -> Contents:
        return self._glance()

    @abstractmethod
    def _glance(self) -> Contents:
        """The contents, or empty ones where it is not plain whose the caller means."""

    @abstractmethod
    def _fill(self, array: np.ndarray) -> None: ...

    @abstractmethod
    def _amend(self, contents: Contents) -> None: ...


class InputTensor(Tensor):
    _how_to_fill = "call its copy_from_cpu"

    def _glance(self) -> Contents:
        entry = self._exchange.inputs[self._spec.name].glance()
        return entry.value if entry and entry.value else Contents()

    def _fill(self, array: np.ndarray) -> None:
        mailbox = self._exchange.inputs[self._spec.name]
        own = mailbox.own()
        mailbox.put(Contents(array, lod=own.value.lod if own and own.value else ()))

    def _amend(self, contents: Contents) -> None:
        self._exchange.inputs[self._spec.name].put(contents, is_new_request=False)


class OutputTensor(Tensor):
    _how_to_fill = "run the predictor"

    def _contents(self, is_fetch: bool = False) -> Contents:
        return self._exchange.read_results(self._spec.name, consume=is_fetch).get(self._spec.name, Contents())

    def _glance(self) -> Contents:
        entry = self._exchange.results.glance()
        return entry.value[self._spec.name] if entry and entry.value else Contents()

    def _fill(self, array: np.ndarray) -> None:
        raise InputRuntimeError(f"{self._spec.name!r} is an output, so it cannot be fed")

    def _amend(self, contents: Contents) -> None:
        self._exchange.read_results(self._spec.name, consume=False)[self._spec.name] = contents


class EagerTensor(Partial):
    """`paddle.Tensor`, as far as a predictor takes and gives it. It does no arithmetic, and never changes."""

    def __init__(self, value: np.ndarray) -> None:
        self._array = np.array(value)

    @property
    def shape(self) -> list[int]:
        return list(self._array.shape)

    def numpy(self) -> np.ndarray:
        return self._array.copy()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._array, dtype)
