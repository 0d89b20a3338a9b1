"""A file's bfloat16 tensors are float32 in the IR. This op keeps their numbers those of bfloat16."""

from __future__ import annotations

import numpy as np

from oarlock.errors import ShapeError
from oarlock.immutable import immutable
from oarlock.ir.ops.elementwise import Pointwise
from oarlock.ir.types import FLOAT32, TensorType, rounded_to_bfloat16


@immutable
class RoundToBfloat16(Pointwise):
    def infer(self, x: TensorType) -> TensorType:
        if x.dtype != FLOAT32:
            raise ShapeError(f"expected float32, but got {x}")
        return x

    def reference(self, x: np.ndarray) -> np.ndarray:
        return rounded_to_bfloat16(x)
