"""A loaded model as a predictor uses it: with Paddle's rules for what may be fed."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from oarlock.api.model import Model
from oarlock.api.program import Program, TensorSpec
from oarlock.api.scope import Scope
from oarlock.errors import InputError
from oarlock.ir.types import BFLOAT16, UINT16, converted, is_rounded
from oarlock.packed import Packed


class Engine:
    """A predictor and all its clones share one."""

    def __init__(self, program: Program, placement: dict[str, Any], scope: Scope) -> None:
        self._program, self._placement, self._scope = program, placement, scope
        self._as_declared = Model(program, placement, scope)
        self.inputs, self.outputs = self._as_declared.inputs, self._as_declared.outputs
        self._are_bfloat16 = [is_rounded(spec.dtype) for spec in program.outputs]

    def model_for(self, arrays: Sequence[np.ndarray]) -> Model:
        """Paddle never compares an input with the shape that its file declares, and clients rely on that.

        PaddleOCR's older recognisers, for one, declare a width of 100 and are fed lines of any width.
        """
        for array, spec in zip(arrays, self.inputs):
            _check_dtype(array, spec)
        return self._as_declared if all(map(_has_declared_shape, arrays, self.inputs)) else self._for_any_shapes

    def as_paddle_gives(self, results: list[Any]) -> list[Any]:
        """Paddle hands out bfloat16 as its bits."""
        return [_bits(y) if is_bfloat16 else y for y, is_bfloat16 in zip(results, self._are_bfloat16)]

    def release_memory(self) -> int:
        return self._as_declared._session.release_memory()

    @cached_property
    def _for_any_shapes(self) -> Model:
        """The same program and weights, planned for each rank that is fed."""
        return Model(Program(self._program._source.with_free_shapes()), self._placement, self._scope)


def _bits(y: Any) -> Any:
    return Packed(_bits(y.values), y.offsets) if isinstance(y, Packed) else converted(y, BFLOAT16).view(UINT16)


def _check_dtype(array: np.ndarray, spec: TensorSpec) -> None:
    """Paddle casts nothing, but its look-ups take indices of either width."""
    if is_rounded(spec.dtype):
        if array.dtype.name not in ("uint16", "bfloat16"):
            raise InputError(f"input {spec.name!r} must be bfloat16, with its bits as uint16, but is {array.dtype}")
    elif array.dtype.name != spec.dtype.name and not array.dtype.kind == spec.dtype.kind == "i":
        raise InputError(f"input {spec.name!r} must be {spec.dtype}, but is {array.dtype}")


def _has_declared_shape(array: np.ndarray, spec: TensorSpec) -> bool:
    if spec.shape is None:
        return True
    return array.ndim == len(spec.shape) and all(want in (None, have) for want, have in zip(spec.shape, array.shape))
