"""Conditions on sizes. A number that is chosen by one is itself a size, and needs no branch at run time."""

from __future__ import annotations

from typing import Any

from oarlock.ir import dims
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.dims import Dim, Expr
from oarlock.ir.graph import Value
from oarlock.ir.ops.elementwise import Elementwise


def is_input_size(item: Any) -> bool:
    """Whether `item` is a whole number that the inputs' shapes settle."""
    return type(item) is int or (isinstance(item, Expr) and all(symbol.of_input for symbol in item.symbols))


def chosen_size(g: GraphBuilder, condition: Value, then: Dim, otherwise: Dim) -> Dim | None:
    """`then if condition else otherwise`, if the condition compares sizes."""
    if not (test := condition.produced_by(Elementwise)):
        return None
    if test.function == "not":
        return chosen_size(g, condition.operands[0], otherwise, then)
    sides = [elements.item() for x in condition.operands if (elements := g.known_elements(x)) is not None]
    if len(sides) != 2:
        return None
    gap = sides[0] - sides[1]
    distance = dims.maximum(gap, -gap)
    negative_if_so = {"lt": gap, "le": gap - 1, "gt": -gap, "ge": -gap - 1, "eq": distance - 1, "ne": -distance}
    return dims.if_negative(negative_if_so[test.function], then, otherwise)
