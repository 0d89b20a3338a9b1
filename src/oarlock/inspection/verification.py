"""Comparing a device with the reference, and finding where they part."""

from __future__ import annotations

import bisect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from oarlock.api.model import Model
from oarlock.inspection.tracing import Variable, outputs, trace
from oarlock.ir.graph import Origin

_TOLERANCES = {"fp32": 1e-3, "fp16": 2e-2, "bf16": 5e-2}
_INT8_TOLERANCE = 5e-2  # The last bit of a float can decide between two of the 256 steps.
_LEAST_SCALE = 1e-3  # A tensor that is all smaller may be nothing but the rounding errors of a difference.


@dataclass(frozen=True)
class Fault:
    variable: str
    origin: Origin | None
    problem: str
    when_fused: bool = False

    def __str__(self) -> str:
        maker = f"{self.origin} is the first op at fault: " if self.origin else ""
        return f"{maker}{self.variable!r} {self.problem}{', but only when ops are fused' * self.when_fused}"


@dataclass(frozen=True)
class Verdict:
    variables: int
    largest_error: float  # Among the model's outputs.
    fault: Fault | None


def default_tolerance(model: Model) -> float:
    precision = model._session.precision
    return _INT8_TOLERANCE if precision.integers else _TOLERANCES[precision.floats]


def verify(model: Model, feed: Mapping[str, np.ndarray], tolerance: float) -> Verdict:
    """Looking at a variable keeps its op from fusing with the next, so the model is also compared as it really runs."""
    expected = trace(model, feed, on_reference=True)
    results = outputs(model, feed), outputs(model, feed, on_reference=True)

    @cache
    def fault_from(first: int) -> Fault | None:
        if first < len(expected):
            return _first_fault(trace(model, feed, first=first), expected[first:], tolerance, when_fused=first > 0)
        return _first_fault(*results, tolerance, when_fused=True)

    fault = fault_from(0)
    if not fault and fault_from(len(expected)):  # Find the fewest ops that must be left to fuse for it to show.
        fault = fault_from(bisect.bisect_left(range(len(expected)), True, key=lambda n: bool(fault_from(n))))
    return Verdict(len(expected), max(_error(got.array, want.array) for got, want in zip(*results)), fault)


def _first_fault(got: Sequence[Variable], want: Sequence[Variable], tolerance: float, when_fused: bool) -> Fault | None:
    for mine, theirs in zip(got, want, strict=True):
        if problem := _problem(mine.array, theirs.array, tolerance):
            return Fault(mine.name, mine.origin, problem, when_fused)
    return None


def _problem(got: np.ndarray, want: np.ndarray, tolerance: float) -> str:
    if got.shape != want.shape:
        return f"has the shape {list(got.shape)}, but {list(want.shape)} on the reference"
    if count := np.count_nonzero(np.isnan(got)):
        theirs = np.count_nonzero(np.isnan(want))
        return f"has NaN in {count} of {got.size} elements, and in {theirs or 'none'} on the reference"
    errors = _errors(got, want)
    if not (count := np.count_nonzero(errors > (tolerance if got.dtype.kind in "fc" else 0))):
        return ""
    at = np.unravel_index(errors.argmax(), got.shape)
    worst = f"at {list(map(int, at))} it is {got[at]!s}, not {want[at]!s}"
    return f"differs from the reference in {count} of {got.size} elements; {worst}"


def _error(got: np.ndarray, want: np.ndarray) -> float:
    return float(_errors(got, want).max(initial=0)) if got.shape == want.shape else np.inf


def _errors(got: np.ndarray, want: np.ndarray) -> np.ndarray:
    """Relative to the tensor's largest finite magnitude, as a sum's rounding errors are. Integers are right or not."""
    if got.dtype.kind not in "fc":
        return np.asarray(got != want, np.float32)
    with np.errstate(all="ignore"):
        scale = np.abs(want).max(initial=_LEAST_SCALE, where=np.isfinite(want))
        errors = np.where(got == want, 0, np.abs(got - want) / scale)
    return np.where(np.isnan(errors), np.inf, errors)
