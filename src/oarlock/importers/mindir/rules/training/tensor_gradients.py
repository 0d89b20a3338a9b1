"""Gradients of the operators that choose among elements or move them."""

import math
from collections.abc import Callable
from functools import partial

from oarlock.autodiff.movement import gather_gradient
from oarlock.autodiff.tape import pull_back, unbroadcast
from oarlock.errors import UnsupportedError
from oarlock.importers.mindir.arguments import Dims, Ints, Option, Values
from oarlock.importers.mindir.registry import mindir_op
from oarlock.importers.mindir.rules.blocks import columns
from oarlock.importers.mindir.rules.linear import summation
from oarlock.importers.mindir.rules.padding import mirror_pad, pad_last_axes
from oarlock.importers.mindir.rules.training.deriving import derive, transposed
from oarlock.importers.mindir.rules.windows import per_axis
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.dims import Dim, product
from oarlock.ir.graph import Value

derive("StridedSliceGrad", "StridedSlice", "dy x.shape -> x")
derive("SliceGrad", "Slice", "dy x -> x")
derive("TraceGrad TraceV2Grad", "Trace", "dy x.shape -> x")
derive("GatherDGradV2", "GatherD", "x dim index dy -> x")
derive("MaskedSelectGrad", "MaskedSelect", "x mask dy -> x")
derive("CdistGrad", "Cdist", "dy x y _ -> x")
derive("ReflectionPad1DGrad ReflectionPad2DGrad ReflectionPad3DGrad", "ReflectionPad2D", "dy x -> x")
derive("ReplicationPad1DGrad ReplicationPad2DGrad ReplicationPad3DGrad", "ReplicationPad2D", "dy x -> x")


@mindir_op("EinsumGrad")
def summation_grad(g: GraphBuilder, operands: Values, dy: Value, equation: str) -> tuple[Value, ...]:
    return tuple(pull_back(g, lambda tape, *values: [summation(tape, values, equation)], operands, [dy]))


@mindir_op("EmbeddingDenseBackward")
def embedding_grad(
    g: GraphBuilder, dy: Value, indices: Value, rows: Dim, padding_idx: int | None, scale_grad_by_freq: bool = False
) -> Value:
    if scale_grad_by_freq:
        raise UnsupportedError("scale_grad_by_freq is not supported")
    if padding_idx is not None:
        dy = g.where(g.unsqueeze(g.elementwise("eq", indices, padding_idx % g.fixed(rows)), -1), 0, dy)
    return gather_gradient(g, dy, indices, 0, rows)


@mindir_op("Col2Im")
def fold(
    g: GraphBuilder, x: Value, size: Dims, kernel_size: Ints, dilation: Ints, padding: Ints, stride: Ints
) -> Value:
    """Adds up the windows that `Im2Col` took apart."""
    shape = *x.shape[:2], *size
    return transposed(g, lambda tape, image: columns(tape, image, kernel_size, dilation, padding, stride), shape, x)


@mindir_op("Col2ImExt")
def fold_flat(
    g: GraphBuilder, x: Value, size: Dims, kernel_size: Ints, dilation: Ints, padding: Ints, stride: Ints
) -> Value:
    taps = math.prod(per_axis(kernel_size, 2))
    windows = g.reshape(x, (product(x.shape[:-2]), x.shape[-2] // taps, taps, x.shape[-1]))
    images = fold(g, windows, size, kernel_size, dilation, padding, stride)
    return g.reshape(images, (*x.shape[:-2], *images.shape[1:]))


@mindir_op("FlattenGrad")
def flatten_grad(g: GraphBuilder, dy: Value, shape: Dims) -> Value:
    return g.reshape(dy, shape)


def _unpadded(g: GraphBuilder, dy: Value, paddings: Dims, pad: Callable[[GraphBuilder, Value, Dims], Value]) -> Value:
    """The opposite amounts crop `dy` to the shape that was padded."""
    shape = pad(g, dy, tuple(-amount for amount in paddings)).shape
    return transposed(g, lambda tape, x: pad(tape, x, paddings), shape, dy)


@mindir_op("MirrorPadGrad")
def mirror_pad_grad(g: GraphBuilder, dy: Value, paddings: Dims, mode: Option = "reflect") -> Value:
    return _unpadded(g, dy, paddings, partial(mirror_pad, mode=mode))


@mindir_op("PadV3Grad", ignores="padding_switched")
def pad_grad(
    g: GraphBuilder, dy: Value, paddings: Dims, mode: Option = "reflect", paddings_contiguous: bool = True
) -> Value:
    return _unpadded(g, dy, paddings, partial(pad_last_axes, mode=mode, paddings_contiguous=paddings_contiguous))


def _register_extreme(name: str, beats: str) -> None:
    @mindir_op(name)
    def extreme_grad(
        g: GraphBuilder, x: Value, y: Value, dy: Value, grad_x: bool = True, grad_y: bool = True
    ) -> tuple[Value, Value]:
        """A tie is shared."""
        share = g.where(g.elementwise("eq", x, y), g.mul(dy, 0.5), g.where(g.elementwise(beats, x, y), dy, 0))
        return unbroadcast(g, share, x.shape), unbroadcast(g, g.sub(dy, share), y.shape)


_register_extreme("MaximumGrad", "gt")
_register_extreme("MinimumGrad", "lt")
