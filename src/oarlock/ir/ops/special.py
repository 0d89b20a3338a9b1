"""Special functions, element by element and in float64. They are rare, so they have no kernels and are never fused."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.polynomial import Polynomial

from oarlock.errors import ShapeError
from oarlock.immutable import immutable
from oarlock.ir.dims import Dim
from oarlock.ir.op import Op
from oarlock.ir.types import FLOAT64, TensorType, check_float

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)  # Numbers 2, 4, 6, ...
_HIGHEST_ORDER = 100  # Not much further on, factorials overflow.


@immutable
class Special(Op):
    def infer(self, x: TensorType) -> TensorType:
        check_float(x)
        return x

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return outputs[0].size


def _one_by_one(function: Callable[[float], float], x: np.ndarray) -> np.ndarray:
    return np.fromiter(map(function, x.ravel().tolist()), FLOAT64, x.size).reshape(x.shape)


def _is_pole(x: np.ndarray) -> np.ndarray:
    return (x <= 0) & (x == np.floor(x))


@immutable
class InverseErf(Special):
    def reference(self, x: np.ndarray) -> np.ndarray:
        from statistics import NormalDist

        x = x.astype(FLOAT64)
        size = np.abs(x)
        far = _one_by_one(NormalDist().inv_cdf, np.where(size < 1, (1 - size) / 2, 0.5)) / -math.sqrt(2)
        near = size * math.sqrt(math.pi) / 2 * (1 + math.pi / 12 * size**2)  # Where 1 - size would lose digits.
        return np.copysign(np.select([size < 1e-4, size < 1, size == 1], [near, far, np.inf], np.nan), x)


@immutable
class LogGamma(Special):
    """The logarithm of the gamma function's magnitude."""

    def reference(self, x: np.ndarray) -> np.ndarray:
        x = x.astype(FLOAT64)
        is_infinite = _is_pole(x) | (x > 2.5e305)  # Python raises for these.
        return np.where(is_infinite, np.inf, _one_by_one(math.lgamma, np.where(is_infinite, 1, x)))


@immutable
class Polygamma(Special):
    """A derivative of `LogGamma`. Order 0 is the first, the digamma function."""

    order: int

    def infer(self, x: TensorType) -> TensorType:
        if not 0 <= self.order <= _HIGHEST_ORDER:
            raise ShapeError(f"the order {self.order} is not between 0 and {_HIGHEST_ORDER}")
        return super().infer(x)

    def reference(self, x: np.ndarray) -> np.ndarray:
        n, x = self.order, x.astype(FLOAT64)
        y = self._of_positive(np.where(x < 0, 1 - x, x))
        slope = Polynomial([0, 1])  # The nth derivative of the cotangent, as a polynomial in it.
        for _ in range(n):
            slope = slope.deriv() * Polynomial([-1, 0, -1])
        reflected = (-1) ** n * y - math.pi ** (n + 1) * slope(1 / np.tan(math.pi * (x - np.rint(x))))
        at_poles = np.nan if n == 0 else np.inf if n % 2 else -np.inf
        return np.where(x < 0, np.where(_is_pole(x), at_poles, reflected), y)

    def _of_positive(self, x: np.ndarray) -> np.ndarray:
        """Steps up to where the asymptotic series is exact."""
        n, steps = self.order, 12 + 2 * self.order
        far = x + steps
        total = -np.log(far) if n == 0 else float(math.factorial(n - 1)) / far**n
        total += float(math.factorial(n)) * (sum((x + k) ** -(n + 1.0) for k in range(steps)) + far ** -(n + 1.0) / 2)
        for k, number in enumerate(_BERNOULLI, 1):
            total += number * (math.factorial(2 * k + n - 1) / math.factorial(2 * k)) / far ** (2 * k + n)
        return total if n % 2 else -total
