"""Keeps resizing and warping channels-first, where channels-last would cost two transposes or leave vectors empty."""

from __future__ import annotations

from oarlock.ir.graph import Value
from oarlock.ir.ops.movement import Transpose
from oarlock.ir.ops.planar import TO_FIRST, TO_LAST, Planar
from oarlock.ir.ops.resize import Resize
from oarlock.ir.ops.sampling import Sample
from oarlock.ir.types import FLOAT32
from oarlock.passes.rewriter import Rewriter, rewrite

_FEW_CHANNELS = 4


@rewrite(Resize, Sample)
def keep_planes(g: Rewriter, op: Resize | Sample, x: Value, *places: Value) -> Value | None:
    """op(x)  ->  to_last(planar_op(to_first(x))), for a photograph, a grid of places or a stack of masks."""
    if x.dtype != FLOAT32 or any(operand.rank != 4 for operand in (x, *places)):
        return None
    has_few_channels = isinstance(x.shape[3], int) and x.shape[3] <= _FEW_CHANNELS
    if not (has_few_channels or (isinstance(op, Resize) and x.produced_by(Transpose) == TO_LAST)):
        return None
    return g.apply(TO_LAST, g.apply(Planar(op), *(g.apply(TO_FIRST, operand) for operand in (x, *places))))
