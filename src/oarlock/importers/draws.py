"""Random tensors for the rules of both importers. Their values are not the frameworks', but their laws are."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Literal, Protocol

import numpy as np

from oarlock.importers.formulas import count_before
from oarlock.ir.builder import GraphBuilder, Operand
from oarlock.ir.dims import Dim
from oarlock.ir.graph import Value
from oarlock.ir.ops.random import Uniform
from oarlock.ir.ops.reduction import Scan, TopK
from oarlock.ir.types import FLOAT32, FLOAT64, INT64


class State(Protocol):
    """Where an importer keeps the scope's int64 [seed, counter]."""

    @property
    def value(self) -> Value: ...

    def advance_to(self, state: Value) -> None: ...


class Draws:
    """The random tensors of one op. With a seed of its own, the op draws the same ones on every run, as in Paddle."""

    def __init__(self, g: GraphBuilder, state: State, seed: Dim | Value = 0) -> None:
        self._g, self._state = g, state
        self._own = None if seed == 0 else g.pad(g.full([1], seed, INT64), [(0, 1)])

    def uniform(self, shape: Iterable[Dim], dtype: np.dtype = FLOAT32) -> Value:
        """In [0, 1): float64 if `dtype` is, and otherwise float32."""
        return self._g.apply(Uniform(tuple(shape), FLOAT64 if dtype == FLOAT64 else FLOAT32), self._key())

    def sample(self, law: Literal["gamma", "poisson"], parameter: Value) -> Value:
        from oarlock.ir.ops.distributions import Sample

        return self._g.apply(Sample(law), self._key(), parameter)

    def exponential(self, shape: Iterable[Dim], dtype: np.dtype = FLOAT32) -> Value:
        g = self._g
        return g.elementwise("abs", g.elementwise("log", g.sub(1, self.uniform(shape, dtype))))  # Never -0.

    def normal(self, shape: Sequence[Dim], dtype: np.dtype) -> Value:
        """By the Box-Muller transform."""
        g = self._g
        radius = g.elementwise("sqrt", g.mul(g.elementwise("log", g.sub(1, self.uniform(shape, dtype))), -2))
        return g.mul(radius, g.elementwise("cos", g.mul(self.uniform(shape, dtype), 2 * math.pi)))

    def truncated_normal(self, shape: Sequence[Dim], dtype: np.dtype, low: float, high: float) -> Value:
        g = self._g
        start, end = (math.erf(bound / math.sqrt(2)) for bound in (low, high))
        inside = 1 - 2.0**-23
        area = g.clip(g.add(g.mul(self.uniform(shape, dtype), end - start), start), -inside, inside)
        return g.clip(g.mul(_inverse_erf(g, area), math.sqrt(2)), low, high)

    def integers(self, shape: Iterable[Dim], low: Operand, high: Operand) -> Value:
        """From `low` up to `high`, which is left out."""
        g = self._g
        first, end = (g.cast(g.value(bound, INT64), INT64) for bound in (low, high))
        return g.add(g.cast(g.mul(self.uniform(shape, FLOAT64), g.cast(g.sub(end, first), FLOAT64)), INT64), first)

    def permutation(self, length: Dim) -> Value:
        return self._g.apply_all(TopK(length, 0), self.uniform([length], FLOAT64))[1]

    def kept(self, shape: Iterable[Dim], p: Operand) -> Value:
        """Bools that are false with probability `p`."""
        return self._g.elementwise("ge", self.uniform(shape), self._g.full((), p, FLOAT32))

    def classes(self, weights: Value, count: Dim, replacement: bool) -> Value:
        """`count` indices along the last axis of `weights`, which need not add up to 1."""
        g, last = self._g, weights.rank - 1
        if replacement:
            totals = g.apply(Scan("sum", last), g.cast(weights, FLOAT64))
            whole = g.narrow(totals, last, weights.shape[-1] - 1, 1)
            places = g.mul(self.uniform((*weights.shape[:-1], count), FLOAT64), whole)
            return g.minimum(count_before(g, totals, places, or_equal=True), weights.shape[-1] - 1)
        # A race: each class arrives after an exponential time at its own rate, and the first to arrive are drawn.
        times = self.exponential(weights.shape, weights.dtype)
        speeds = g.where(g.elementwise("gt", weights, 0), g.div(g.cast(weights, times.dtype), times), -1)
        return g.apply_all(TopK(count, last), speeds)[1]

    def _key(self) -> Value:
        key = self._own or self._state.value
        following = self._g.add(key, self._g.constant([0, 1], INT64))
        if self._own:
            self._own = following
        else:
            self._state.advance_to(following)
        return key


def _inverse_erf(g: GraphBuilder, y: Value) -> Value:
    """Winitzki's approximation, within 0.2%, and then a step of Newton's method."""
    a = 0.147
    log = g.elementwise("log1p", g.mul(g.mul(y, y), -1))
    middle = g.add(g.mul(log, 0.5), 2 / (math.pi * a))
    square = g.sub(g.elementwise("sqrt", g.sub(g.mul(middle, middle), g.div(log, a))), middle)
    x = g.mul(g.elementwise("sign", y), g.elementwise("sqrt", g.maximum(square, 0)))
    inverse_slope = g.mul(g.elementwise("exp", square), math.sqrt(math.pi) / 2)
    return g.sub(x, g.mul(g.sub(g.elementwise("erf", x), y), inverse_slope))
