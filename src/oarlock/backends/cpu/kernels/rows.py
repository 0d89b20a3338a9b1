"""Softmax and normalisation along the last axes: a few passes over a row while it is in cache."""

from __future__ import annotations

import math
import operator

from oarlock.backends.cpu.codegen import maths
from oarlock.backends.cpu.codegen.kernel import Kernel, KernelBuilder
from oarlock.backends.cpu.codegen.values import Lanes, Ptr, Val
from oarlock.backends.cpu.execution.binder import Binder
from oarlock.backends.cpu.kernels.map import overwrite_if_dead
from oarlock.backends.cpu.kernels.reduce import fold_row
from oarlock.backends.cpu.kernels.registry import lowers
from oarlock.backends.cpu.kernels.sink import Epilogue, result_sink
from oarlock.backends.lowering.tensor import Tensor
from oarlock.backends.lowering.views import as_rows
from oarlock.immutable import immutable
from oarlock.ir.ops.reduction import Normalize, Softmax, SoftmaxFactors
from oarlock.ir.types import FLOAT32, TensorType


def exponentiate(
    k: KernelBuilder, x: Ptr, count: Val, weights: Ptr, *ahead: Ptr, has_room: bool = True
) -> tuple[Val, Val]:
    """Stores exp(x - largest), in whole vectors if it has room, and gives the largest and the sum, where a NaN shows.

    The rows `ahead` are prefetched meanwhile, since no other pass has arithmetic to hide memory behind.
    """
    largest = fold_row(k, count, k.maximum, k.constant(-math.inf, FLOAT32), x.__getitem__)
    total = k.variable(k.zeros())
    for lanes in k.across(count):
        for row in ahead:
            (row + lanes.start).prefetch()
        weights[k.vector(lanes.start) if has_room else lanes] = weight = maths.exp(x[lanes] - largest)
        total.value += lanes.only(weight, 0)
    return largest, total.value.fold(operator.add)


@immutable
class SoftmaxRows(Kernel):
    log: bool
    epilogue: Epilogue

    def __str__(self) -> str:
        return "softmax"

    def emit(self, k: KernelBuilder) -> None:
        columns = k.size("columns")
        with k.loop(*k.share(k.size("rows"))) as row:
            x, out = k.pointer("x") + row * k.size("stride"), self.epilogue.row(k, row)
            largest, total = exponentiate(k, x, columns, k.scratch, x + k.size("stride"), out.out)
            norm = maths.log(total) if self.log else 1 / total
            for lanes in k.across(columns):
                out[lanes] = x[lanes] - largest - norm if self.log else k.scratch[k.vector(lanes.start)] * norm


@immutable
class SoftmaxFactorRows(Kernel):
    def __str__(self) -> str:
        return "softmax"

    def emit(self, k: KernelBuilder) -> None:
        columns, stride = k.sizes("columns stride")
        with k.loop(*k.share(k.size("rows"))) as row:
            x, weights = k.pointer("x") + row * stride, k.pointer("weights") + row * columns
            k.pointer("scales")[row] = 1 / exponentiate(k, x, columns, weights, x + stride, has_room=False)[1]


@immutable
class NormalizeRows(Kernel):
    epilogue: Epilogue

    def __str__(self) -> str:
        return "normalize"

    def emit(self, k: KernelBuilder) -> None:
        columns, zero = k.size("columns"), k.constant(0, FLOAT32)
        with k.loop(*k.share(k.size("rows"))) as row:
            x, out = k.pointer("x") + row * k.size("stride"), self.epilogue.row(k, row)
            mean = fold_row(k, columns, operator.add, zero, x.__getitem__) / columns.to(FLOAT32)

            def squared_distance(lanes: Lanes) -> Val:
                distance = x[lanes] - mean
                return distance * distance

            variance = fold_row(k, columns, operator.add, zero, squared_distance) / columns.to(FLOAT32)
            scale = 1 / k.intrinsic("sqrt", variance + k.number("epsilon"))
            for lanes in k.across(columns):
                out[lanes] = (x[lanes] - mean) * scale


def _along_rows(op: Softmax | Normalize, x: TensorType) -> bool:
    return x.dtype == FLOAT32 and (op.axes if isinstance(op, Normalize) else (op.axis,)) == (x.rank - 1,)


@lowers(Softmax, Normalize, accepts=_along_rows, takes_epilogue=True)
def along_rows(b: Binder, op: Softmax | Normalize, x: Tensor) -> Tensor:
    x = as_rows(b, x)
    (rows, columns), sink = x.shape, result_sink(b, x)
    if not sink.epilogue.chain:
        overwrite_if_dead(sink.tensor.reshaped(x.shape) or sink.tensor, [x])
    arguments = {"x": x, "rows": rows, "columns": columns, "stride": x.strides[0], **sink.arguments}
    if isinstance(op, Softmax):
        b.launch_over(
            SoftmaxRows(op.log, sink.epilogue), rows, columns * 1.5 + 60, scratch_bytes=columns * 4 + 64, **arguments
        )
    else:
        b.launch_over(NormalizeRows(sink.epilogue), rows, columns / 2 + 80, epsilon=float(op.epsilon), **arguments)
    return sink.tensor


@lowers(SoftmaxFactors)
def softmax_factors(b: Binder, op: SoftmaxFactors, x: Tensor) -> tuple[Tensor, Tensor]:
    x, weights, scales = as_rows(b, x), b.result(0), b.result(1)
    overwrite_if_dead(as_rows(b, weights), [x])
    rows, columns = x.shape
    arguments = {"x": x, "rows": rows, "columns": columns, "stride": x.strides[0], "weights": weights, "scales": scales}
    b.launch_over(SoftmaxFactorRows(), rows, columns + 60, **arguments)
    return weights, scales
