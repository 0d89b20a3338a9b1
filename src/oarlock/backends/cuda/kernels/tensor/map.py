"""Element-wise chains, over strided, broadcast operands."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from oarlock.backends.cuda.codegen.builder import KernelBuilder
from oarlock.backends.cuda.codegen.pointwise import can_generate, evaluate, result_dtype
from oarlock.backends.cuda.codegen.values import Index
from oarlock.backends.cuda.kernels.common.output import load_operands, store_checked
from oarlock.backends.cuda.kernels.common.tiling import tile_over
from oarlock.backends.cuda.kernels.registry import lowers
from oarlock.backends.cuda.launching.builder import LaunchBuilder
from oarlock.backends.lowering.tensor import Tensor
from oarlock.ir.ops.elementwise import Pointwise
from oarlock.ir.ops.fused import Chain
from oarlock.ir.types import TensorType

_SQUARE = 32  # The side of a tile whose tensors are dense along different axes.


def _can_generate(chain: Chain, *operands: TensorType) -> bool:
    verdicts = []

    def step(op: Pointwise, *dtypes: np.dtype) -> np.dtype:
        verdicts.append(can_generate(op, dtypes[-1]))
        return result_dtype(op, dtypes[-1])

    chain.walk([x.dtype for x in operands], lambda number: number.dtype, step)
    return all(verdicts)


@lowers(Chain, accepts=_can_generate)
def chain(b: LaunchBuilder, op: Chain, *operands: Tensor) -> Tensor:
    result, k = b.strided_result(), b.kernel("chain")
    out = at_least_2d(result)
    row, column = tile_elements(k, operands, out)
    store_checked(b, k, out, evaluate(k, op, load_operands(k, operands, out.shape, row, column)), row, column)
    b.launch(k)
    return result


def at_least_2d(x: Tensor) -> Tensor:
    """A tile's rows need an axis to count through, and so do its columns."""
    return x.broadcast((1,) * (2 - len(x.shape)) + x.shape)


def tile_elements(k: KernelBuilder, operands: Sequence[Tensor], out: Tensor) -> tuple[Index, Index]:
    """This task's rows and columns of `out`, in a tile whose shape suits the strides."""
    transposes = any(x.shape and x.shape[-1] > 1 and x.strides[-1] > 1 for x in (*operands, out))
    tile = tile_over(k, out.shape, _SQUARE) if transposes else tile_over(k, out.shape)
    return tile.row.over(len(out.shape) - 1), tile.column
