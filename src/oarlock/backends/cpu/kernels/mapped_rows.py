"""An element-wise chain over an image, as a producer: how squeeze-and-excite's scale reaches the layer after it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.backends.cpu.codegen.kernel import Kernel, KernelBuilder
from oarlock.backends.cpu.codegen.pointwise import evaluate
from oarlock.backends.cpu.execution.binder import Binder
from oarlock.backends.cpu.kernels.lookahead import Stream
from oarlock.backends.cpu.kernels.producers import Producer
from oarlock.backends.cpu.kernels.sink import Sink
from oarlock.backends.lowering.tensor import Tensor
from oarlock.backends.lowering.views import dense, reshape
from oarlock.immutable import immutable
from oarlock.ir.ops.fused import Chain


@immutable
class MappedRows(Kernel):
    chain: Chain
    operands: tuple[tuple[np.dtype, bool], ...]  # Each one's dtype, and whether it varies along a row.

    def emit(self, k: KernelBuilder) -> None:
        count, _, out = k.int_parameter(), k.int_parameter(), k.pointer_parameter()
        pixels, done = k.size("pixels"), k.variable(0)
        with k.while_(lambda: done.value < count):
            image, first = k.unravel(k.task + done.value, [pixels])
            rows = k.minimum(count - done.value, pixels - first)
            with k.loop(rows) as row:
                lines = [
                    k.pointer(f"x{n}", dtype) + image * k.size(f"image{n}") + (first + row) * k.size(f"row{n}")
                    for n, (dtype, _) in enumerate(self.operands)
                ]
                for lanes in k.across(k.size("channels")):
                    values = [line[lanes if varies else 0] for line, (_, varies) in zip(lines, self.operands)]
                    (out + (done.value + row) * k.size("stride"))[lanes] = evaluate(k, self.chain, values)
            done.value += rows


def mapped_rows(b: Binder, chain: Chain, operands: Sequence[Tensor], sink: Sink) -> Producer:
    shape, stride = sink.tensor.shape, sink.arguments["out_stride"]
    images, pixels, channels = cube = shape[0], math.prod(shape[1:-1]), shape[-1]
    arguments: dict[str, Any] = {}
    kinds = []
    for n, operand in enumerate(operands):
        x = reshape(b, operand.broadcast(shape), cube)
        x = x if x.strides[2] in (0, 1) else dense(b, x)
        arguments[f"x{n}"], arguments[f"image{n}"], arguments[f"row{n}"] = x, *x.strides[:2]
        kinds.append((x.dtype, bool(x.strides[2])))
    closure = b.closure(MappedRows(chain, tuple(kinds)), pixels=pixels, channels=channels, stride=stride, **arguments)
    cycles = channels * (len(chain.steps) + 2) / b.target.lanes
    return Producer(closure, "map", images * pixels, stride, cycles, stream=Stream.of(arguments["x0"]))
