"""Attention, a block of queries at a time: its scores and weights never leave the cache."""

from oarlock.backends.cpu.codegen.arguments import Arguments, Float, Int, KernelBuilder
from oarlock.backends.cpu.codegen.kernel import Kernel, Task
from oarlock.backends.cpu.codegen.values import Ptr, Val
from oarlock.backends.cpu.kernels.common.matrix import Strided
from oarlock.backends.cpu.kernels.common.output import plain_output
from oarlock.backends.cpu.kernels.common.row_source import (
    RowRequest,
    RowSource,
    RowSubroutine,
    scratch_floats,
    store_rows,
)
from oarlock.backends.cpu.kernels.gemm.gemv import FEW_ROWS, as_right_operand, line_stride, row_times_matrix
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
    clears_nan: bool

    def emit_rows(self, k: KernelBuilder, args: AttentionArguments, rows: RowRequest) -> None:
        (image, head), count = k.unravel(rows.matrix, [args.heads]), args.key_count
        queries = Rows(args.queries.at(k, image, head, rows.first), args.queries.strides[2])
        keys, weights = args.keys.at(k, image, head), Rows(rows.destination, args.stride)
        with k.loop(args.panels.count) as panel:
            args.panels.multiply(k, panel, queries, keys, weights, rows.count, args.depth)
        with k.loop(rows.count) as row:
            line = rows.destination + row * args.stride
            mask = args.masks[0].at(k, image, head, rows.first + row) if self.masked else None
            norm = _weigh(k, line, count, args.scale, mask, self.clears_nan)
            with k.loop(0, count, k.lanes) as at:
                line[k.vector(at)] *= norm


class DecodingArguments(Arguments):
    """Each tensor is indexed by image, head and row."""

    queries: Strided
    keys: Strided
    values: Strided
    masks: tuple[Strided, ...]  # One or none.
    out: Strided
    key_stride: Int  # Between the dense lines, like the next.
    value_stride: Int
    heads: Int
    rows: Int
    depth: Int
    key_count: Int
    width: Int
    scale: Float


@immutable
class DecodingAttention(Kernel[DecodingArguments]):
    """For the few queries of a decoder's turn. An item is one query, which reads keys and values where they lie."""

    masked: bool
    clears_nan: bool
    keys_by_columns: bool
    values_by_columns: bool

    def __str__(self) -> str:
        return "attention"

    def emit(self, k: KernelBuilder, args: DecodingArguments, task: Task) -> None:
        count, sums, weights = args.key_count, k.scratch, k.scratch + (args.width + 47 & -16)
        with k.loop(task.first, task.end) as item:
            image, head, _ = place = k.unravel(item, [args.heads, args.rows])
            keys = Rows(args.keys.at(k, image, head), args.key_stride)
            row_times_matrix(k, args.queries.at(k, *place), keys, self.keys_by_columns, args.depth, count, weights)
            mask = args.masks[0].at(k, *place) if self.masked else None
            norm = _weigh(k, weights, count, args.scale, mask, self.clears_nan)
            values = Rows(args.values.at(k, image, head), args.value_stride)
            row_times_matrix(k, weights, values, self.values_by_columns, count, args.width, sums)
            for lanes in k.across(args.width):
                args.out.at(k, *place)[lanes] = k.select(count > 0, sums[k.vector(lanes.start)] * norm, 0)


def _weigh(k: KernelBuilder, line: Ptr, count: Val, scale: Val, mask: Ptr | None, clears_nan: bool) -> Val:
    """Turns a query's scores into weights, and gives the factor that makes them sum to 1."""
    for lanes in k.across(count):
        whole = k.vector(lanes.start)
        line[whole] = k.fma(line[whole], scale, mask[lanes]) if mask else line[whole] * scale
    _, total = exponentiate(k, line, count, line)
    if not clears_nan:
        return 1 / total
    with k.when(is_nan := total.differs(total)), k.loop(0, count, k.lanes) as at:
        line[k.vector(at)] = k.zeros()
    return k.select(is_nan, 1, 1 / total)


@lowers(Attention)
def attention(b: LaunchBuilder, op: Attention, queries: Tensor, keys: Tensor, values: Tensor, *mask: Tensor) -> Tensor:
    images, heads, rows, width = b.result_shape
    out = b.empty((images, rows, heads * width))  # The heads side by side, as the next layer will want them.
    by_head = reshape(b, out, (images, rows, heads, width)).transposed((0, 2, 1, 3))
    queries, masks = with_dense_rows(b, queries), [x.broadcast((*x.shape[:3], keys.shape[3])) for x in mask]
    masks = [with_dense_rows(b, x) for x in masks]
    if rows <= FEW_ROWS:
        _launch_decoding(b, op, queries, keys, values, masks, by_head)
    else:
        _launch_in_blocks(b, op, queries, keys, values, masks, out)
    return by_head


def _launch_decoding(
    b: LaunchBuilder, op: Attention, queries: Tensor, keys: Tensor, values: Tensor, masks: list[Tensor], out: Tensor
) -> None:
    (images, heads, rows, width), (depth, count) = out.shape, keys.shape[2:]
    (keys, keys_by_columns), (values, values_by_columns) = as_right_operand(b, keys), as_right_operand(b, values)
    args = DecodingArguments(
        queries=_stretched(queries),
        keys=_stretched(keys),
        values=_stretched(values),
        masks=tuple(map(_stretched, masks)),
        out=Strided.of(out),
        key_stride=line_stride(keys, keys_by_columns),
        value_stride=line_stride(values, values_by_columns),
        heads=heads,
        rows=rows,
        depth=depth,
        key_count=count,
        width=width,
        scale=op.scale,
    )
    kernel = DecodingAttention(bool(masks), op.clears_nan, keys_by_columns, values_by_columns)
    cycles, scratch = count * (depth + width) / 2, scratch_floats(width) + scratch_floats(count)
    b.launch(kernel, args, images * heads * rows, cycles, scratch_bytes=4 * scratch)


def _launch_in_blocks(
    b: LaunchBuilder, op: Attention, queries: Tensor, keys: Tensor, values: Tensor, masks: list[Tensor], out: Tensor
) -> None:
    (images, heads, rows, width), (depth, count) = b.result_shape, keys.shape[2:]
    layout = panel_layout(b.target, count)
    args = AttentionArguments(
        queries=_stretched(queries),
        keys=_stretched(pack(b, keys)),
        masks=tuple(map(_stretched, masks)),
        panels=Panels.of(b, layout),
        heads=heads,
        depth=depth,
        key_count=count,
        stride=layout.padded,
        scale=op.scale,
    )
    closure = b.closure(AttentionWeights(bool(masks), op.clears_nan), args)
    cycles = count * (depth / 2 + 12) / b.target.lanes
    weights = RowSource(closure=closure, name="attention", rows=rows, stride=layout.padded, cycles=cycles)
    packed = pack(b, values)
    packed = packed.broadcast((images, heads, packed.shape[2]))
    batch = Batch(images, heads, (0, 0), packed.strides[:2], (rows, 0), width)
    store_rows(b, gemm(b, weights, packed, panel_layout(b.target, width), count, plain_output(out), batch), out)


def _stretched(x: Tensor) -> Strided:
    """Its axes of size 1 repeat, whatever the others' sizes are."""
    return Strided(start=x, strides=[stride * (size != 1) for size, stride in zip(x.shape, x.strides)])
