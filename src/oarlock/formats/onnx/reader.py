"""From an ONNX file to its records."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from oarlock.errors import FormatError
from oarlock.formats.bounds import check_op_count
from oarlock.formats.files import Blob
from oarlock.formats.onnx.records import UNTYPED, Function, Graph, Model, Node, Opaque, Reference, Type
from oarlock.formats.onnx.schema import ATTRIBUTE_FIELDS, PATHS_TO_TENSORS, SCHEMA
from oarlock.formats.onnx.tensors import Storage, dtype_of
from oarlock.formats.outline import parse_outline


def read_onnx(blob: Blob) -> Model:
    message = parse_outline(blob, SCHEMA, "Model", PATHS_TO_TENSORS)
    if not message.HasField("graph") or not message.opset_import:
        raise FormatError(f"{blob.label} is damaged or truncated: it lacks a graph, or the opset that the graph is for")
    reader, opsets = _Reader(blob), _opsets(message)
    return Model(
        label=blob.label,
        producer_name=message.producer_name,
        producer_version=message.producer_version,
        domain=message.domain,
        version=message.model_version,
        description=_text(message.doc_string),
        metadata={_text(entry.key): _text(entry.value) for entry in message.metadata_props},
        opset=opsets.get("", 0),
        graph=reader.graph(message.graph, opsets),
        functions={(_domain(f), f.name, f.overload): reader.function(f, opsets) for f in message.functions},
    )


class _Reader:
    def __init__(self, blob: Blob) -> None:
        self._label, self._storage = blob.label, Storage(blob)
        self._count = 0

    def graph(self, graph: Any, opsets: Mapping[str, int]) -> Graph:
        storage = self._storage
        initializers = {
            **{x.name: storage.tensor(x, f"the weight {x.name!r}") for x in graph.initializer},
            **{x.values.name: storage.sparse(x, f"the weight {x.values.name!r}") for x in graph.sparse_initializer},
        }
        inputs, outputs = (tuple((x.name, _type(x.type)) for x in infos) for infos in (graph.input, graph.output))
        return Graph(graph.name, inputs, outputs, initializers, self._nodes(graph.node, opsets))

    def function(self, function: Any, model_opsets: Mapping[str, int]) -> Function:
        opsets = {**model_opsets, **_opsets(function)}
        inputs, outputs = (tuple((name, UNTYPED) for name in names) for names in (function.input, function.output))
        body = Graph(function.name, inputs, outputs, {}, self._nodes(function.node, opsets))
        return Function(body, {x.name: self._attribute(x, opsets) for x in function.attribute_proto})

    def _nodes(self, nodes: Any, opsets: Mapping[str, int]) -> tuple[Node, ...]:
        self._count += len(nodes)
        check_op_count(self._count, self._label)
        return tuple(self._node(node, opsets) for node in nodes)

    def _node(self, node: Any, opsets: Mapping[str, int]) -> Node:
        domain, attributes = _domain(node), {x.name: self._attribute(x, opsets) for x in node.attribute}
        inputs, outputs = tuple(node.input), tuple(node.output)
        return Node(node.op_type, domain, opsets.get(domain, 0), node.name, inputs, outputs, attributes, node.overload)

    def _attribute(self, attribute: Any, opsets: Mapping[str, int]) -> Any:
        if attribute.ref_attr_name:
            return Reference(attribute.ref_attr_name)
        if (field := ATTRIBUTE_FIELDS.get(attribute.type)) is None:
            return Opaque(f"an attribute of type number {attribute.type}")
        item = getattr(attribute, field)
        match field:
            case "s":
                return _text(item)
            case "strings":
                return tuple(map(_text, item))
            case "floats" | "ints":
                return tuple(item)
            case "t":
                return self._storage.tensor(item, f"the constant {item.name or attribute.name!r}")
            case "sparse_tensor":
                return self._storage.sparse(item, f"the constant {item.values.name or attribute.name!r}")
            case "g":
                return self.graph(item, opsets)
            case "tp":
                return _type(item)
        return item


def _text(data: bytes) -> str:
    return data.decode(errors="replace")


def _domain(message: Any) -> str:
    return "" if message.domain == "ai.onnx" else message.domain


def _opsets(message: Any) -> dict[str, int]:
    return {_domain(opset): opset.version for opset in message.opset_import}


def _type(message: Any) -> Type:
    for holder in ("sequence", "optional"):
        if message.HasField(f"{holder}_type"):
            inner = _type(getattr(message, f"{holder}_type").elem_type)
            return Type(inner.dtype, inner.shape, (holder, *inner.within))
    if not message.HasField("tensor_type"):
        return Type(Opaque("a map")) if message.HasField("map_type") else UNTYPED
    tensor = message.tensor_type
    return Type(dtype_of(tensor.elem_type), tuple(map(_size, tensor.shape.dim)) if tensor.HasField("shape") else None)


def _size(size: Any) -> int | str | None:
    """Some exporters write -1 for a free size."""
    return size.dim_value if size.HasField("dim_value") and size.dim_value >= 0 else size.dim_param or None
