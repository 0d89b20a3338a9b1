"""An ONNX model as the runtime sees it."""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from oarlock.errors import InputError, UnsupportedError
from oarlock.formats.files import Blob, digest_of
from oarlock.formats.onnx.records import UNTYPED, Graph, Model, Node, Opaque, Type
from oarlock.importers.onnx import rules
from oarlock.importers.onnx.arguments import Item, unsupported
from oarlock.importers.onnx.frame import Frame, RandomState, origin_of
from oarlock.importers.onnx.registry import NEWEST_OPSET, OLDEST_OPSET, RULES, draws, full_name, rule_for
from oarlock.importers.onnx.weights import settings_of, weights_of
from oarlock.importers.onnx.wiring import reads, wired
from oarlock.importers.source import RANDOM_STATE, Declared, Lowered, Source
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Value
from oarlock.ir.types import FLOAT32, INT64, ListType, is_rounded

if TYPE_CHECKING:
    from oarlock.importers.listing import Assignment, Operation


class OnnxSource(Source):
    format = "ONNX"

    def __init__(self, model: Model, file: Blob) -> None:
        self.model, self.file = model, file
        self.label = model.label
        self.producer = f"{model.producer_name or 'an unnamed tool'} {model.producer_version}".strip()
        graph = self._graph = wired(model)
        self._check_opsets()
        self.op_counts = Counter(map(full_name, graph.walk()))
        if self.op_counts.keys() - RULES.keys():
            rules.load_all()
        self.weights = weights_of(model.graph)
        self.settings = settings_of(graph, self.weights)
        self._nodes = [node for node in graph.nodes if self.weights.keys().isdisjoint(node.outputs)]
        self.written = frozenset([RANDOM_STATE] if any(map(draws, self._nodes)) else [])
        self._optional = {name for name, type_ in graph.inputs if type_.within}
        self.inputs = [self._declared(name, type_) for name, type_ in graph.inputs if name not in graph.initializers]
        self.outputs = [self._declared(name, Type(FLOAT32) if x == UNTYPED else x) for name, x in graph.outputs]
        self.variables = {
            RANDOM_STATE: Declared(RANDOM_STATE, INT64, (2,)),
            **{name: Declared(name, x.dtype, x.shape) for name, x in self.weights.items()},
            **{spec.name: spec for spec in self.inputs},
        }

    def unsupported(self) -> Mapping[str, str]:
        found: dict[str, str] = {}
        for node in self._graph.walk():
            if (rule := rule_for(node)) is None:
                found.setdefault(full_name(node), f"first at {origin_of(node).where}")
            elif problem := rule.problem(node):
                found.setdefault(full_name(node), f"first at {origin_of(node).where}: {problem}")
        return found

    def custom_op_candidates(self) -> Iterable[str]:
        unfit = {full_name(node) for node in self._graph.walk() if node.graphs}
        return self.unsupported().keys() - RULES.keys() - unfit

    def lower(self, g: GraphBuilder, read: Callable[[str], Value], fetch: Sequence[str] | None) -> Lowered:
        names = [spec.name for spec in self.outputs] if fetch is None else fetch
        frame = self._frame(read)
        frame.run(g, self._needed_for(names))
        fetched = [self._fetched(frame, name) for name in names]
        state = frame.random_state.latest
        return Lowered(fetched, {RANDOM_STATE: state} if state else {})

    def operations(self) -> tuple[list[Operation], list[str]]:
        return list(_operations(self._nodes, "")), [spec.name for spec in self.outputs]

    def lower_each_op(self, g: GraphBuilder, read: Callable[[str], Value], found: list[Assignment]) -> None:
        from oarlock.importers.listing import Assignment

        frame = self._frame(read)
        for node in self._nodes:
            frame.run(g, [node])
            results = ((name, frame.values.get(name)) for name in node.outputs)
            found += [Assignment(name, origin_of(node), x) for name, x in results if isinstance(x, Value)]

    def program_digest(self) -> bytes:
        return digest_of(self.file)

    def __reduce__(self) -> tuple[Any, ...]:
        return OnnxSource, (self.model, self.file)

    def _check_opsets(self) -> None:
        for opset in {node.opset for node in self._graph.walk() if not node.domain}:
            if not OLDEST_OPSET <= opset <= NEWEST_OPSET:
                raise UnsupportedError(
                    f"{self.label} is for opset {opset}, but oarlock knows opsets {OLDEST_OPSET} to {NEWEST_OPSET}. "
                    "Export it for one of those, or convert it with onnx.version_converter."
                )

    def _declared(self, name: str, type_: Type) -> Declared:
        if "sequence" in type_.within:
            raise UnsupportedError(f"{self.label}: {name!r} is a sequence, but a model may only take and give tensors")
        if isinstance(type_.dtype, Opaque):
            raise unsupported(type_.dtype, f"{self.label}: {name!r}")
        shape = None if type_.shape is None else tuple(size if isinstance(size, int) else None for size in type_.shape)
        names = tuple(size if isinstance(size, str) else "" for size in type_.shape or ())
        return Declared(name, type_.dtype, shape, size_names=names if any(names) else ())

    def _frame(self, read: Callable[[str], Value]) -> Frame:
        def given(name: str) -> Item:
            try:
                return read(name)
            except InputError:
                if name in self._optional:  # One that is not fed is empty.
                    return None
                raise

        bfloat16 = ChainMap({name: is_rounded(x.dtype) for name, x in self.weights.items()})
        return Frame(self._graph, given, RandomState(lambda: read(RANDOM_STATE)), bfloat16)

    def _needed_for(self, names: Iterable[str]) -> list[Node]:
        """The nodes that lead to `names`, so that an input that only others read need not be fed."""
        needed, nodes = set(names), []
        for node in reversed(self._nodes):
            if not needed.isdisjoint(node.outputs):
                needed.update(reads(node))
                nodes.append(node)
        return nodes[::-1]

    def _fetched(self, frame: Frame, name: str) -> Value:
        if name not in frame.values and name not in self.variables and name not in self._graph.initializers:
            raise InputError(f"cannot fetch {name!r}: {self.label} has no value of that name outside its subgraphs")
        item = frame[name]
        if not isinstance(item, Value) or isinstance(item.type, ListType):
            raise InputError(f"cannot fetch {name!r}: it is {'an empty optional' if item is None else 'a sequence'}")
        return item


def _operations(nodes: Iterable[Node], within: str) -> Iterator[Operation]:
    from oarlock.importers.listing import Operation

    for node in nodes:
        origin = origin_of(node)
        for graph in node.graphs:
            yield from _operations(graph.nodes, str(origin))
        inner_results = (name for graph in node.graphs for name, _ in graph.outputs)
        attributes = {key: item for key, item in node.attributes.items() if not isinstance(item, Graph)}
        read, written = tuple(filter(None, (*node.inputs, *inner_results))), tuple(filter(None, node.outputs))
        yield Operation(origin, read, written, attributes, within)
