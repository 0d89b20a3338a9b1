"""An element-wise chain over an image, as a row source: how squeeze-and-excite's scale reaches the layer after it."""

from collections.abc import Sequence

import numpy as np

from oarlock.backends.cpu.codegen.arguments import Arguments, Int, KernelBuilder
from oarlock.backends.cpu.codegen.pointwise import evaluate
from oarlock.backends.cpu.kernels.common.matrix import Strided
from oarlock.backends.cpu.kernels.common.output import Output
from oarlock.backends.cpu.kernels.common.prefetch import Stream
from oarlock.backends.cpu.kernels.common.row_source import RowRequest, RowSource, RowSubroutine
from oarlock.backends.cpu.launching.builder import LaunchBuilder
from oarlock.backends.lowering.extents import product
from oarlock.backends.lowering.tensor import Tensor
from oarlock.backends.lowering.views import dense, reshape
from oarlock.immutable import immutable
from oarlock.ir.ops.fused import Chain


class MappedRowsArguments(Arguments):
    operands: tuple[Strided, ...]  # [image, pixel, channel]
    pixels: Int  # In an image.
    channels: Int
    stride: Int  # Between the rows that it writes.


@immutable
class MappedRows(RowSubroutine[MappedRowsArguments]):
    chain: Chain
    operands: tuple[tuple[np.dtype, bool], ...]  # Each one's dtype, and whether it varies along a row.

    def emit_rows(self, k: KernelBuilder, args: MappedRowsArguments, rows: RowRequest) -> None:
        done = k.variable(0)
        with k.while_(lambda: done.value < rows.count):
            image, first = k.unravel(rows.first + done.value, [args.pixels])
            count = k.minimum(rows.count - done.value, args.pixels - first)
            with k.loop(count) as row:
                lines = [args.operands[n].at(k, image, first + row, dtype=x[0]) for n, x in enumerate(self.operands)]
                for lanes in k.across(args.channels):
                    values = [line[lanes if varies else 0] for line, (_, varies) in zip(lines, self.operands)]
                    (rows.destination.of(self.chain.dtype) + (done.value + row) * args.stride)[lanes] = evaluate(
                        k, self.chain, values
                    )
            done.value += count


def mapped_rows(b: LaunchBuilder, chain: Chain, operands: Sequence[Tensor], output: Output) -> RowSource:
    shape = output.tensor.shape
    images, pixels, channels = cube = shape[0], product(shape[1:-1]), shape[-1]
    cubes = [reshape(b, x.broadcast(shape), cube) for x in operands]
    cubes = [x if x.strides[2] in (0, 1) else dense(b, x) for x in cubes]
    args = MappedRowsArguments(
        operands=tuple(map(Strided.of, cubes)), pixels=pixels, channels=channels, stride=output.stride
    )
    return RowSource(
        closure=b.closure(MappedRows(chain, tuple([(x.dtype, bool(x.strides[2])) for x in cubes])), args),
        name="map",
        rows=images * pixels,
        stride=output.stride,
        dtype=chain.dtype,
        cycles=channels * (len(chain.steps) + 2) / b.target.lanes,
        stream=Stream.of(cubes[0]),
    )
