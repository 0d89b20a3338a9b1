"""Frames and Fourier transforms, as the rules of both importers need them. Tensors may be real or complex."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal, TypeAlias

from oarlock.errors import ShapeError
from oarlock.ir import dims
from oarlock.ir.builder import GraphBuilder, normal_axis
from oarlock.ir.complex_numbers import join, split
from oarlock.ir.dims import Dim
from oarlock.ir.graph import Value
from oarlock.ir.ops.fourier import Fft, InverseRealFft, RealFft
from oarlock.ir.ops.indexing import ScatterND
from oarlock.ir.types import FLOAT32, FLOAT64, broadcast_shapes

Norm: TypeAlias = Literal["backward", "forward", "ortho"]  # The direction that is divided by the length, as in NumPy.


# Complex numbers


def as_signal(g: GraphBuilder, x: Value) -> Value:
    """`x` in a dtype that has a complex counterpart, or is one."""
    return x if x.dtype.kind == "c" or x.dtype == FLOAT64 else g.cast(x, FLOAT32)


def from_parts(g: GraphBuilder, real: Value, imag: Value) -> Value:
    shape = broadcast_shapes(real.shape, imag.shape)
    return join(g, g.broadcast(real, shape), g.broadcast(imag, shape))


def conjugate(g: GraphBuilder, x: Value) -> Value:
    if x.dtype.kind != "c":
        return x
    real, imag = split(g, x)
    return join(g, real, g.elementwise("neg", imag))


def as_pairs(g: GraphBuilder, z: Value) -> Value:
    """The real and imaginary parts, along a new last axis."""
    return g.stack(split(g, z), -1)


def times(g: GraphBuilder, x: Value, factors: Value) -> Value:
    """The product has the dtype of `x`, unless only the factors are complex."""
    dtype = factors.dtype if factors.dtype.kind == "c" != x.dtype.kind else x.dtype
    with g.complex_arithmetic():
        return g.mul(g.cast(x, dtype), g.cast(factors, dtype))


# Frames. A frame is a few blocks, each a hop long, so whole blocks are picked and added, not single samples.


def resized(g: GraphBuilder, x: Value, axis: int, length: Dim) -> Value:
    """`x` cut short along an axis, or followed by zeros."""
    axis = normal_axis(axis, x.rank)
    kept = dims.minimum(x.shape[axis], length)
    longer = g.pad(g.narrow(x, axis, 0, kept), [(0, length - kept if n == axis else 0) for n in range(x.rank)])
    return g.reshape(longer, x.type.with_dim(axis, length).shape)


def frames(g: GraphBuilder, x: Value, length: int, hop: int) -> Value:
    """[..., samples] as [..., frames, length]. Samples after the last whole frame are dropped."""
    *batch, samples = x.shape
    if length < 1 or hop < 1:
        raise ShapeError(f"a frame's length and hop must be positive, but are {length} and {hop}")
    if dims.is_negative(samples - length):
        raise ShapeError(f"a signal of {samples} samples is shorter than a frame of {length}")
    count, span = dims.maximum(samples - length, 0) // hop + 1, dims.ceil_div(length, hop)
    used = g.narrow(x, -1, 0, (count - 1) * hop + length)  # This refuses a free size that turns out too short.
    padded = g.pad(used, [*[(0, 0)] * len(batch), (0, span * hop - length)])
    blocks = g.reshape(padded, (*batch, count + span - 1, hop))
    picked = g.gather(blocks, _block_numbers(g, count, span), -2)
    return g.narrow(g.reshape(picked, (*batch, count, span * hop)), -1, 0, length)


def overlap_add(g: GraphBuilder, x: Value, hop: int) -> Value:
    """[..., frames, length] as [..., samples], summed where frames overlap."""
    *batch, count, length = x.shape
    if hop < 1:
        raise ShapeError(f"a frame's hop must be positive, but is {hop}")
    span = dims.ceil_div(length, hop)
    blocks = g.move_axis(g.reshape(resized(g, x, -1, span * hop), (*batch, count * span, hop)), -2, 0)
    places = g.reshape(_block_numbers(g, count, span), (count * span, 1))
    sums = g.apply(ScatterND("add"), g.full((count + span - 1, *batch, hop), 0, x.dtype), places, blocks)
    signal = g.reshape(g.move_axis(sums, 0, -2), (*batch, (count + span - 1) * hop))
    return g.narrow(signal, -1, 0, (count - 1) * hop + length)


def _block_numbers(g: GraphBuilder, count: Dim, span: Dim) -> Value:
    return g.add(g.unsqueeze(g.iota(count), 1), g.iota(span))


# Transforms. With `inverse`, the exponent is positive.


def fft(g: GraphBuilder, x: Value, axes: Sequence[int], norm: Norm, inverse: bool = False) -> Value:
    """The whole spectrum."""
    x, axes = as_signal(g, x), _normal_axes(x, axes)
    if x.dtype.kind != "c":
        return _mirrored(g, half_fft(g, x, axes, norm, inverse), axes, x.shape[axes[-1]])
    parts = g.apply_all(Fft(axes, inverse), *split(g, x))
    return join(g, *(_scaled(g, part, x, axes, norm, inverse) for part in parts))


def half_fft(g: GraphBuilder, x: Value, axes: Sequence[int], norm: Norm, inverse: bool = False) -> Value:
    """The spectrum of a real signal, without the negative frequencies along the last of `axes`."""
    x, axes = as_signal(g, x), _normal_axes(x, axes)
    real, imag = (_scaled(g, part, x, axes, norm, inverse) for part in g.apply_all(RealFft(axes), x))
    return join(g, real, g.sub(0, imag) if inverse else imag)  # Negating a 0 would turn an angle of pi to -pi.


def from_half(
    g: GraphBuilder, z: Value, axes: Sequence[int], length: Dim | None, norm: Norm, inverse: bool = True
) -> Value:
    """The real transform of which `z` is half. Without a `length` along the last of `axes`, that is even."""
    z, axes = as_signal(g, z), _normal_axes(z, axes)
    length = 2 * (z.shape[axes[-1]] - 1) if length is None else length
    z = resized(g, z if inverse else conjugate(g, z), axes[-1], length // 2 + 1)
    x = g.apply(InverseRealFft(axes, length), *split(g, z))
    return _scaled(g, x, x, axes, norm, inverse)


def short_time_fft(g: GraphBuilder, framed: Value, window: Value, normalized: bool, onesided: bool) -> Value:
    """[..., frames, length] as [..., frequencies, frames]."""
    transform = half_fft if onesided else fft
    return g.move_axis(transform(g, times(g, framed, window), [-1], "ortho" if normalized else "backward"), -1, -2)


def _normal_axes(x: Value, axes: Sequence[int]) -> tuple[int, ...]:
    if not axes:
        raise ShapeError("a Fourier transform needs an axis")
    return tuple(normal_axis(axis, x.rank) for axis in axes)


def _scaled(g: GraphBuilder, y: Value, signal: Value, axes: Sequence[int], norm: Norm, inverse: bool) -> Value:
    """The result of one of the IR's transforms, which are all "ortho", as `norm` wants it."""
    if norm == "ortho":
        return y
    root = g.elementwise("sqrt", g.value(dims.product(signal.shape[axis] for axis in axes), y.dtype))
    return g.div(y, root) if inverse == (norm == "backward") else g.mul(y, root)


def _mirrored(g: GraphBuilder, half: Value, axes: Sequence[int], length: Dim) -> Value:
    """A real signal's spectrum at -k is the conjugate of that at k."""
    *others, last = axes
    known = half.shape[last]
    rest = g.flip(g.narrow(half, last, 1, length - known), [last])
    for axis in others:
        size = half.shape[axis]
        rest = g.gather(rest, g.elementwise("mod", g.sub(size, g.iota(size)), size), axis)
    return g.reshape(g.concat([half, conjugate(g, rest)], last), half.type.with_dim(last, length).shape)


def cosine_transform(g: GraphBuilder, x: Value, axis: int, inverse: bool) -> Value:
    """The orthonormal DCT-II, from a Fourier transform of twice the length."""
    if x.dtype.kind == "c":
        return join(g, *(cosine_transform(g, part, axis, inverse) for part in split(g, x)))
    rows = g.move_axis(as_signal(g, x), axis, -1)
    length, dtype = rows.shape[-1], rows.dtype
    frequencies = g.iota(length, dtype)
    turns = g.mul(g.div(frequencies, length), math.pi / 2)
    weights = g.where(g.elementwise("eq", frequencies, 0), math.sqrt(2), g.constant(1 if inverse else 2, dtype))
    cos, sin = (g.mul(g.elementwise(function, turns), weights) for function in ("cos", "sin"))
    if inverse:
        doubled = from_half(g, join(g, g.mul(rows, cos), g.mul(rows, sin)), [-1], 2 * length, "ortho")
        return g.move_axis(g.narrow(doubled, -1, 0, length), -1, axis)
    real, imag = split(g, g.narrow(half_fft(g, resized(g, rows, -1, 2 * length), [-1], "ortho"), -1, 0, length))
    return g.move_axis(g.add(g.mul(real, cos), g.mul(imag, sin)), -1, axis)
