"""Fourier transforms, windows and mel filters. A signal's last axis holds a real part, and perhaps an imaginary one."""

import math

import numpy as np

from oarlock.errors import ShapeError
from oarlock.importers import signals
from oarlock.importers.onnx.registry import onnx_op
from oarlock.ir.builder import GraphBuilder, normal_axis
from oarlock.ir.dims import Dim
from oarlock.ir.graph import Value
from oarlock.ir.types import FLOAT32, FLOAT64
from oarlock.limits import LONGEST_REACH


def _as_signal(g: GraphBuilder, x: Value) -> Value:
    if x.rank < 2 or (count := g.fixed(x.shape[-1])) not in (1, 2):
        raise ShapeError(f"the last axis of the signal {x.type} must hold one part or two")
    parts = [signals.as_signal(g, g.squeeze(part, [-1])) for part in g.split(x, -1, [1] * count)]
    return signals.from_parts(g, *parts) if count == 2 else parts[0]


def _spectrum(g: GraphBuilder, z: Value, axis: int, onesided: bool) -> Value:
    """A real signal goes in float64. In float32 a faint bin can cancel to exactly 0, which it does not in ONNX Runtime.

    ONNX has no atan2, so models take a phase as atan(imaginary / real), and that bin would make it NaN.
    """
    z = z if z.dtype.kind == "c" else g.cast(z, FLOAT64)
    if onesided and z.dtype.kind != "c":
        return signals.as_pairs(g, signals.half_fft(g, z, [axis], "backward"))
    whole = signals.as_pairs(g, signals.fft(g, z, [axis], "backward"))
    return g.narrow(whole, axis, 0, z.shape[axis] // 2 + 1) if onesided else whole


@onnx_op("DFT", axis=1)
@onnx_op("DFT", since=20)
def dft(
    g: GraphBuilder, x: Value, dft_length: Dim | None, axis: int = -2, *, inverse: bool = False, onesided: bool = False
) -> Value:
    z, axis = _as_signal(g, x), normal_axis(normal_axis(axis, x.rank), x.rank - 1)
    if inverse and onesided:
        half = z if z.dtype.kind == "c" else signals.from_parts(g, z, g.constant(0, z.dtype))
        return g.cast(g.unsqueeze(signals.from_half(g, half, [axis], dft_length, "backward"), -1), x.dtype)
    z = z if dft_length is None else signals.resized(g, z, axis, dft_length)
    if inverse:
        return g.cast(signals.as_pairs(g, signals.fft(g, z, [axis], "backward", inverse=True)), x.dtype)
    return g.cast(_spectrum(g, z, axis, onesided), x.dtype)


@onnx_op("STFT")
def stft(
    g: GraphBuilder, x: Value, frame_step: int, window: Value | None, frame_length: int | None, *, onesided: bool = True
) -> Value:
    z = _as_signal(g, g.unsqueeze(x, -1) if x.rank == 2 else x)  # PyTorch leaves the last axis out.
    length = g.fixed(window.size if window else z.shape[-1]) if frame_length is None else frame_length
    framed = signals.frames(g, z, length, frame_step)
    if window:
        framed = signals.times(g, framed, g.reshape(signals.as_signal(g, window), [length]))
    return g.cast(_spectrum(g, framed, framed.rank - 1, onesided), x.dtype)


@onnx_op("HannWindow", alpha=0.5, beta=0.5)
@onnx_op("HammingWindow", alpha=25 / 46, beta=21 / 46)
@onnx_op("HammingWindow", since=29, alpha=0.54, beta=0.46)
@onnx_op("BlackmanWindow", alpha=0.42, beta=0.5, gamma=0.08)
def cosine_window(
    g: GraphBuilder,
    size: Dim,
    *,
    alpha: float,
    beta: float,
    gamma: float = 0.0,
    periodic: bool = True,
    output_datatype: np.dtype = FLOAT32,
) -> Value:
    angles = g.div(g.mul(g.iota(size, FLOAT64), math.tau), size if periodic else size - 1)
    first, second = (g.elementwise("cos", g.mul(angles, harmonic)) for harmonic in (1, 2))
    return g.cast(g.add(g.sub(alpha, g.mul(first, beta)), g.mul(second, gamma)), output_datatype)


@onnx_op("MelWeightMatrix")
def mel_weights(
    g: GraphBuilder,
    num_mel_bins: int,
    dft_length: int,
    sample_rate: int,
    lower_edge_hertz: float,
    upper_edge_hertz: float,
    *,
    output_datatype: np.dtype = FLOAT32,
) -> Value:
    """[frequencies, bands] of triangles, whose corners lie on whole frequency bins."""
    if not 0 <= num_mel_bins <= LONGEST_REACH or sample_rate < 1:
        raise ShapeError(f"there cannot be {num_mel_bins} bands at a sample rate of {sample_rate}")
    low, high = (math.log1p(hertz / 700) for hertz in (lower_edge_hertz, upper_edge_hertz))
    corners = (dft_length + 1) * 700 * np.expm1(np.linspace(low, high, num_mel_bins + 2, endpoint=False)) // sample_rate
    left, centre, right = corners[:-2], corners[1:-1], corners[2:]
    distances = g.sub(g.unsqueeze(g.iota(dft_length // 2 + 1, FLOAT64), 1), g.constant(centre))
    rising = g.div(distances, g.constant(np.maximum(centre - left, 1)))
    falling = g.div(distances, g.constant(-np.maximum(right - centre, 1)))
    return g.cast(g.maximum(g.add(g.minimum(rising, falling), 1), 0), output_datatype)
