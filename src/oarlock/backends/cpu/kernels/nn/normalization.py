"""Softmax and normalisation along the last axes: a few passes over a row while it is in cache."""

import math
import operator

from oarlock.backends.cpu.codegen import maths
from oarlock.backends.cpu.codegen.arguments import Arguments, Float, Int, KernelBuilder, Pointer
from oarlock.backends.cpu.codegen.kernel import Kernel, Task
from oarlock.backends.cpu.codegen.values import Lanes, Ptr, Val
from oarlock.backends.cpu.kernels.common.folding import fold_row
from oarlock.backends.cpu.kernels.common.matrix import Matrix
from oarlock.backends.cpu.kernels.common.output import Epilogue, OutputArguments, result_output
from oarlock.backends.cpu.kernels.registry import lowers
from oarlock.backends.cpu.launching.builder import LaunchBuilder
from oarlock.backends.lowering.lifetimes import overwrite_if_dead
from oarlock.backends.lowering.tensor import Tensor
from oarlock.backends.lowering.views import as_rows
from oarlock.immutable import immutable
from oarlock.ir.ops.reduction import Normalize, Softmax, SoftmaxFactors
from oarlock.ir.types import FLOAT32, TensorType


def exponentiate(
    k: KernelBuilder, x: Ptr, count: Val, weights: Ptr, *ahead: Ptr, has_room: bool = True
) -> tuple[Val, Val]:
    """Stores exp(x - largest) in `weights`, and gives the largest and the sum. A NaN shows in the sum.

    If `weights` has room, whole vectors are stored. The rows `ahead` are prefetched meanwhile, since no other pass has
    arithmetic to hide memory behind.
    """
    largest = fold_row(k, count, k.maximum, k.constant(-math.inf, FLOAT32), x.__getitem__)
    total = k.variable(k.zeros())
    for lanes in k.across(count):
        for row in ahead:
            (row + lanes.start).prefetch()
        weights[k.vector(lanes.start) if has_room else lanes] = weight = maths.exp(x[lanes] - largest)
        total.value += lanes.only(weight, 0)
    return largest, total.value.fold(operator.add)


def _log_of_total(k: KernelBuilder, x: Ptr, count: Val, largest: Val, total: Val) -> Val:
    """A total near 1 has lost its small terms' digits, so those are summed again, from the scratch, without the 1."""

    def small_terms(lanes: Lanes) -> Val:
        return k.select(x[lanes].equals(largest), 0, k.scratch[k.vector(lanes.start)])

    result = k.variable(maths.log(total))
    with k.when(total < 1.01):
        result.value = maths.log1p(fold_row(k, count, operator.add, k.constant(0, FLOAT32), small_terms))
    return result.value


class SoftmaxArguments(Arguments):
    x: Matrix
    columns: Int
    output: OutputArguments


@immutable
class SoftmaxRows(Kernel[SoftmaxArguments]):
    log: bool
    epilogue: Epilogue

    def __str__(self) -> str:
        return "softmax"

    def emit(self, k: KernelBuilder, args: SoftmaxArguments, task: Task) -> None:
        with k.loop(task.first, task.end) as row:
            x, out = args.x.row(row), self.epilogue.row(k, args.output, row)
            largest, total = exponentiate(k, x, args.columns, k.scratch, args.x.row(row + 1), out.place)
            norm = _log_of_total(k, x, args.columns, largest, total) if self.log else 1 / total
            for lanes in k.across(args.columns):
                out[lanes] = x[lanes] - largest - norm if self.log else k.scratch[k.vector(lanes.start)] * norm


class FactorArguments(Arguments):
    x: Matrix
    columns: Int
    weights: Pointer
    scales: Pointer


@immutable
class SoftmaxFactorRows(Kernel[FactorArguments]):
    """A softmax without its last pass: each row's exponentials, and the reciprocal of their sum."""

    def __str__(self) -> str:
        return "softmax"

    def emit(self, k: KernelBuilder, args: FactorArguments, task: Task) -> None:
        with k.loop(task.first, task.end) as row:
            weights = args.weights + row * args.columns
            _, total = exponentiate(k, args.x.row(row), args.columns, weights, args.x.row(row + 1), has_room=False)
            args.scales[row] = 1 / total


class NormalizeArguments(Arguments):
    x: Matrix
    columns: Int
    epsilon: Float
    output: OutputArguments


@immutable
class NormalizeRows(Kernel[NormalizeArguments]):
    epilogue: Epilogue

    def __str__(self) -> str:
        return "normalize"

    def emit(self, k: KernelBuilder, args: NormalizeArguments, task: Task) -> None:
        columns, zero = args.columns, k.constant(0, FLOAT32)
        with k.loop(task.first, task.end) as row:
            x, out = args.x.row(row), self.epilogue.row(k, args.output, row)
            mean = fold_row(k, columns, operator.add, zero, x.__getitem__) / columns.to(FLOAT32)

            def squared_distance(lanes: Lanes) -> Val:
                distance = x[lanes] - mean
                return distance * distance

            variance = fold_row(k, columns, operator.add, zero, squared_distance) / columns.to(FLOAT32)
            scale = 1 / k.intrinsic("sqrt", variance + args.epsilon)
            for lanes in k.across(columns):
                out[lanes] = (x[lanes] - mean) * scale


def _along_rows(op: Softmax | Normalize, x: TensorType) -> bool:
    return x.dtype == FLOAT32 and (op.axes if isinstance(op, Normalize) else (op.axis,)) == (x.rank - 1,)


@lowers(Softmax, Normalize, accepts=_along_rows, takes_epilogue=True)
def along_rows(b: LaunchBuilder, op: Softmax | Normalize, x: Tensor) -> Tensor:
    x = as_rows(b, x)
    (rows, columns), output = x.shape, result_output(b, x)
    if not output.epilogue.chain:
        overwrite_if_dead(output.tensor.reshaped(x.shape) or output.tensor, [x])
    if isinstance(op, Softmax):
        args = SoftmaxArguments(x=Matrix.of(x), columns=columns, output=output.arguments)
        b.launch(SoftmaxRows(op.log, output.epilogue), args, rows, columns * 1.5 + 60, scratch_bytes=columns * 4 + 64)
    else:
        norm = NormalizeArguments(x=Matrix.of(x), columns=columns, epsilon=op.epsilon, output=output.arguments)
        b.launch(NormalizeRows(output.epilogue), norm, rows, cycles=columns / 2 + 80)
    return output.tensor


@lowers(SoftmaxFactors)
def softmax_factors(b: LaunchBuilder, op: SoftmaxFactors, x: Tensor) -> tuple[Tensor, Tensor]:
    x, weights, scales = as_rows(b, x), b.result(0), b.result(1)
    overwrite_if_dead(as_rows(b, weights), [x])
    rows, columns = x.shape
    args = FactorArguments(x=Matrix.of(x), columns=columns, weights=weights, scales=scales)
    b.launch(SoftmaxFactorRows(), args, rows, cycles=columns + 60)
    return weights, scales
