"""Image ops on channels-first images, whose planes a kernel takes a vector of pixels at a time."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from oarlock.immutable import immutable
from oarlock.ir.dims import Dim
from oarlock.ir.op import Op
from oarlock.ir.ops.movement import Transpose
from oarlock.ir.types import TensorType

TO_LAST, TO_FIRST = Transpose((0, 2, 3, 1)), Transpose((0, 3, 1, 2))


@immutable
class Planar(Op):
    """`inner`, a `Resize` or a `Sample`, with every operand and the result as [batch, channels, height, width]."""

    inner: Op

    @property
    def name(self) -> str:
        return self.inner.name

    def infer(self, *operands: TensorType) -> TensorType:
        return TO_FIRST.infer(self.inner.infer(*map(TO_LAST.infer, operands)))

    def reference(self, *operands: np.ndarray) -> np.ndarray:
        return TO_FIRST.reference(self.inner.reference(*map(TO_LAST.reference, operands)))

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return self.inner.flops(list(map(TO_LAST.infer, inputs)), list(map(TO_LAST.infer, outputs)))
