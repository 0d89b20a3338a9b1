"""Derivatives of Fourier transforms, of the parts of complex numbers, and of rounding to bfloat16.

The gradient by a complex tensor has the gradients by its two parts as its parts, as in Paddle and MindSpore.
"""

from __future__ import annotations

from collections.abc import Sequence

from oarlock.autodiff.registry import Applied, derivative, joint_derivative
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.complex_numbers import join, split
from oarlock.ir.dims import Dim
from oarlock.ir.graph import Value
from oarlock.ir.ops.complex import Complex, Part
from oarlock.ir.ops.fourier import Fft, InverseRealFft, RealFft
from oarlock.ir.ops.rounding import RoundToBfloat16


@joint_derivative(Complex)
def _complex(g: GraphBuilder, op: Complex, at: Applied) -> Sequence[Value]:
    return split(g, at.dy)


@derivative(Part)
def _part(g: GraphBuilder, op: Part, at: Applied, n: int) -> Value:
    dy, zeros = split(g, at.dy)
    return join(g, dy, zeros) if op.which == "real" else join(g, zeros, dy)


@joint_derivative(Fft)
def _fft(g: GraphBuilder, op: Fft, at: Applied) -> Sequence[Value]:
    return g.apply_all(Fft(op.axes, not op.inverse), *at.gradients)


@derivative(RealFft)
def _real_fft(g: GraphBuilder, op: RealFft, at: Applied, n: int) -> Value:
    length = at.x.shape[op.axes[-1]]
    counts = _times_counted(g, at.y, op.axes[-1], length)
    return g.apply(InverseRealFft(op.axes, length), *(g.div(dy, counts) for dy in at.gradients))


@joint_derivative(InverseRealFft)
def _inverse_real_fft(g: GraphBuilder, op: InverseRealFft, at: Applied) -> Sequence[Value]:
    counts = _times_counted(g, at.x, op.axes[-1], op.length)
    return [g.reshape(g.mul(part, counts), at.x.shape) for part in g.apply_all(RealFft(op.axes), at.dy)]


def _times_counted(g: GraphBuilder, half: Value, axis: int, length: Dim) -> Value:
    """A bin of half a spectrum also stands for its mirror image, unless it is its own."""
    bins = g.reshape(g.iota(half.shape[axis]), (half.shape[axis], *[1] * (half.rank - 1 - axis)))
    is_own_image = g.elementwise("eq", g.elementwise("mod", g.mul(bins, 2), length), 0)
    return g.where(is_own_image, 1, g.constant(2, half.dtype))


@derivative(RoundToBfloat16)
def _round(g: GraphBuilder, op: RoundToBfloat16, at: Applied, n: int) -> Value:
    return at.dy
