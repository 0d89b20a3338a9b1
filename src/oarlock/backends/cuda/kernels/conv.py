"""Convolution and its filter gradient, as products whose tiles are gathered from the image; and depthwise.

A transposed convolution has become an ordinary one by the time that it gets here.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from oarlock.backends.cuda.codegen.code import Code, Index
from oarlock.backends.cuda.codegen.pointwise import filled
from oarlock.backends.cuda.execution.binder import Binder
from oarlock.backends.cuda.kernels.gemm import LEAST_SIDE, Gemm, add_parts, parts_for, precision_of
from oarlock.backends.cuda.kernels.matmul import multiply
from oarlock.backends.cuda.kernels.registry import lowers
from oarlock.backends.cuda.kernels.sink import Sink, result_sink, tile_over
from oarlock.backends.lowering.tensor import Ints, Tensor
from oarlock.backends.lowering.views import dense, reshape
from oarlock.ir.ops.linear import Conv, ConvFilterGrad

_GRADIENT_TILE = 64, 32  # Pixels and channels.


class _Patches:
    """The image as a matrix: for each output pixel, what every tap of the window meets."""

    def __init__(self, k: Code, op: Any, x: Tensor, window: Sequence[int], size: Ints) -> None:
        self._k, self._op, self._x, self._window, self._size = k, op, x, window, size

    def go_to(self, pixel: Index) -> None:
        """Its divisions are slow, so it is a step of its own, which can stay outside a loop."""
        k = self._k
        image, *position = k.unravel("position", pixel, [k.integer("size", size) for size in self._size])
        self._image = Index(image, pixel.mask)
        for axis, (at, stride, (before, _)) in enumerate(zip(position, self._op.strides, self._op.pads)):
            k.let(f"corner{axis}", f"{at} * {stride} - {k.integer('before', before)}")

    def load(self, tap: Index, channel: Index, widen: bool = False) -> str:
        k, places = self._k, []
        geometry = zip(k.unravel("tap", tap, self._window[1:]), self._op.dilations, self._x.shape[1:])
        for axis, (offset, dilation, length) in enumerate(geometry):
            at = k.let(f"at{axis}", f"corner{axis} + {offset} * {dilation}")
            places.append(Index(at, f"({at} >= 0) & ({at} < {k.integer('length', length)})"))
        return k.load("x", self._x, self._image, *places, channel, widen=widen)


def _in_group(g: Gemm, name: str, index: Index, groups: int, each: int) -> Index:
    """A channel of this program's group, counted among all channels."""
    return Index(g.k.let(name, f"matrix * {each} + {index}"), index.mask) if groups > 1 else index


@lowers(Conv, takes_epilogue=True)
def conv(b: Binder, op: Conv, x: Tensor, w: Tensor) -> Tensor:
    sink, (*window, channels, filters) = result_sink(b), w.shape
    if channels == 1 and filters == op.groups:
        _depthwise(b, op, x, w, sink)
    elif {*window, *op.strides, op.groups} == {1} and not any(map(any, op.pads)):  # A patch is a pixel.
        multiply(b, x, reshape(b, w, (channels, filters)), sink)
    else:
        _implicit_gemm(b, op, x, w, sink)
    return sink.tensor


def _implicit_gemm(b: Binder, op: Conv, x: Tensor, w: Tensor, sink: Sink) -> None:
    """With enough channels, a step stays within one tap, and loads whole vectors. With few, it takes several taps."""
    (*window, channels, filters), shape = w.shape, sink.tensor.shape
    taps, per_group, is_deep = math.prod(window), filters // op.groups, channels >= LEAST_SIDE
    x = dense(b, x) if is_deep and x.strides[-1] != 1 else x
    w, scale = b.weights.halved(w) if b.is_half else (w, 1.0)
    depth, stretches = (channels, taps) if is_deep else (taps * channels, 1)
    g = Gemm(b, "conv", precision_of(b, x, w), op.groups, math.prod(shape[:-1]), per_group, depth, stretches)
    k, column = g.k, _in_group(g, "filter", g.column, op.groups, per_group)
    patches = _Patches(k, op, x, window, shape[1:-1])
    patches.go_to(g.row)
    with g.steps() as step:
        if is_deep:
            tap, block = k.unravel("place", Index(step), [k.integer("blocks", g.steps_per_stretch)])
            across, down = g.depth(block, depth)
            channel, place = across.value, [Index(tap, axes=len(window)), down]
        else:
            across, down = g.depth(step, depth)
            (tap, channel), place = k.unravel("place", across, [max(channels, 1)]), [down.over(len(window) + 1)]
        left = patches.load(Index(tap), _in_group(g, "channel", Index(channel, across.mask), op.groups, channels))
        g.add(left, k.load("w", w, *place, column, widen=False))
    g.finish(sink, g.row, column, scale)


def _depthwise(b: Binder, op: Conv, x: Tensor, w: Tensor, sink: Sink) -> None:
    k, window, shape = b.code("depthwise"), w.shape[:-2], sink.tensor.shape
    pixel, channel, tile = tile_over(k, shape, 64)
    patches = _Patches(k, op, x, window, shape[1:-1])
    patches.go_to(pixel)
    k.let("total", filled(tile, 0))
    with k.loop("tap", math.prod(window)) as tap:
        met = patches.load(Index(tap), channel, widen=True)
        k(f"total += {met} * {k.load('w', w, Index(tap, axes=len(window) + 1), channel)}")
    sink.write(k, "total", pixel, channel)
    b.launch(k)


@lowers(ConvFilterGrad, takes_epilogue=True)
def filter_gradient(b: Binder, op: ConvFilterGrad, x: Tensor, dy: Tensor) -> Tensor:
    """The patches, transposed, times the gradient: the depth runs over every pixel of the batch."""
    sink, dy = result_sink(b), dense(b, dy)
    *window, channels, filters = sink.tensor.shape
    per_group, pixels = filters // op.groups, math.prod(dy.shape[:-1])
    if channels == per_group == 1:
        _depthwise_gradient(b, op, x, dy, sink)
        return sink.tensor
    rows = math.prod(window) * channels
    g = Gemm(b, "filter_gradient", precision_of(b, x, dy), op.groups, rows, per_group, pixels)
    k, column = g.k, _in_group(g, "filter", g.column, op.groups, per_group)
    patches = _Patches(k, op, x, window, dy.shape[1:-1])
    tap, place = k.unravel("place", g.row, [k.size("channels", channels)])
    channel = _in_group(g, "channel", Index(place, g.row.mask), op.groups, channels)
    with g.steps() as step:
        across, down = g.depth(step, pixels)
        patches.go_to(across)
        g.add(patches.load(Index(tap), channel), k.load("dy", dy, down.over(len(window) + 1), column, widen=False))
    g.finish(sink, g.row, column)
    return sink.tensor


def _depthwise_gradient(b: Binder, op: ConvFilterGrad, x: Tensor, dy: Tensor, sink: Sink) -> None:
    """Each program sums part of the pixels, for one tap and a tile of channels."""
    k, channels, taps = b.code("depthwise_gradient"), dy.shape[-1], math.prod(op.window)
    (height, width), pixels = _GRADIENT_TILE, math.prod(dy.shape[:-1])
    steps, column_tiles = -(-pixels // height), -(-channels // width)
    parts = b.empty((parts_for(b, taps * column_tiles, steps), *sink.tensor.shape))
    k.grid(part=parts.shape[0], tap=taps, column_tile=column_tiles)
    channel = k.columns("channel", "column_tile", width, k.size("channels", channels))
    patches, share = _Patches(k, op, x, op.window, dy.shape[1:-1]), k.integer("share", -(-steps // parts.shape[0]))
    k.let("total", filled(_GRADIENT_TILE, 0))
    with k.loop("step", f"part * {share}", f"(part + 1) * {share}") as step:
        pixel = k.rows("pixel", step, height, k.integer("pixels", pixels))
        patches.go_to(pixel)
        met = patches.load(Index("tap"), channel, widen=True)
        k(f"total += {met} * {k.load('dy', dy, pixel.over(len(dy.shape) - 1), channel)}")
    place = Index("part"), Index("tap", axes=len(op.window) + 1), channel
    k.store("parts", parts, "tl.reduce(total, 0, add)[None, :]", *place)
    b.launch(k)
    add_parts(b, parts, sink)
