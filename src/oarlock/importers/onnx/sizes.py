"""Shape arithmetic that the builder does not fold by itself. Exporters spell `//`, `expand` and asserts with it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from oarlock.ir import dims
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.dims import Dim
from oarlock.ir.graph import Value
from oarlock.ir.types import BOOL


def folded(g: GraphBuilder, function: str, *operands: Value) -> Value | None:
    """An element-wise function of symbolic sizes, if it can be worked out while planning."""
    sizes = operands[function == "where" :]
    if function not in _FUNCTIONS or all(x.is_constant for x in sizes) or sizes[0].dtype != sizes[1].dtype:
        return None
    elements: list[Any] = [g.known_elements(x) for x in sizes]
    if any(x is None for x in elements):
        return None
    if function == "where":
        if not operands[0].is_constant or operands[0].size != max(x.size for x in elements):
            return None
        elements.insert(0, operands[0].array)
    results = np.array(np.frompyfunc(_FUNCTIONS[function], len(elements), 1)(*elements), object)
    if any(result is None for result in results.flat):
        return None
    return g.size_tensor(results, sizes[0].dtype) if function in ("div", "where") else g.constant(results, BOOL)


def _quotient(a: Dim, b: Dim) -> Dim | None:
    return dims.div_toward_zero(a, b) if dims.is_nonnegative(b) and b != 0 else None


def _is_less(a: Dim, b: Dim) -> bool | None:
    return True if dims.is_nonnegative(b - a - 1) else False if dims.is_nonnegative(a - b) else None


def _is_equal(a: Dim, b: Dim) -> bool | None:
    return True if a == b else False if _is_less(a, b) or _is_less(b, a) else None


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "div": _quotient,
    "eq": _is_equal,
    "lt": _is_less,
    "le": lambda a, b: _is_less(a, b + 1),
    "gt": lambda a, b: _is_less(b, a),
    "ge": lambda a, b: _is_less(b, a + 1),
    "where": lambda condition, a, b: a if condition else b,
}
