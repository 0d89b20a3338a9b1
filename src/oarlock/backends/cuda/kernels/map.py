"""Element-wise chains and copies, over strided, broadcast operands."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from oarlock.backends.cuda.codegen.code import Code, Index
from oarlock.backends.cuda.codegen.pointwise import can_generate, evaluate, result_dtype
from oarlock.backends.cuda.execution.binder import Binder
from oarlock.backends.cuda.kernels.registry import lowers
from oarlock.backends.cuda.kernels.sink import load_operands, put, tile_over
from oarlock.backends.lowering.tensor import Tensor
from oarlock.ir.ops.elementwise import Pointwise
from oarlock.ir.ops.fused import Chain
from oarlock.ir.types import TensorType

_SQUARE = 32  # The side of a tile whose tensors are dense along different axes.


def _is_generated(chain: Chain, *operands: TensorType) -> bool:
    verdicts = []

    def step(op: Pointwise, *dtypes: np.dtype) -> np.dtype:
        verdicts.append(can_generate(op, dtypes[-1]))
        return result_dtype(op, dtypes[-1])

    chain.walk([x.dtype for x in operands], lambda number: number.dtype, step)
    return all(verdicts)


@lowers(Chain, accepts=_is_generated)
def chain(b: Binder, op: Chain, *operands: Tensor) -> Tensor:
    result, k = b.out(), b.code("chain")
    out = _with_an_axis(result)
    row, column = _tile(k, operands, out)
    put(b, k, out, evaluate(k.let, op, load_operands(k, operands, out.shape, row, column)), row, column)
    b.launch(k)
    return result


def copy(b: Binder, x: Tensor, out: Tensor) -> None:
    """It converts between float32 and half precision, if only one side has that."""
    if not out.size:
        return
    out, k = _with_an_axis(out), b.code("copy")
    row, column = _tile(k, [x], out)
    (source,) = load_operands(k, [x], out.shape, row, column)
    if x.dtype == out.dtype:
        k.store("out", out, source.name, row, column)
    else:
        put(b, k, out, source.name, row, column)
    b.launch(k)


def _with_an_axis(x: Tensor) -> Tensor:
    """Rows need an axis to count through, and so do columns."""
    return x.broadcast((1,) * (2 - len(x.shape)) + x.shape)


def _tile(k: Code, operands: Sequence[Tensor], out: Tensor) -> tuple[Index, Index]:
    transposes = any(x.shape and x.shape[-1] > 1 and x.strides[-1] > 1 for x in (*operands, out))
    row, column, _ = tile_over(k, out.shape, _SQUARE) if transposes else tile_over(k, out.shape)
    return row.over(len(out.shape) - 1), column
