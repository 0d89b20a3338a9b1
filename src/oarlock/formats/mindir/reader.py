"""From a MindIR file to its records."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator
from typing import Any

from oarlock.errors import FormatError, UnsupportedError
from oarlock.formats.bounds import check_op_count
from oarlock.formats.files import Blob
from oarlock.formats.mindir.records import Function, Model, Node, RecordedType, Weight
from oarlock.formats.mindir.schema import PATHS_TO_TENSORS, SCHEMA
from oarlock.formats.mindir.signature import check_not_encrypted
from oarlock.formats.mindir.tensors import Storage, type_of
from oarlock.formats.mindir.values import recorded_type, value_of
from oarlock.formats.outline import parse_outline

_NEWEST_VERSION = 3  # Of `mind_ir_version`, which release 2.10 writes.
_MAJOR_VERSIONS = "0", "1"  # Of `ir_version`.
_REFERENCE = "REF::"


def read_mindir(blob: Blob) -> Model:
    check_not_encrypted(blob)
    message = parse_outline(blob, SCHEMA, "Model", PATHS_TO_TENSORS)
    _check_readable(message, blob.label)
    graphs = message.graph, *message.functions
    check_op_count(sum(len(graph.node) for graph in graphs), blob.label)
    reader = _Reader(message, Storage(blob))
    functions = [reader.function(graph) for graph in graphs]
    by_name = {function.name: function for function in functions}
    if by_name[message.graph.name] is not functions[0]:
        raise FormatError(f"{blob.label} is damaged: it defines the graph {message.graph.name!r} twice")
    model = Model(blob.label, message.model_version, functions[0], by_name, reader.constants, dict(reader.weights()))
    for function in functions:
        _check_names(model, function)
    return model


def _check_readable(message: Any, label: str) -> None:
    if not message.HasField("graph"):
        raise FormatError(f"{label} is damaged or truncated: it holds no graph")
    if message.ir_version.partition(".")[0] not in _MAJOR_VERSIONS or message.mind_ir_version > _NEWEST_VERSION:
        raise UnsupportedError(
            f"{label} is MindIR {message.ir_version!r}, revision {message.mind_ir_version}, from MindSpore "
            f"{message.model_version!r}, which oarlock does not know. Export it with MindSpore 1.5 to 2.10."
        )
    if message.HasField("little_endian") and not message.little_endian:
        raise UnsupportedError(f"{label} holds big-endian weights. Export it on a little-endian machine.")
    if tables := [table.name for table in message.graph.map_parameter]:
        raise UnsupportedError(
            f"{label} holds the hash tables (MapParameter) {tables}. Export it with a dense nn.Embedding instead."
        )


def _check_names(model: Model, function: Function) -> None:
    """Every name must be defined before its use."""
    defined = set(function.inputs)

    def check(name: str) -> None:
        if not any(name in names for names in (defined, model.constants, model.weights, model.functions)):
            hint = "" if model.weights else " If it was exported in parts, keep its _variables folder beside it."
            raise FormatError(f"{model.label} is incomplete: it uses {name!r}, but does not define it.{hint}")

    for node in function.nodes:
        for name in node.inputs if node.operator else (node.callee, *node.inputs):
            check(name)
        if node.output in defined:
            raise FormatError(f"{model.label} is damaged: it defines {node.output!r} twice")
        defined.add(node.output)
    check(function.output)


class _Reader:
    def __init__(self, message: Any, storage: Storage) -> None:
        self._message, self._storage = message, storage
        self._primitives = {
            primitive.name: (primitive.op_type, self._attributes(primitive.attribute))
            for primitive in message.primitives
        }
        self.constants: dict[str, Any] = {}

    def function(self, graph: Any) -> Function:
        nodes = []
        for node in graph.node:
            if len(node.output) != 1:
                raise self._damaged(f"a node of {graph.name!r} has {len(node.output)} outputs")
            if node.op_type != "Constant":
                nodes.append(self._node(node))
            elif node.attribute:
                self.constants[node.output[0]] = value_of(node.attribute[0], self._storage)
        if len(graph.output) != 1:
            raise self._damaged(f"the graph {graph.name!r} has {len(graph.output)} outputs")
        inputs = {info.name: _declared_type(info) for info in graph.input}
        return Function(graph.name, inputs, tuple(nodes), graph.output[0].name)

    def weights(self) -> Iterator[tuple[str, Weight]]:
        parts = [(self._message.graph, self._storage)] if self._message.graph.parameter else self._split_parts()
        for graph, storage in parts:
            for tensor in graph.parameter:
                name = tensor.ref_key or tensor.name.split(":", 1)[-1]
                yield tensor.name, Weight(name, storage.tensor(tensor, f"the weight {name!r}"))

    def _split_parts(self) -> Iterator[tuple[Any, Storage]]:
        """Release 1.5 puts a large model's weights in graphs of their own, to which only the file's name points."""
        path = self._storage.blob.path
        if path is None or self._message.primitives or not path.stem.lower().endswith("_graph"):
            return
        for number in itertools.count():
            location = f"{path.stem[: -len('_graph')]}_variables/data_{number}"
            if not os.path.exists(path.parent / location):
                return
            blob = self._storage.neighbour(location)
            yield parse_outline(blob, SCHEMA, "Graph", PATHS_TO_TENSORS), Storage(blob)

    def _node(self, node: Any) -> Node:
        type_: RecordedType = None
        own = []
        for attribute in node.attribute:
            described = attribute.ref_attr_name
            if described.startswith("shape:") or (attribute.name == "shape" and not described):
                type_ = recorded_type(attribute)
            else:
                own.append(attribute)
        target = node.op_type.removeprefix(_REFERENCE)
        if target == node.op_type:
            operator, attributes = target, self._attributes(own)
        else:
            operator, attributes = self._primitives.get(target, ("", {}))
        callee = "" if operator else target
        return Node(node.output[0], tuple(node.input), operator, callee, attributes, type_, node.domain)

    def _attributes(self, attributes: Any) -> dict[str, Any]:
        return {attribute.name: value_of(attribute, self._storage) for attribute in attributes}

    def _damaged(self, reason: str) -> FormatError:
        return FormatError(f"{self._storage.blob.label} is damaged: {reason}")


def _declared_type(info: Any) -> RecordedType:
    return type_of(info.tensor[0]) if info.tensor else recorded_type(info.attr_info)
