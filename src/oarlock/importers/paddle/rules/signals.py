"""Fourier transforms, framing and complex numbers."""

import math
from typing import Literal

from oarlock.autodiff import pull_back
from oarlock.errors import ShapeError
from oarlock.importers import signals
from oarlock.importers.paddle.registry import paddle_op
from oarlock.importers.paddle.rules.training.deriving import derive
from oarlock.importers.signals import Norm
from oarlock.ir import complex_numbers, dims
from oarlock.ir.builder import GraphBuilder, normal_axis
from oarlock.ir.graph import Value
from oarlock.ir.ops.complex import complex_dtype

# Complex numbers


@paddle_op("complex")
def from_parts(g: GraphBuilder, x: Value, y: Value) -> Value:
    return signals.from_parts(g, x, y)


@paddle_op("real", which=0)
@paddle_op("imag", which=1)
def part(g: GraphBuilder, x: Value, *, which: int) -> Value:
    return complex_numbers.split(g, x)[which]


@paddle_op("conj")
def conjugate(g: GraphBuilder, x: Value) -> Value:
    return signals.conjugate(g, x)


@paddle_op("angle")
def angle(g: GraphBuilder, x: Value) -> Value:
    if x.dtype.kind == "c":
        return complex_numbers.angle(g, x)
    return g.mul(g.cast(g.elementwise("lt", x, 0), x.dtype), math.pi)


@paddle_op("as_real")
def as_real(g: GraphBuilder, x: Value) -> Value:
    return signals.as_pairs(g, x)


@paddle_op("as_complex")
def as_complex(g: GraphBuilder, x: Value) -> Value:
    if not x.rank or dims.differ(x.shape[-1], 2):
        raise ShapeError(f"the last axis of {x.type} must hold a real and an imaginary part")
    pairs = g.reshape(x, (*x.shape[:-1], 2))  # Checks a free size.
    return complex_numbers.join(g, *(g.squeeze(half, [-1]) for half in g.split(pairs, -1, [1, 1])))


# Frames


@paddle_op("frame")
def frame(g: GraphBuilder, x: Value, *, frame_length: int, hop_length: int, axis: Literal[0, -1] = -1) -> Value:
    """Gives [..., length, frames], or along the first axis [frames, length, ...]."""
    framed = signals.frames(g, g.move_axis(x, axis, -1), frame_length, hop_length)
    return g.move_axis(framed, -1, -2) if axis else g.transpose(framed, (-2, -1, *range(x.rank - 1)))


@paddle_op("overlap_add")
def overlap_add(g: GraphBuilder, x: Value, *, hop_length: int, axis: Literal[0, -1] = -1) -> Value:
    framed = g.move_axis(x, -1, -2) if axis else g.transpose(x, (*range(2, x.rank), 0, 1))
    return g.move_axis(signals.overlap_add(g, framed, hop_length), -1, axis)


# Transforms


@paddle_op("fft_c2c")
def fft(g: GraphBuilder, x: Value, *, axes: list[int], normalization: Norm, forward: bool) -> Value:
    return signals.fft(g, x, axes, normalization, inverse=not forward)


@paddle_op("fft_r2c")
def real_fft(
    g: GraphBuilder, x: Value, *, axes: list[int], normalization: Norm, forward: bool, onesided: bool
) -> Value:
    return (signals.half_fft if onesided else signals.fft)(g, x, axes, normalization, inverse=not forward)


@paddle_op("fft_c2r")
def fft_to_real(
    g: GraphBuilder, x: Value, *, axes: list[int], normalization: Norm, forward: bool, last_dim_size: int = 0
) -> Value:
    return signals.from_half(g, x, axes, last_dim_size or None, normalization, inverse=not forward)


@paddle_op("stft")
def short_time_fft(
    g: GraphBuilder, x: Value, window: Value, *, n_fft: int, hop_length: int, normalized: bool, onesided: bool
) -> Value:
    return signals.short_time_fft(g, signals.frames(g, x, n_fft, hop_length), window, normalized, onesided)


# Gradients. Those of `conj`, `as_real` and `as_complex` are these same ops.

derive("frame overlap_add fft_r2c angle", "x out_grad -> x")
derive("complex", "x y out_grad -> x y")
derive("stft", "x window out_grad -> x")
derive("fft_c2c", "out_grad x=out_grad -> x")


@paddle_op("real_grad", "-> X@GRAD", which=0)
@paddle_op("imag_grad", "-> X@GRAD", which=1)
def part_grad(g: GraphBuilder, out_grad: Value, *, which: int) -> Value:
    zeros = g.full(out_grad.shape, 0, out_grad.dtype)
    return complex_numbers.join(g, *((zeros, out_grad) if which else (out_grad, zeros)))


@paddle_op("fft_c2r_grad", "_=last_dim_size -> X@GRAD")
def fft_to_real_grad(g: GraphBuilder, out_grad: Value, *, axes: list[int], normalization: Norm, forward: bool) -> Value:
    """It is not given the operand. The transform is linear, so any of that shape will do."""
    last = normal_axis(axes[-1], out_grad.rank)
    length = out_grad.shape[last]
    zeros = g.full(out_grad.type.with_dim(last, length // 2 + 1).shape, 0, complex_dtype(out_grad.dtype))

    def transform(tape: GraphBuilder, z: Value) -> list[Value]:
        return [signals.from_half(tape, z, axes, length, normalization, inverse=not forward)]

    return pull_back(g, transform, [zeros], [out_grad])[0]
