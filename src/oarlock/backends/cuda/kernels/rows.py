"""Softmax and normalisation along the last axis. A row that fits in one tile is read once, and stays in registers."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager

from oarlock.backends.cuda.codegen.code import Index, tile_side
from oarlock.backends.cuda.codegen.pointwise import filled
from oarlock.backends.cuda.execution.binder import Binder
from oarlock.backends.cuda.kernels.registry import lowers
from oarlock.backends.cuda.kernels.sink import result_sink
from oarlock.backends.lowering.tensor import Tensor
from oarlock.ir.ops.reduction import Normalize, Softmax, SoftmaxFactors
from oarlock.ir.types import FLOAT32, TensorType

_WIDEST = 4096
_LEAST_TILE = 1024  # Short rows share a program.


class _Rows:
    def __init__(self, b: Binder, name: str, x: Tensor) -> None:
        rows, length = math.prod(x.shape[:-1]), x.shape[-1]
        self._width = b.settled("width", tile_side(length, 1 if b.is_fixed(length) else 128, _WIDEST))
        self._is_whole = b.is_fixed(length) and length <= self._width
        self._x, self._height = x, max(_LEAST_TILE // self._width, 1)
        self.k = k = b.code(name, warps=8 if self._width == _WIDEST else 4)
        k.grid(row_tile=-(-rows // self._height))
        self.row = k.rows("row", "row_tile", self._height, k.integer("rows", rows)).over(len(x.shape) - 1)
        self.length = k.size("length", length)
        if self._is_whole:
            self._whole = self._load(0)

    @contextmanager
    def sweep(self) -> Iterator[Index]:
        """Visits the rows' elements, as `x`, and gives their columns."""
        if self._is_whole:
            yield self._whole
            return
        with self.k.loop("block", self.k.integer("blocks", -(-self._x.shape[-1] // self._width))) as block:
            yield self._load(block)

    def sum(self, name: str, term: str) -> None:
        self._fold(name, term, 0, "{} + {}", "add")

    def max(self, name: str, term: str) -> None:
        self._fold(name, term, -math.inf, "tl.maximum({}, {})", "larger")

    def _fold(self, name: str, term: str, identity: float, combined: str, reduction: str) -> None:
        k = self.k
        k.let(f"{name}s", filled((self._height, self._width), identity))
        with self.sweep() as column:
            k.let(f"{name}s", f"tl.where({column.mask}, {combined.format(f'{name}s', term)}, {name}s)")
        k.let(name, f"tl.reduce({name}s, 1, {reduction})[:, None]")

    def _load(self, block: object) -> Index:
        column = self.k.columns("column", block, self._width, self.length)
        self.k.load("x", self._x, self.row, column)
        return column


def _along_rows(op: Softmax | Normalize, x: TensorType) -> bool:
    return x.dtype == FLOAT32 and (op.axes if isinstance(op, Normalize) else (op.axis,)) == (x.rank - 1,)


@lowers(Softmax, Normalize, accepts=_along_rows, takes_epilogue=True)
def along_rows(b: Binder, op: Softmax | Normalize, x: Tensor) -> Tensor:
    sink, rows = result_sink(b), _Rows(b, op.name.lower(), x)
    k = rows.k
    if isinstance(op, Softmax):
        rows.max("peak", "x")
        rows.sum("total", "libdevice.exp(x - peak)")  # A NaN shows here.
        y = "x - peak - libdevice.log(total)" if op.log else "libdevice.exp(x - peak) / total"
    else:
        rows.sum("total", "x")
        k.let("mean", f"tl.div_rn(total, {rows.length}.to(tl.float32))")
        rows.sum("spread", "(x - mean) * (x - mean)")
        k.let("scale", f"1.0 / tl.sqrt_rn(spread / {rows.length}.to(tl.float32) + {k.number('epsilon', op.epsilon)})")
        y = "(x - mean) * scale"
    with rows.sweep() as column:
        sink.write(k, k.let("y", y), rows.row, column)
    b.launch(k)
    return sink.tensor


@lowers(SoftmaxFactors)
def softmax_factors(b: Binder, op: SoftmaxFactors, x: Tensor) -> tuple[Tensor, Tensor]:
    weights, scales, rows = b.result(0), b.result(1), _Rows(b, "softmax_factors", x)
    k = rows.k
    rows.max("peak", "x")
    rows.sum("total", "libdevice.exp(x - peak)")
    k.store("scales", scales.view(scales.shape[:-1], scales.strides[:-1]), k.let("scale", "1.0 / total"), rows.row)
    with rows.sweep() as column:
        k.store("weights", weights, k.let("y", "libdevice.exp(x - peak)"), rows.row, column)
    b.launch(k)
    return weights, scales
