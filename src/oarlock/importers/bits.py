"""Shifts, as products and quotients."""

from __future__ import annotations

import numpy as np

from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Value
from oarlock.ir.types import INT64


def shifted(g: GraphBuilder, x: Value, y: Value, is_right: bool, is_arithmetic: bool = True) -> Value:
    """A count that is negative, or not less than the width, shifts every bit out."""
    bits = 8 * x.dtype.itemsize
    dtype = x.dtype if is_arithmetic and is_right else np.dtype(f"uint{bits}")
    largest = bits - 1 - (dtype.kind == "i")  # The sign bit is no power of two.
    powers = g.constant([2**n for n in range(largest + 1)], dtype)
    counts, word = g.cast(y, INT64), g.cast(x, dtype)
    within = g.clip(counts, 0, largest)
    emptied = g.elementwise("neg", g.cast(g.elementwise("lt", word, 0), dtype)) if dtype.kind == "i" else 0
    moved = g.elementwise("floordiv" if is_right else "mul", word, g.gather(powers, within, 0))
    return g.cast(g.where(g.elementwise("eq", counts, within), moved, emptied), x.dtype)
