"""Copies between tensors of any strides."""

from __future__ import annotations

from oarlock.backends.cuda.kernels.common.output import load_operands, store_checked
from oarlock.backends.cuda.kernels.tensor.map import at_least_2d, tile_elements
from oarlock.backends.cuda.launching.builder import LaunchBuilder
from oarlock.backends.lowering.tensor import Tensor


def copy(b: LaunchBuilder, x: Tensor, out: Tensor) -> None:
    """out = x, with broadcasting. One side may be float32 and the other a 16-bit float."""
    if not out.size:
        return
    out, k = at_least_2d(out), b.kernel("copy")
    row, column = tile_elements(k, [x], out)
    (source,) = load_operands(k, [x], out.shape, row, column)
    if x.dtype == out.dtype:
        k.store("out", out, source.value, row, column)
    else:
        store_checked(b, k, out, source.value, row, column)
    b.launch(k)
