"""Random numbers whose laws take rejection sampling, as a pure function of a key."""

from __future__ import annotations

from typing import Literal

import numpy as np

from oarlock.errors import InputError, ShapeError
from oarlock.immutable import immutable
from oarlock.ir.op import Op
from oarlock.ir.types import FLOAT64, INT64, TensorType, check_float


@immutable
class Sample(Op):
    """One draw for each element of its operand, which is the law's only parameter. The key is as for `Uniform`."""

    law: Literal["gamma", "poisson"]

    def infer(self, key: TensorType, parameter: TensorType) -> TensorType:
        if key != TensorType(INT64, (2,)):
            raise ShapeError(f"cannot draw with the key {key}")
        check_float(parameter)
        return parameter

    def reference(self, key: np.ndarray, parameter: np.ndarray) -> np.ndarray:
        generator = np.random.default_rng(key.astype(np.uint64))
        try:
            return getattr(generator, self.law)(parameter.astype(FLOAT64))
        except ValueError:
            raise InputError(f"a {self.law} distribution's parameter is negative, NaN or too large") from None
