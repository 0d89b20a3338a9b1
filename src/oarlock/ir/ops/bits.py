"""Reading a tensor's bytes as another dtype."""

from __future__ import annotations

import numpy as np

from oarlock.errors import ShapeError
from oarlock.immutable import immutable
from oarlock.ir.op import Op
from oarlock.ir.types import BOOL, UINT8, TensorType


@immutable
class Bitcast(Op):
    """To a dtype of the same width. Any byte but 0 becomes true, since kernels rely on bools being 0 or 1."""

    dtype: np.dtype

    def infer(self, x: TensorType) -> TensorType:
        if x.dtype.itemsize != self.dtype.itemsize:
            raise ShapeError(f"the bits of {x} cannot be read as {self.dtype}")
        return x.with_dtype(self.dtype)

    def reference(self, x: np.ndarray) -> np.ndarray:
        return x.view(UINT8) != 0 if self.dtype == BOOL else x.view(self.dtype).copy()
