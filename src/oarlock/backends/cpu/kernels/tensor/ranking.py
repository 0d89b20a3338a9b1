"""The best elements along an axis: top-k, argmax and argmin."""

import operator

import numpy as np

from oarlock.backends.cpu.codegen.arguments import Arguments, Int, IntPointer, KernelBuilder, Pointer
from oarlock.backends.cpu.codegen.kernel import Args, Kernel, Task
from oarlock.backends.cpu.codegen.values import Val
from oarlock.backends.cpu.kernels.common.folding import fold_row
from oarlock.backends.cpu.kernels.common.matrix import Matrix
from oarlock.backends.cpu.kernels.registry import lowers
from oarlock.backends.cpu.kernels.tensor.columns import ColumnsArguments, launch_over_columns
from oarlock.backends.cpu.kernels.tensor.heap import HEAP_BYTES, Heap, order_key
from oarlock.backends.cpu.launching.builder import LaunchBuilder
from oarlock.backends.lowering.axes import cube_shape
from oarlock.backends.lowering.tensor import Tensor
from oarlock.backends.lowering.views import as_rows
from oarlock.immutable import immutable
from oarlock.ir.op import Op
from oarlock.ir.ops.reduction import ArgReduce, TopK
from oarlock.ir.types import BOOL, INT64, TensorType


class TopArguments(Arguments):
    x: Matrix
    values: Pointer
    indices: IntPointer
    length: Int
    count: Int


@immutable
class TopOfRows(Kernel[TopArguments]):
    dtype: np.dtype
    largest: bool

    def __str__(self) -> str:
        return "top k"

    def emit(self, k: KernelBuilder, args: TopArguments, task: Task) -> None:
        heap = Heap(k, args.count, self.dtype)
        with k.loop(task.first, task.end) as row:
            x = args.x.row(row, self.dtype)
            heap.rank(args.length, lambda at: (order_key(x[at], not self.largest), k.constant(1, BOOL)))
            with k.loop(args.count) as n:
                args.indices[row * args.count + n] = place = heap.places[n]
                args.values.of(self.dtype)[row * args.count + n] = x[place]


@immutable
class _Best(Kernel[Args]):
    dtype: np.dtype
    kind: str

    def __str__(self) -> str:
        return f"arg{self.kind}"

    def key(self, x: Val) -> Val:
        return order_key(x, self.kind == "min", nan_is_first=True)


class BestArguments(Arguments):
    x: Matrix
    out: IntPointer
    length: Int


@immutable
class BestOfRows(_Best[BestArguments]):
    """Finds the best key, and then the first place that has it."""

    def emit(self, k: KernelBuilder, args: BestArguments, task: Task) -> None:
        length = args.length
        with k.loop(task.first, task.end) as row:
            x = args.x.row(row, self.dtype)
            best = fold_row(k, length, k.maximum, self.key(x[0]), lambda lanes: self.key(x[lanes]))
            place = k.variable(0)

            def lacks_best() -> Val:
                lanes = k.vector(place.value, length)
                return ~lanes.only(self.key(x[lanes]).equals(best), 0).fold(operator.or_)

            with k.while_(lambda: (place.value + k.lanes < length) & lacks_best()):
                place.value += k.lanes
            with k.while_(lambda: (place.value + 1 < length) & self.key(x[place.value]).differs(best)):
                place.value += 1
            args.out[row] = place.value


@immutable
class BestOfColumns(_Best[ColumnsArguments]):
    def emit(self, k: KernelBuilder, args: ColumnsArguments, task: Task) -> None:
        with k.loop(task.first, task.end) as item:
            outer, x, lanes = args.locate(k, item, self.dtype)
            best, places = k.variable(self.key(x[lanes])), k.variable(k.zeros(INT64))
            with k.loop(1, args.length) as row:
                key = self.key(x[lanes + row * args.columns])
                places.value = k.select(key > best.value, row, places.value)
                best.value = k.maximum(best.value, key)
            args.out.of(INT64)[lanes + outer * args.columns] = places.value


def _has_keys(op: Op, x: TensorType) -> bool:
    return x.dtype.kind in "if"


def _axis_last(x: Tensor, axis: int) -> Tensor:
    return x.transposed([*range(axis), *range(axis + 1, len(x.shape)), axis])


@lowers(TopK, accepts=_has_keys)
def top_k(b: LaunchBuilder, op: TopK, x: Tensor) -> list[Tensor]:
    x, count = _axis_last(x, op.axis), b.result_shape[op.axis]
    values, indices = (b.empty((*x.shape[:-1], count), dtype) for dtype in (x.dtype, INT64))
    last, x = len(x.shape) - 1, as_rows(b, x)
    rows, length = x.shape
    args = TopArguments(x=Matrix.of(x), values=values, indices=indices, length=length, count=count)
    b.launch(TopOfRows(x.dtype, op.largest), args, rows, length + count * 100, scratch_bytes=count * HEAP_BYTES)
    return [out.transposed([*range(op.axis), last, *range(op.axis, last)]) for out in (values, indices)]


@lowers(ArgReduce, accepts=_has_keys)
def arg_reduce(b: LaunchBuilder, op: ArgReduce, x: Tensor) -> Tensor:
    if x.strides[op.axis] != 1 and cube_shape(x.shape, op.axis)[2] > 1:
        return launch_over_columns(b, BestOfColumns(x.dtype, op.kind), x, op.axis)
    x, out = as_rows(b, _axis_last(x, op.axis)), b.result()
    rows, length = x.shape
    args = BestArguments(x=Matrix.of(x), out=out, length=length)
    b.launch(BestOfRows(x.dtype, op.kind), args, rows, cycles=length / 2 + 40)
    return out
