"""An ONNX model as the runtime sees it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from oarlock.formats.files import Blob, digest_of
from oarlock.formats.onnx.records import Model, Opaque, Type
from oarlock.importers.onnx import rules
from oarlock.importers.onnx.arguments import unsupported
from oarlock.importers.onnx.frame import Frame, RandomState, origin_of
from oarlock.importers.onnx.registry import full_name, rule_for
from oarlock.importers.source import RANDOM_STATE, Declared, Lowered, Source
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Value

if TYPE_CHECKING:
    from oarlock.importers.listing import Assignment, Operation


class OnnxSource(Source):
    format = "ONNX"

    def __init__(self, model: Model, file: Blob) -> None:
        self.model, self._file = model, file
        self.label, self.producer = model.label, f"{model.producer_name} {model.producer_version}".strip()
        graph = self._graph = model.graph
        self._nodes = list(graph.walk())
        self.op_counts = Counter(map(full_name, self._nodes))
        if not all(map(rule_for, self._nodes)):
            rules.load_all()
        self.weights = {name: x for name, x in graph.initializers.items() if not isinstance(x, Opaque)}
        self.written = frozenset()
        self.inputs = [self._declared(*pair) for pair in graph.inputs if pair[0] not in graph.initializers]
        self.outputs = [self._declared(*pair) for pair in graph.outputs]
        self.variables = {name: Declared(name, x.dtype, x.shape) for name, x in self.weights.items()}
        self.variables |= {spec.name: spec for spec in self.inputs}

    def unsupported(self) -> Mapping[str, str]:
        found: dict[str, str] = {}
        for node in self._nodes:
            if (rule := rule_for(node)) is None:
                found.setdefault(full_name(node), f"first at {origin_of(node).where}")
            elif problem := rule.problem(node):
                found.setdefault(full_name(node), f"first at {origin_of(node).where}: {problem}")
        return found

    def lower(self, g: GraphBuilder, read: Callable[[str], Value], fetch: Sequence[str] | None) -> Lowered:
        frame = Frame(read, RandomState(lambda: read(RANDOM_STATE)))
        frame.run(g, self._graph.nodes)
        return Lowered([frame[name] for name in fetch or [spec.name for spec in self.outputs]])

    def operations(self) -> tuple[list[Operation], list[str]]:
        raise NotImplementedError

    def lower_each_op(self, g: GraphBuilder, read: Callable[[str], Value], found: list[Assignment]) -> None:
        raise NotImplementedError

    def program_digest(self) -> bytes:
        return digest_of(self._file)

    def __reduce__(self) -> tuple[Any, ...]:
        return OnnxSource, (self.model, self._file)

    def _declared(self, name: str, type_: Type) -> Declared:
        if type_.within or isinstance(type_.dtype, Opaque):
            problem = Opaque(f"the type {type_.within[0]}") if type_.within else type_.dtype
            raise unsupported(problem, f"{self.label}: {name!r}")
        shape = type_.shape and tuple(size if isinstance(size, int) else None for size in type_.shape)
        names = tuple(size if isinstance(size, str) else "" for size in type_.shape or ())
        return Declared(name, type_.dtype, shape, size_names=names if any(names) else ())
