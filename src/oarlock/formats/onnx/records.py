"""An ONNX model as plain records."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, Literal, TypeAlias

import numpy as np

from oarlock.immutable import immutable
from oarlock.ir.constants import Stored


@immutable
class Opaque:
    """Something that oarlock does not compute with. It is an error only where it is used."""

    description: str


@immutable
class Type:
    """A tensor's, or that of the tensors in a sequence or an optional. A size is a number, a name or unknown."""

    dtype: np.dtype | Opaque
    shape: tuple[int | str | None, ...] | None = None
    within: tuple[Literal["sequence", "optional"], ...] = ()  # From the outside in.


UNTYPED = Type(Opaque("no type"))


@immutable
class Reference:
    """In a function, an attribute that takes its value from the call's attribute `name`."""

    name: str


@immutable
class Node:
    """An empty name among the inputs or outputs is one that is left out.

    An attribute is a number, a string, a tuple of those, a `Stored`, or one of the records here.
    """

    op_type: str
    domain: str  # Empty for the default one.
    opset: int  # Its domain's version, in the model or the function that holds it.
    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]
    overload: str = ""

    @property
    def graphs(self) -> list[Graph]:
        return [item for item in self.attributes.values() if isinstance(item, Graph)]


@immutable
class Graph:
    name: str
    inputs: tuple[tuple[str, Type], ...]
    outputs: tuple[tuple[str, Type], ...]
    initializers: Mapping[str, Stored | Opaque]
    nodes: tuple[Node, ...]  # Each after those whose results it reads.

    def walk(self) -> Iterator[Node]:
        """Its nodes, and those of the graphs inside them."""
        for node in self.nodes:
            yield node
            for graph in node.graphs:
                yield from graph.walk()


@immutable
class Function:
    body: Graph
    defaults: Mapping[str, Any]  # Of its attributes.


FunctionKey: TypeAlias = tuple[str, str, str]  # Domain, name and overload.


@immutable
class Model:
    label: str
    producer_name: str
    producer_version: str
    domain: str
    version: int
    description: str
    metadata: Mapping[str, str]
    opset: int  # Of the default domain.
    graph: Graph
    functions: Mapping[FunctionKey, Function]
