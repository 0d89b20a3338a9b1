"""A segment's constants, in the forms that its kernels read. Each is made when first needed, and serves every shape."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable
from functools import partial

import numpy as np

from oarlock.backends.lowering.extents import Extent, fixed, fixed_shape
from oarlock.backends.lowering.tensor import Buffer, Tensor
from oarlock.engine.weights import WEIGHTS, Fill, Packing
from oarlock.ir.constants import SMALL, Filled, Stored
from oarlock.ir.strips import read_whole
from oarlock.ir.types import FLOAT32

_WORTH_ALIGNING = 1 << 20  # Bytes. Anything larger that is read as it is, such as an embedding, is not copied.


class Constants:
    def __init__(self) -> None:
        self.nbytes = 0
        self._forms: dict[Hashable, Tensor] = {}
        self._packings: dict[Buffer, Packing] = {}  # Of the forms that are not in memory yet.
        self._arrays: list[np.ndarray] = []  # The store holds them only while someone else does.

    def packed(
        self, w: Tensor, layout: Hashable, shape: tuple[int, ...], *fills: Fill, dtype: np.dtype = FLOAT32
    ) -> Tensor:
        """A view of a constant in another `layout`, which `fills` write into zeroed memory of `shape`."""
        constant = w.buffer.constant
        assert constant
        key = constant, layout, fixed_shape((*w.shape, *w.strides, w.offset))
        if (tensor := self._forms.get(key)) is None:
            packing = Packing(key if _is_worth_sharing(constant) else None, shape, dtype, fills)
            tensor = self._forms[key] = Tensor.over(Buffer(packing.nbytes, constant=constant), dtype, shape)
            self._packings[tensor.buffer] = packing
        return tensor

    def zeros(self, count: Extent) -> Tensor:
        """At least `count` float32 zeros, for padding to point at."""
        shape = (max(1 << (fixed(count) - 1).bit_length(), 1024),)
        return self._forms.setdefault(shape, Tensor.of_constant(Filled(0, FLOAT32, shape)))

    def load(self, buffers: Iterable[Buffer], threads: int) -> None:
        """Gives each of these buffers of constants its memory."""
        packings = {}
        for buffer in buffers:
            if buffer.base is not None or buffer in packings:
                continue
            constant = buffer.constant
            assert constant
            if buffer in self._packings:
                packings[buffer] = self._packings[buffer]
            elif buffer.nbytes < _WORTH_ALIGNING:
                key = constant if _is_worth_sharing(constant) else None
                packings[buffer] = Packing(key, constant.shape, constant.dtype, [partial(_copy, constant)])
            else:
                self._hold(buffer, WEIGHTS.as_it_is(constant, partial(_read_dense, constant)))
        for buffer, array in zip(packings, WEIGHTS.packed(list(packings.values()), threads)):
            self._hold(buffer, array)
            self._packings.pop(buffer, None)

    def _hold(self, buffer: Buffer, array: np.ndarray) -> None:
        self._arrays.append(array)
        self.nbytes += array.nbytes
        buffer.base = array.ctypes.data


def fixed_view(w: Tensor) -> Tensor:
    """A view of a constant is packed once, so a recording holds only for the view that it saw."""
    return Tensor(w.buffer, w.dtype, fixed_shape(w.shape), fixed_shape(w.strides), fixed(w.offset))


def read_constant(w: Tensor) -> np.ndarray:
    """A view of a constant, as an array."""
    assert w.buffer.constant
    whole, shape = w.buffer.constant.read(), fixed_shape(w.shape)
    if w.fills_buffer:
        return whole.reshape(shape)  # As it lies, so a transposed weight is not copied first.
    elements, strides = np.ascontiguousarray(whole).ravel(), [fixed(n) * whole.itemsize for n in w.strides]
    return np.lib.stride_tricks.as_strided(elements[fixed(w.offset) :], shape, strides)


def _is_worth_sharing(constant: Stored) -> bool:
    """Small constants are often equal in unrelated models, and one that was shared would keep its neighbours alive."""
    return math.prod(constant.shape) > SMALL and not isinstance(constant, Filled)


def _copy(constant: Stored, array: np.ndarray) -> None:
    array[...] = constant.read()


def _read_dense(constant: Stored) -> np.ndarray:
    return read_whole(constant).view()  # A view, so that the store's key does not keep it alive.
