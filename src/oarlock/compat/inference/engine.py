"""A loaded model as a predictor uses it: with Paddle's rules for what may be fed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.api.model import Model
from oarlock.api.program import Program, TensorSpec
from oarlock.api.scope import Scope
from oarlock.errors import InputError


class Engine:
    """Its runs take turns."""

    def __init__(self, program: Program, placement: dict[str, Any], scope: Scope) -> None:
        self._program, self._placement, self._scope = program, placement, scope
        self._as_declared = Model(program, placement, scope)
        self._for_any_sizes: Model | None = None
        self.inputs, self.outputs = self._as_declared.inputs, self._as_declared.outputs

    def model_for(self, arrays: Sequence[np.ndarray]) -> Model:
        """Paddle never compares an input with the sizes that its file declares, and clients rely on that.

        PaddleOCR's older recognisers, for one, declare a width of 100 and are fed lines of any width.
        """
        for array, spec in zip(arrays, self.inputs):
            _check_dtype(array, spec)
        if not any(map(_differs_in_size, arrays, self.inputs)):
            return self._as_declared
        if self._for_any_sizes is None:
            self._for_any_sizes = Model(Program(self._program._source.with_free_sizes()), self._placement, self._scope)
        return self._for_any_sizes


def _check_dtype(array: np.ndarray, spec: TensorSpec) -> None:
    """Paddle casts nothing, but its look-ups take indices of either width."""
    if array.dtype.name != spec.dtype.name and not array.dtype.kind == spec.dtype.kind == "i":
        raise InputError(f"input {spec.name!r} must be {spec.dtype}, but is {array.dtype}")


def _differs_in_size(array: np.ndarray, spec: TensorSpec) -> bool:
    shape = spec.shape or ()
    return array.ndim == len(shape) and any(want not in (None, have) for want, have in zip(shape, array.shape))
