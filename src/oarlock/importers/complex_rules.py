"""For rules that take complex tensors as well as real ones. `ir/complex_numbers.py` says why they must say so."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from oarlock.importers.formulas import as_float
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Value

Rule = TypeVar("Rule", bound=Callable[..., Any])


def takes_complex(rule: Rule) -> Rule:
    """Marks a rule whose formula holds for complex numbers too."""

    @functools.wraps(rule)
    def with_complex_arithmetic(g: GraphBuilder, *operands: Any, **attributes: Any) -> Any:
        with g.complex_arithmetic():
            return rule(g, *operands, **attributes)

    return cast(Rule, with_complex_arithmetic)


def as_inexact(g: GraphBuilder, x: Value) -> Value:
    """`as_float`, except that complex numbers stay what they are."""
    return x if x.dtype.kind == "c" else as_float(g, x)
