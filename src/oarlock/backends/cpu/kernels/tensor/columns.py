"""Kernels that go down the columns of a cube, a vector of columns at a time, and the running totals among them."""

import numpy as np

from oarlock.backends.cpu.codegen.arguments import Arguments, Int, KernelBuilder, Pointer
from oarlock.backends.cpu.codegen.kernel import Kernel, Task
from oarlock.backends.cpu.codegen.values import Lanes, Ptr, Val
from oarlock.backends.cpu.kernels.common.folding import COMBINE
from oarlock.backends.cpu.kernels.registry import lowers
from oarlock.backends.cpu.launching.builder import LaunchBuilder
from oarlock.backends.lowering.axes import cube_shape
from oarlock.backends.lowering.extents import ceil_div
from oarlock.backends.lowering.tensor import Tensor
from oarlock.backends.lowering.views import dense
from oarlock.immutable import immutable
from oarlock.ir.ops.reduction import Scan
from oarlock.ir.types import FLOAT16, TensorType


class ColumnsArguments(Arguments):
    """`x` is a dense cube [outer, length, columns]. An item is a vector of columns in one plane."""

    x: Pointer
    out: Pointer
    length: Int
    columns: Int

    def locate(self, k: KernelBuilder, item: Val, dtype: np.dtype) -> tuple[Val, Ptr, Lanes]:
        """An item's plane, that plane's start, and its columns."""
        outer, vector = k.unravel(item, [(self.columns + (k.lanes - 1)) // k.lanes])
        start = self.x.of(dtype) + outer * self.length * self.columns
        return outer, start, k.vector(vector * k.lanes, self.columns)


def launch_over_columns(b: LaunchBuilder, kernel: Kernel[ColumnsArguments], x: Tensor, axis: int) -> Tensor:
    (outer, length, columns), out = cube_shape(x.shape, axis), b.result()
    args = ColumnsArguments(x=dense(b, x), out=out, length=length, columns=columns)
    b.launch(kernel, args, outer * ceil_div(columns, b.target.lanes), cycles=length * 4 + 20)
    return out


@immutable
class RunningTotals(Kernel[ColumnsArguments]):
    kind: str
    dtype: np.dtype
    is_scalar: bool  # There is one column.

    def __str__(self) -> str:
        return "scan"

    def emit(self, k: KernelBuilder, args: ColumnsArguments, task: Task) -> None:
        columns, size = args.columns, args.length * args.columns
        with k.loop(task.first, task.end) as item:
            outer, x, lanes = args.locate(k, item, self.dtype)
            out, at = args.out.of(self.dtype) + outer * size, 0 if self.is_scalar else lanes
            total = k.variable(x[at])
            out[at] = total.value
            with k.loop(columns, size, columns) as row:
                (out + row)[at] = total.value = COMBINE[self.kind](total.value, (x + row)[at])


def _is_number(op: Scan, x: TensorType) -> bool:
    return x.dtype != FLOAT16 and x.dtype.kind != "b"


@lowers(Scan, accepts=_is_number)
def scan(b: LaunchBuilder, op: Scan, x: Tensor) -> Tensor:
    is_scalar = bool(cube_shape(x.shape, op.axis)[2] == 1)
    return launch_over_columns(b, RunningTotals(op.kind, x.dtype, is_scalar), x, op.axis)
