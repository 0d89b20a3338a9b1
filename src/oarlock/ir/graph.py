"""Graphs in SSA form: values, and the nodes that make them."""

from __future__ import annotations

import builtins
from collections import Counter
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from oarlock.immutable import immutable
from oarlock.ir.constants import Stored
from oarlock.ir.dims import Dim, Expr, Shape, expressions_in
from oarlock.ir.op import Op
from oarlock.ir.types import TensorType

AnOp = TypeVar("AnOp", bound=Op)


@immutable
class Origin:
    """An op of the user's file."""

    type: str
    where: str = ""  # In the file's own terms, such as "op 12, which writes 'fc_0.tmp_1'".
    name: str = ""  # Of the variable that it writes, by which a recipe knows it.

    def __str__(self) -> str:
        return f"{self.type} ({self.where})" if self.where else self.type


@dataclass(eq=False, slots=True)
class Value:
    """A node's result, a graph's parameter, or a constant. Constants belong to no graph."""

    type: TensorType
    node: Node | None = None
    constant: Stored | None = None
    owner: Graph | None = None  # The graph that it was first built in. A region takes in the values of any other.
    name: str = ""

    @property
    def dtype(self) -> np.dtype:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def rank(self) -> int:
        return len(self.type.shape)

    @property
    def size(self) -> Dim:
        return self.type.size

    @property
    def is_constant(self) -> bool:
        return self.constant is not None

    @property
    def array(self) -> np.ndarray:
        """A constant's contents."""
        assert self.constant is not None
        return self.constant.read()

    def produced_by(self, kind: builtins.type[AnOp]) -> AnOp | None:
        op = self.node.op if self.node else None
        return op if isinstance(op, kind) else None

    @property
    def operands(self) -> tuple[Value, ...]:
        """The inputs of the node that made this value."""
        return self.node.inputs if self.node else ()

    def __repr__(self) -> str:
        return f"<{self.name or (self.node.op.name if self.node else 'value')}: {self.type}>"


@dataclass(eq=False, slots=True)
class Node:
    op: Op
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...] = ()
    origins: tuple[Origin, ...] = ()

    def expressions(self) -> list[Expr]:
        """Every symbolic size that this node needs in order to run."""
        shapes = tuple(value.shape for value in (*self.inputs, *self.outputs))
        defined = set(self.op.defines)
        return [expr for expr in (*self.op.expressions(), *expressions_in(shapes)) if not expr.symbols & defined]

    def __str__(self) -> str:
        return str(self.origins[0]) if self.origins else self.op.name


@dataclass(eq=False)
class Graph:
    """Nodes in an order in which they can run. A graph reads nothing but its parameters and constants."""

    parameters: list[Value] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    results: list[Value] = field(default_factory=list)

    def use_counts(self) -> Counter[Value]:
        """How often each value is read. Being a result counts."""
        return Counter([*self.results, *(value for node in self.nodes for value in node.inputs)])

    def __str__(self) -> str:
        from oarlock.ir.printing import graph_text  # Late, since running a model never prints one.

        return graph_text(self)
