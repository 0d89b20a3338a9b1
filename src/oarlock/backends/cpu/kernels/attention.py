"""Attention, a block of queries at a time: its scores and weights never leave the cache."""

from __future__ import annotations

from typing import Any

from oarlock.backends.cpu.codegen.kernel import Kernel, KernelBuilder
from oarlock.backends.cpu.execution.binder import Binder
from oarlock.backends.cpu.kernels.gemm import Batch, launch_gemm
from oarlock.backends.cpu.kernels.packing import pack
from oarlock.backends.cpu.kernels.panels import multiply_panel, panel_layout
from oarlock.backends.cpu.kernels.producers import Producer
from oarlock.backends.cpu.kernels.registry import lowers
from oarlock.backends.cpu.kernels.rows import exponentiate
from oarlock.backends.cpu.kernels.sink import plain_sink
from oarlock.backends.lowering.tensor import Tensor
from oarlock.backends.lowering.views import dense, reshape
from oarlock.immutable import immutable
from oarlock.ir.ops.attention import Attention


@immutable
class AttentionWeights(Kernel):
    """A producer for the `Gemm` that multiplies by the values."""

    masked: bool

    def emit(self, k: KernelBuilder) -> None:
        rows, matrix, weights = k.int_parameter(), k.int_parameter(), k.pointer_parameter()
        image, head = k.unravel(matrix, [k.size("heads")])
        count, stride = k.sizes("count stride")

        def start(name: str) -> Any:
            return k.pointer(name) + image * k.size(f"{name}0") + head * k.size(f"{name}1")

        queries, keys = start("queries") + k.task * k.size("queries2"), start("keys")
        with k.loop(k.size("panels")) as panel:
            multiply_panel(k, panel, queries, k.size("queries2"), keys, weights, stride, rows)
        with k.loop(rows) as row:
            line, scale = weights + row * stride, k.number("scale")
            mask = start("mask") + (k.task + row) * k.size("mask2") if self.masked else None
            for lanes in k.across(count):
                whole = k.vector(lanes.start)
                line[whole] = k.fma(line[whole], scale, mask[lanes]) if mask else line[whole] * scale
            norm = 1 / exponentiate(k, line, count, line)[1]
            with k.loop(0, count, k.lanes) as at:
                line[k.vector(at)] *= norm


@lowers(Attention)
def attention(b: Binder, op: Attention, queries: Tensor, keys: Tensor, values: Tensor, *mask: Tensor) -> Tensor:
    shape: Any = b.instance.outputs[0].shape
    (images, heads, rows, width), (depth, count) = shape, keys.shape[2:]
    layout, arguments = panel_layout(b.target, count), dict[str, Any]()
    operands = {"queries": queries if queries.strides[3] == 1 else dense(b, queries), "keys": pack(b, keys)}
    for x in mask:
        spread = x.broadcast((*x.shape[:3], count))
        operands["mask"] = spread if spread.strides[3] == 1 else dense(b, spread)
    for name, x in operands.items():
        arguments[name] = x
        arguments |= {f"{name}{axis}": x.strides[axis] * (x.shape[axis] != 1) for axis in range(3)}
    closure = b.closure(
        AttentionWeights(bool(mask)),
        heads=heads,
        count=count,
        depth=depth,
        stride=layout.padded,
        scale=op.scale,
        **layout.arguments(b),
        **arguments,
    )
    weights = Producer(closure, "attention", rows, layout.padded, count * (depth / 2 + 12) / b.target.lanes)
    packed = pack(b, values)
    packed = packed.broadcast((images, heads, packed.shape[2]))
    out = b.empty((images, rows, heads * width))  # The heads side by side, as the next layer will want them.
    batch = Batch(images, heads, (0, 0), packed.strides[:2], (rows, 0), width)
    launch_gemm(b, weights, packed, panel_layout(b.target, width), count, plain_sink(out), batch)
    return reshape(b, out, (images, rows, heads, width)).transposed((0, 2, 1, 3))
