"""Float32 functions on whole vectors, good to a few units in the last place. LLVM's own go lane by lane.

The coefficients come from `tools/fit_polynomials.py`, lowest power first.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from oarlock.backends.cpu.codegen.values import Val
from oarlock.ir.types import FLOAT32, FLOAT64, INT32

_EXPM1 = (1.0, 0.499999981, 0.166665062, 0.0416671362, 0.00836906856, 0.00138888728)  # Over x, for |x| < ln(2) / 2.
_ATANH = (1.0, 0.33333408, 0.199873902, 0.149630286)  # Over x, in powers of its square, like the three below.
_SIN = (0.999999995, -0.166666567, 0.00833302517, -0.000198074202, 2.60190568e-06)
_TANH = (
    (0.999999979, 0.133810156, 0.00349557614, 2.06088861e-05, 1.33543966e-08),
    (1.0, 0.467143312, 0.0258769367, 0.000328561523, 7.77644818e-07),
)
_ERF = (
    (1.12837915, 0.189666078, 0.0526679762, 0.00373831286, 0.000285061276, 2.06647611e-06),
    (1.0, 0.501419967, 0.113818643, 0.0149142094, 0.00115736786, 3.82700035e-05),
)
_LN2_HIGH = 355 / 512  # Few enough bits that its product with an exponent is exact.
_LN2_LOW = math.log(2) - _LN2_HIGH
_PI_HIGH, _PI_LOW = 3.1415926218032837, 3.178650954705639e-08  # The same, for a count of half turns in float64.

LARGEST_ANGLE = 1e8  # For `sin` and `cos`.


def _polynomial(x: Val, coefficients: Sequence[float]) -> Val:
    total = x.code.constant(coefficients[-1], x.dtype)
    for coefficient in coefficients[-2::-1]:
        total = x.code.fma(total, x, coefficient)
    return total


def exp(x: Val) -> Val:
    """Results under 2e-38 are 0."""
    k = x.code
    x = k.minimum(k.maximum(x, -87.4), 89.5)
    # Adding this rounds to a whole number n, and leaves the exponent of 2**(n - 1) in the bits.
    shift = 1.5 * 2**23 + 126
    shifted = k.fma(x, 1 / math.log(2), shift)
    n = shifted - shift
    rest = k.fma(n, -_LN2_LOW, k.fma(n, -_LN2_HIGH, x))
    return _polynomial(rest, [2.0, *(2 * c for c in _EXPM1)]) * (shifted.bits_as(INT32) << 23).bits_as(FLOAT32)


def expm1(x: Val) -> Val:
    return x.code.select(abs(x) < math.log(2) / 2, x * _polynomial(x, _EXPM1), exp(x) - 1)


def sigmoid(x: Val) -> Val:
    return 1 / (exp(-x) + 1)


def log(x: Val) -> Val:
    k, bits = x.code, x.bits_as(INT32)
    exponent = (bits - 0x3F3504F3) >> 23  # Leaves a mantissa between the roots of 1/2 and of 2.
    mantissa = (bits - (exponent << 23)).bits_as(FLOAT32)
    ratio, n = (mantissa - 1) / (mantissa + 1), exponent.to(FLOAT32)
    y = k.fma(n, _LN2_HIGH, k.fma(ratio + ratio, _polynomial(ratio * ratio, _ATANH), n * _LN2_LOW))
    y = k.select(x > 0, y, k.select(x.equals(0), k.constant(-math.inf, FLOAT32), math.nan))
    return k.select(x.equals(math.inf), x, y)


def log1p(x: Val) -> Val:
    rounded = x + 1  # The quotient below undoes this rounding.
    return x.code.select(rounded.equals(1) | x.equals(math.inf), x, log(rounded) * (x / (rounded - 1)))


def _wave(x: Val, phase: float) -> Val:
    """sin(x + phase * pi). Whole half turns are taken off in float64, so what is left is precise even near a zero."""
    k, wide = x.code, x.to(FLOAT64)
    turns = k.intrinsic("rint", k.fma(wide, 1 / math.pi, phase))
    rest = k.fma(turns - phase, -_PI_LOW, k.fma(turns - phase, -_PI_HIGH, wide)).to(FLOAT32)
    y = k.minimum(k.maximum(rest * _polynomial(rest * rest, _SIN), -1), 1)
    return (y.bits_as(INT32) ^ turns.to(INT32) << 31).bits_as(FLOAT32)


def sin(x: Val) -> Val:
    return x.code.select(x.equals(0), x, _wave(x, 0))


def cos(x: Val) -> Val:
    return _wave(x, 0.5)


def _odd_to_one(x: Val, rational: Sequence[Sequence[float]], limit: float) -> Val:
    """An odd function that rounds to 1 from `limit` on. Just past it, each fit is over 1 by more than its error."""
    k = x.code
    x = k.minimum(k.maximum(x, -limit), limit)
    square = x * x
    y = x * _polynomial(square, rational[0]) / _polynomial(square, rational[1])
    return k.minimum(k.maximum(y, -1), 1)


def tanh(x: Val) -> Val:
    return _odd_to_one(x, _TANH, 10.5)


def erf(x: Val) -> Val:
    return _odd_to_one(x, _ERF, 4.5)
