"""A graph as text. docs/commands.md explains the form, under `inspect`.

    input %0: f32[n0,4]  # 'x'
    const c0: f32[4,8]
    %1: f32[n0,8] = matmul(%0, c0)  # matmul_v2 (op 2, which writes 'y')
    return %1

Everything is numbered in the order in which it is printed, so equal graphs give equal text in any process.
`Graph.__str__` calls this module, which therefore knows a graph only by the protocols below.
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import fields
from typing import Any, Protocol, runtime_checkable

import numpy as np

from oarlock.ir.constants import Stored
from oarlock.ir.dims import Dim, Expr, Symbol, expressions_in
from oarlock.ir.op import Op
from oarlock.ir.types import BFLOAT16, FLOAT32, VARIES, ListType, TensorType, converted

_MOST_SHOWN = 8  # Elements. A larger constant is never read.
_LONGEST_SIZE = 12  # Characters. A longer expression gets a name, or sizes would grow with the depth of the network.
_INDENT = "  "


class _Origin(Protocol):
    @property
    def type(self) -> str: ...


class _Value(Hashable, Protocol):
    type: TensorType
    constant: Stored | None
    name: str


class _Node(Protocol):
    op: Op

    @property
    def inputs(self) -> Sequence[_Value]: ...
    @property
    def outputs(self) -> Sequence[_Value]: ...
    @property
    def origins(self) -> Sequence[_Origin]: ...


class _Graph(Protocol):
    @property
    def parameters(self) -> Sequence[_Value]: ...
    @property
    def nodes(self) -> Sequence[_Node]: ...
    @property
    def results(self) -> Sequence[_Value]: ...


@runtime_checkable
class _HasRegions(Protocol):
    regions: Sequence[_Graph]


@runtime_checkable
class _Compound(Protocol):
    """An op that is made of other ops, as those of `ops/fused.py` are."""

    def walk(self, operands: Sequence[str], number: Callable[[Any], str], step: Callable[..., str]) -> str: ...


def graph_text(graph: _Graph) -> str:
    printer = _Printer()
    printer.graph(graph)
    return "\n".join(map(_printable, printer.lines))


def origins_text(origins: Sequence[_Origin]) -> str:
    """The first in full, which is enough to find the place in the file, and then the other types of op."""
    others = dict.fromkeys(origin.type for origin in origins[1:])
    return ", ".join([*map(str, origins[:1]), *others])


class _Printer:
    """Constants and long sizes are declared on the line before their first use, as a side effect of naming them."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._depth = 0
        self._names: dict[_Value | Expr, str] = {}
        self._numbers = {prefix: itertools.count() for prefix in "%cnds"}

    def graph(self, graph: _Graph) -> None:
        for value in graph.parameters:
            self._add(f"input {self._definition(value, '%')}", repr(value.name) if value.name else "")
        for node in graph.nodes:
            self._node(node)
        self._add(f"return {', '.join(map(self._operand, graph.results))}".rstrip())

    def _add(self, text: str, comment: str = "") -> None:
        self.lines.append(_INDENT * self._depth + text + (f"  # {comment}" if comment else ""))

    def _new_name(self, prefix: str) -> str:
        return f"{prefix}{next(self._numbers[prefix])}"

    # Nodes

    def _node(self, node: _Node) -> None:
        op, comment = node.op, origins_text(node.origins)
        operands = list(map(self._operand, node.inputs))
        results = ", ".join(self._definition(value, "%") for value in node.outputs)
        target = f"{results} = " if results else ""
        if isinstance(op, _HasRegions):
            self._add(f"{target}{_op_name(op)}({', '.join(operands)}) {{", comment)
            self._regions(op.regions)
        else:
            first, *rest = self._op(op, operands, (f"t{n}" for n in itertools.count()))
            self._add(target + first, comment)
            for line in rest:
                self._add(line)

    def _regions(self, regions: Sequence[_Graph]) -> None:
        for region in regions:
            self._depth += 1
            self.graph(region)
            self._depth -= 1
            self._add("}" if region is regions[-1] else "} else {")

    def _op(self, op: Op, operands: Sequence[str], temporaries: Iterator[str]) -> list[str]:
        """One line, or for a compound op a block with a line for each part."""
        if not isinstance(op, _Compound):
            return [" ".join([f"{_op_name(op)}({', '.join(operands)})", *self._attributes(op)])]
        body: list[str] = []

        def part(inner: Op, *arguments: str) -> str:
            name = next(temporaries)
            first, *rest = self._op(inner, arguments, temporaries)
            body.extend([f"{name} = {first}", *rest])
            return name

        op.walk(operands, lambda number: _elements(np.array(number.value, number.dtype)), part)
        return [f"{type(op).__name__.lower()} {{", *(_INDENT + line for line in body), "}"]

    def _attributes(self, op: Op) -> list[str]:
        """Leaves out defaults, whatever the op is named after, and a custom op's functions."""
        items = ((field, getattr(op, field.name)) for field in fields(op))
        return [
            f"{field.name}={self._attribute(item)}"
            for field, item in items
            if not (_is_same(item, field.default) or item is op.name or callable(item))
        ]

    def _attribute(self, item: Any) -> str:
        match item:
            case Expr():
                return self._size(item)
            case tuple():
                return f"[{','.join(map(self._attribute, item))}]"
            case Op():
                return f"({' '.join([_op_name(item), *self._attributes(item)])})"
            case TensorType():
                return self._type(item)
            case np.dtype():
                return _dtype(item)
            case str():
                return item if item.isidentifier() else repr(item)
            case _:
                return str(item)

    # Values

    def _definition(self, value: _Value, prefix: str) -> str:
        self._names[value] = self._new_name(prefix)
        return f"{self._names[value]}: {self._type(value.type)}"

    def _operand(self, value: _Value) -> str:
        if value.constant and not value.type.rank:
            return _elements(value.constant.read())
        if value.constant and value not in self._names:
            is_shown = 0 < math.prod(value.constant.shape) <= _MOST_SHOWN
            contents = f" = {_elements(value.constant.read())}" if is_shown else ""
            self._add(f"const {self._definition(value, 'c')}{contents}", repr(value.name) if value.name else "")
        return self._names.get(value, "%undefined")  # A faulty pass can leave one, and that is worth seeing.

    def _type(self, type_: TensorType) -> str:
        is_list = isinstance(type_, ListType)
        sizes = ("?" if is_list and dim == VARIES else self._size(dim) for dim in type_.shape)
        text = f"{_dtype(type_.dtype)}[{','.join(sizes)}]"
        return f"list[{text}]" if is_list else text

    # Sizes

    def _size(self, dim: Dim | float) -> str:
        if not isinstance(dim, Expr):
            return str(dim)
        pending = [dim]  # No recursion, since a program's arithmetic on sizes can nest thousands deep.
        while pending:
            if unnamed := [part for part in expressions_in(pending[-1].arguments) if part not in self._names]:
                pending += reversed(unnamed)
            elif (expr := pending.pop()) not in self._names:
                self._names[expr] = self._new_size(expr)
        return self._names[dim]

    def _new_size(self, expr: Expr) -> str:
        if isinstance(expr, Symbol):
            return self._new_name("n" if expr.of_input else "d")
        text = self._formula(expr)
        if len(text) <= _LONGEST_SIZE:
            return text
        name = self._new_name("s")
        self._add(f"size {name} = {text}")
        return name

    def _formula(self, expr: Expr) -> str:
        """Terms are sorted, since their own order depends on what else the process has planned."""
        match expr.operation, expr.arguments:
            case "sum", (constant, *weighted):
                pairs = sorted(zip(weighted[::2], weighted[1::2]), key=lambda pair: (pair[0] < 0, self._size(pair[1])))
                terms = [self._term(weight, term) for weight, term in pairs]
                return ("".join(terms) + (f"{constant:+}" if constant else "")).removeprefix("+")
            case "product", factors:
                return "*".join(sorted(map(self._factor, factors)))
            case "quotient", (top, bottom):
                return f"{self._factor(top)}//{self._factor(bottom)}"
            case "broadcast", sizes:
                return f"broadcast({','.join(sorted(map(self._size, sizes)))})"
            case _:
                return f"{expr.operation}({','.join(map(self._size, expr.arguments))})"

    def _term(self, weight: int, expr: Expr) -> str:
        if weight == 1:
            return f"+{self._size(expr)}"
        return f"-{self._factor(expr)}" if weight == -1 else f"{weight:+}*{self._factor(expr)}"

    def _factor(self, dim: Dim) -> str:
        """In brackets, unless it is a name, a number or a call."""
        text = self._size(dim)
        has_operator = isinstance(dim, Expr) and dim.operation in ("sum", "product", "quotient")
        return f"({text})" if has_operator and not text.isidentifier() else text


def _op_name(op: Op) -> str:
    """A class's name in snake case. An op that names itself keeps that name, but not one that it borrows."""
    if op.name != type(op).__name__ and not hasattr(op, "inner"):
        return op.name
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", type(op).__name__.replace("MatMul", "Matmul")).lower()


def _is_same(item: Any, default: Any) -> bool:
    return type(item) is type(default) and item == default


def _dtype(dtype: np.dtype) -> str:
    if dtype == BFLOAT16:
        return "bf16"
    return "bool" if dtype.kind == "b" else f"{dtype.kind}{8 * dtype.itemsize}"


def _elements(array: np.ndarray) -> str:
    """Flat. A float has the fewest digits that identify it in its own dtype, whatever NumPy's print options are."""
    array = converted(array, FLOAT32) if array.dtype == BFLOAT16 else array
    is_float = array.dtype.kind == "f"
    texts = [str(float(np.format_float_scientific(x)) if is_float else x.item()) for x in array.flat]
    return f"[{','.join(texts)}]" if array.ndim else texts[0]


def _printable(line: str) -> str:
    """Names come from a file, so a line break or a terminal escape in one is spelled out."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)
