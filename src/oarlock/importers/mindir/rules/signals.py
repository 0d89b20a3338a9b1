"""Windows, and the frequencies of a spectrum's bins."""

import math

import numpy as np

from oarlock.importers.formulas import rolled
from oarlock.importers.mindir.arguments import Ints
from oarlock.importers.mindir.registry import mindir_op
from oarlock.ir import dims
from oarlock.ir.builder import GraphBuilder, Operand, normal_axis
from oarlock.ir.dims import Dim
from oarlock.ir.graph import Value
from oarlock.ir.types import FLOAT32, FLOAT64


def _register_shift(name: str, sign: int) -> None:
    @mindir_op(name)
    def rule(g: GraphBuilder, x: Value, dim: Ints | None) -> Value:
        axes = range(x.rank) if dim is None else [normal_axis(axis, x.rank) for axis in dim]
        return rolled(g, x, [sign * (x.shape[axis] // 2) for axis in axes], axes) if axes else x


_register_shift("FFTShift", 1)
_register_shift("IFFTShift", -1)


def _frequencies(g: GraphBuilder, cycles: Value, n: Dim, d: Operand, dtype: np.dtype) -> Value:
    return g.convert(g.div(g.cast(cycles, FLOAT64), g.mul(g.full((), d, FLOAT64), n)), dtype)


@mindir_op("FFTFreq")
def frequencies(g: GraphBuilder, n: Dim, d: Operand = 1.0, dtype: np.dtype = FLOAT32) -> Value:
    bins = g.iota(n)
    return _frequencies(g, g.where(g.elementwise("lt", bins, (n + 1) // 2), bins, g.sub(bins, n)), n, d, dtype)


@mindir_op("RFFTFreq")
def positive_frequencies(g: GraphBuilder, n: Dim, d: Operand = 1.0, dtype: np.dtype = FLOAT32) -> Value:
    return _frequencies(g, g.iota(n // 2 + 1), n, d, dtype)


def _places(g: GraphBuilder, length: Dim, periodic: bool) -> Value:
    """Of a window's samples, from 0 to 1. A lone sample is in the middle."""
    places = g.div(g.iota(length, FLOAT64), dims.maximum(length - (not periodic), 1))
    return g.where(g.elementwise("eq", g.size_tensor(length), 1), 0.5, places)


def _cosine(g: GraphBuilder, places: Value, cycles: int, weight: float) -> Value:
    return g.mul(g.elementwise("cos", g.mul(places, 2 * math.pi * cycles)), weight)


# A window takes the dtype that the file records for it.


@mindir_op("BartlettWindow", ignores="dtype max_length")
def bartlett_window(g: GraphBuilder, length: Dim, periodic: bool = True) -> Value:
    return g.sub(1, g.elementwise("abs", g.sub(g.mul(_places(g, length, periodic), 2), 1)))


@mindir_op("BlackmanWindow", ignores="dtype max_length")
def blackman_window(g: GraphBuilder, length: Dim, periodic: bool = True) -> Value:
    places = _places(g, length, periodic)
    return g.add(g.sub(0.42, _cosine(g, places, 1, 0.5)), _cosine(g, places, 2, 0.08))


@mindir_op("HammingWindow", ignores="dtype")
def hamming_window(
    g: GraphBuilder, length: Dim, periodic: bool = True, alpha: float = 0.54, beta: float = 0.46
) -> Value:
    window = g.sub(alpha, _cosine(g, _places(g, length, periodic), 1, beta))
    return g.where(g.elementwise("eq", g.size_tensor(length), 1), 1, window)
