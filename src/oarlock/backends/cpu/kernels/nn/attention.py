"""Attention, a block of queries at a time: its scores and weights never leave the cache."""

from oarlock.backends.cpu.codegen.arguments import Arguments, Float, Int, KernelBuilder
from oarlock.backends.cpu.kernels.common.matrix import Strided
from oarlock.backends.cpu.kernels.common.output import plain_output
from oarlock.backends.cpu.kernels.common.row_source import RowRequest, RowSource, RowSubroutine, store_rows
from oarlock.backends.cpu.kernels.gemm.microkernel import Rows
from oarlock.backends.cpu.kernels.gemm.packing import pack
from oarlock.backends.cpu.kernels.gemm.panels import Panels, panel_layout
from oarlock.backends.cpu.kernels.gemm.product import Batch, gemm
from oarlock.backends.cpu.kernels.nn.normalization import exponentiate
from oarlock.backends.cpu.kernels.registry import lowers
from oarlock.backends.cpu.launching.builder import LaunchBuilder
from oarlock.backends.lowering.tensor import Tensor
from oarlock.backends.lowering.views import reshape, with_dense_rows
from oarlock.immutable import immutable
from oarlock.ir.ops.attention import Attention


class AttentionArguments(Arguments):
    """The three operands are indexed by image and head."""

    queries: Strided
    keys: Strided  # In panels.
    masks: tuple[Strided, ...]  # One or none.
    panels: Panels
    heads: Int
    depth: Int
    key_count: Int
    stride: Int  # Between rows of weights.
    scale: Float


@immutable
class AttentionWeights(RowSubroutine[AttentionArguments]):
    """Rows of softmax(queries @ keys * scale + mask), for the product that multiplies them by the values."""

    masked: bool

    def emit_rows(self, k: KernelBuilder, args: AttentionArguments, rows: RowRequest) -> None:
        (image, head), count = k.unravel(rows.matrix, [args.heads]), args.key_count
        queries = Rows(args.queries.at(k, image, head, rows.first), args.queries.strides[2])
        keys, weights = args.keys.at(k, image, head), Rows(rows.destination, args.stride)
        with k.loop(args.panels.count) as panel:
            args.panels.multiply(k, panel, queries, keys, weights, rows.count, args.depth)
        with k.loop(rows.count) as row:
            line = rows.destination + row * args.stride
            mask = args.masks[0].at(k, image, head, rows.first + row) if self.masked else None
            for lanes in k.across(count):
                whole = k.vector(lanes.start)
                line[whole] = k.fma(line[whole], args.scale, mask[lanes]) if mask else line[whole] * args.scale
            norm = 1 / exponentiate(k, line, count, line)[1]
            with k.loop(0, count, k.lanes) as at:
                line[k.vector(at)] *= norm


@lowers(Attention)
def attention(b: LaunchBuilder, op: Attention, queries: Tensor, keys: Tensor, values: Tensor, *mask: Tensor) -> Tensor:
    (images, heads, rows, width), (depth, count) = b.result_shape, keys.shape[2:]
    layout = panel_layout(b.target, count)
    args = AttentionArguments(
        queries=_stretched(with_dense_rows(b, queries)),
        keys=_stretched(pack(b, keys)),
        masks=tuple([_stretched(with_dense_rows(b, x.broadcast((*x.shape[:3], count)))) for x in mask]),
        panels=Panels.of(b, layout),
        heads=heads,
        depth=depth,
        key_count=count,
        stride=layout.padded,
        scale=op.scale,
    )
    closure, cycles = b.closure(AttentionWeights(bool(mask)), args), count * (depth / 2 + 12) / b.target.lanes
    weights = RowSource(closure=closure, name="attention", rows=rows, stride=layout.padded, cycles=cycles)
    packed = pack(b, values)
    packed = packed.broadcast((images, heads, packed.shape[2]))
    out = b.empty((images, rows, heads * width))  # The heads side by side, as the next layer will want them.
    batch = Batch(images, heads, (0, 0), packed.strides[:2], (rows, 0), width)
    store_rows(b, gemm(b, weights, packed, panel_layout(b.target, width), count, plain_output(out), batch), out)
    return reshape(b, out, (images, rows, heads, width)).transposed((0, 2, 1, 3))


def _stretched(x: Tensor) -> Strided:
    """Its axes of size 1 repeat, whatever the others' sizes are."""
    return Strided(start=x, strides=[stride * (size != 1) for size, stride in zip(x.shape, x.strides)])
