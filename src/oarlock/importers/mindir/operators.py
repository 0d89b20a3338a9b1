"""Applies a node's rule to cells, and holds the result to the type that MindSpore recorded for it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from oarlock.errors import ShapeError, UnsupportedError
from oarlock.formats.mindir.records import Node, Opaque, Recorded, RecordedType
from oarlock.importers.mindir import rules  # noqa: F401  Importing them fills the table.
from oarlock.importers.mindir.memory import Cell, Memory, View, in_cells
from oarlock.importers.mindir.registry import RULES
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Value

# The operators whose rules hold for complex numbers too. One that only moves or adds elements need not be listed.
_TAKE_COMPLEX = frozenset(
    """Add TensorAdd AddV2 AddExt AddScalar AssignAdd InplaceAddExt InplaceAddsExt Sub SubExt SubScalar AssignSub
    InplaceSubExt InplaceSubScalar Mul Muls InplaceMul InplaceMuls Div Divs InplaceDiv InplaceDivs RealDiv DivNoNan
    Reciprocal Inv Square Pow PowTensorScalar PowScalarTensor Sqrt Exp InplaceExp Log InplaceLog Sin Cos Abs Sign Equal
    NotEqual IsNan Select SelectV2 MaskedFill ReduceProd ProdExt CumProd MatMul BatchMatMul MatMulExt BatchMatMulExt
    Dense Addmm Addmv Baddbmm Outer Ger Einsum EinsumExt Eye Fill FillV2""".split()  # noqa: SIM905
)


class _RandomState:
    """The generator's state, which is a cell like any variable, so that branches and loops carry it."""

    def __init__(self, g: GraphBuilder, cell: Cell, memory: Memory) -> None:
        self._g, self._cell, self._memory = g, cell, memory

    @property
    def value(self) -> Value:
        return self._memory.read(self._g, self._cell)

    def advance_to(self, state: Value) -> None:
        self._memory.write(self._g, self._cell, state)


def apply_operator(
    g: GraphBuilder, node: Node, inputs: Sequence[Any], attributes: Mapping[str, Any], memory: Memory, random: Cell
) -> Any:
    rule, values = RULES[node.operator], memory.read(g, tuple(inputs))
    places, draws = rule.effects(values, attributes)
    if draws:
        attributes = {**attributes, "random_state": _RandomState(g, random, memory)}
    if node.operator == "BatchMatMul":
        values = _with_adjoints(g, values, attributes)
    with g.complex_arithmetic() if node.operator in _TAKE_COMPLEX else nullcontext():
        result = rule.apply(g, values, attributes)
        if places:
            result, *contents = result
            for place, new in zip(places, contents, strict=True):
                if not isinstance(variable := inputs[place], Cell):
                    raise ShapeError(f"it sets its input {place}, which is not a tensor")
                memory.write(g, variable, new)
        if not (rule.writes or rule.is_view):
            return in_cells(_conformed(g, result, node.type))
    if not inputs or not isinstance(target := inputs[0], Cell):
        raise ShapeError("its first input is not a tensor")
    if rule.writes:
        memory.write(g, target, result)
        return target

    def look(g: GraphBuilder, base: Value) -> Any:
        return rule.apply(g, [base, *values[1:]], attributes)

    def part(n: int) -> View:
        return View(target, lambda g, base: look(g, base)[n])

    return tuple(map(part, range(len(result)))) if isinstance(result, tuple) else View(target, look)


def _with_adjoints(g: GraphBuilder, values: Sequence[Any], attributes: Mapping[str, Any]) -> Sequence[Any]:
    """Unlike `MatMul`, `BatchMatMul` conjugates a complex operand that it transposes."""
    if not any(isinstance(x, Value) and x.dtype.kind == "c" for x in values):
        return values
    from oarlock.importers.signals import conjugate

    flags = values[2:] or [attributes.get("transpose_a"), attributes.get("transpose_b")]
    return [conjugate(g, x) if flag else x for x, flag in zip(values, flags)] + list(values[2:])


def _conformed(g: GraphBuilder, result: Any, recorded: RecordedType) -> Any:
    """Releases differ in dtypes, such as those of indices. A different shape means that the rule misread the node."""
    is_tensors = isinstance(result, tuple) and any(isinstance(item, Value) for item in result)
    if is_tensors and isinstance(recorded, tuple) and len(result) <= len(recorded):
        missing = [Opaque("a result that serves only training")] * (len(recorded) - len(result))
        return (*(_conformed(g, item, type_) for item, type_ in zip(result, recorded)), *missing)
    if not isinstance(result, Value) or not isinstance(recorded, Recorded):
        return result
    if isinstance(recorded.dtype, np.dtype):
        result = g.cast(result, recorded.dtype)
    shape = recorded.shape
    if shape is None or None in shape or not all(isinstance(size, int) for size in result.shape):
        return result
    if result.size == 1 and set(shape) <= {1}:
        return g.reshape(result, (1,) * len(shape))
    if result.shape != shape:
        raise UnsupportedError(f"its result would be {result.type}, but MindSpore recorded the shape {list(shape)}")
    return result
