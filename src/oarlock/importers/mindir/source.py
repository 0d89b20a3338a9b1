"""A MindIR model as the runtime sees it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from oarlock.errors import InputError, UnsupportedError
from oarlock.formats.files import Blob, FileTensor, digest_of
from oarlock.formats.mindir.records import Model, Node, Opaque, Recorded, RecordedType
from oarlock.importers.mindir.arguments import as_tensor, flattened, number_dtype
from oarlock.importers.mindir.calls import CallGraph
from oarlock.importers.mindir.evaluator import STRUCTURAL, Evaluator, load_all_rules, origin_of
from oarlock.importers.mindir.memory import Cell, Memory
from oarlock.importers.mindir.merging import Mismatch
from oarlock.importers.mindir.registry import RULES
from oarlock.importers.source import RANDOM_STATE, Declared, LearningRate, Lowered, Source
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.dims import Expr
from oarlock.ir.graph import Value
from oarlock.ir.types import INT64

if TYPE_CHECKING:
    from oarlock.importers.listing import Assignment, Operation


class MindIRSource(Source):
    format = "MindIR"

    def __init__(self, model: Model, file: Blob) -> None:
        self._file = file
        self._model, self._calls = model, CallGraph(model)
        self._operators = [node for function in model.functions.values() for node in function.nodes if node.operator]
        self.label, self.producer = model.label, f"MindSpore {model.release}"
        self.op_counts = Counter(node.operator for node in self._operators)
        if self.op_counts.keys() - RULES.keys() - STRUCTURAL:
            load_all_rules()
        self.weights = {weight.name: weight.tensor for weight in model.weights.values()}
        if len(self.weights) < len(model.weights):
            raise UnsupportedError(f"{self.label} has several weights of one name; give each parameter its own")
        self.written = frozenset(self._written_variables())
        self.inputs = list(map(self._declared, self._input_names(), model.main.inputs.values()))
        self.outputs = [self._declared(f"output_{n}", t) for n, t in enumerate(flattened(self._result_type()))]
        self.variables = {
            **{name: Declared(name, tensor.dtype, tensor.shape) for name, tensor in self.weights.items()},
            **{name: spec for full, spec in zip(model.main.inputs, self.inputs) for name in (full, spec.name)},
            RANDOM_STATE: Declared(RANDOM_STATE, INT64, (2,)),
        }

    def unsupported(self) -> Mapping[str, str]:
        found: dict[str, str] = {}
        for node in self._operators:
            if node.operator in RULES:
                if unknown := RULES[node.operator].unknown(node.attributes):
                    found.setdefault(node.operator, f"unknown attributes {unknown}, at {origin_of(node).where}")
            elif node.operator not in STRUCTURAL:
                found.setdefault(node.operator, f"first at {origin_of(node).where}")
        return found

    def custom_op_candidates(self) -> Iterable[str]:
        return self.unsupported().keys() - RULES.keys()

    def lower(self, g: GraphBuilder, read: Callable[[str], Value], fetch: Sequence[str] | None) -> Lowered:
        def variable(name: str) -> Cell:
            return Cell(lambda _: read(name))

        cells = {name: variable(name) for name in (*self.weights, RANDOM_STATE, *(spec.name for spec in self.inputs))}
        weights = {full: cells[weight.name] for full, weight in self._model.weights.items()}
        weights[RANDOM_STATE] = cells[RANDOM_STATE]
        evaluator, memory = Evaluator(self._model, self._calls, g, weights), Memory()
        try:
            result = evaluator.evaluate(self._model.main, [cells[spec.name] for spec in self.inputs], memory)
        except Mismatch:
            for size in (size for parameter in g.graph.parameters for size in parameter.shape):
                g.fixed(size)  # Real sizes may settle which path is taken.
            raise
        outputs = {f"output_{n}": item for n, item in enumerate(flattened(memory.read(g, result)))}

        def fetched(name: str) -> Value:
            if name in outputs:
                return as_tensor(g, outputs[name])
            if name in self.variables:
                return memory.read(g, cells[self.variables[name].name])
            return self._node_value(g, evaluator, name)

        written = {name: memory.read(g, cells[name]) for name in (*self.weights, RANDOM_STATE) if cells[name] in memory}
        if stray := written.keys() - self.written:
            raise UnsupportedError(f"it writes to the weights {sorted(stray)} in a way that cannot be traced")
        return Lowered(list(map(fetched, outputs if fetch is None else fetch)), written)

    def operations(self) -> tuple[list[Operation], list[str]]:
        from oarlock.importers.mindir import listing

        return listing.operations(self, self._model)

    def lower_each_op(self, g: GraphBuilder, read: Callable[[str], Value], found: list[Assignment]) -> None:
        from oarlock.importers.mindir import listing

        listing.lower_each_op(g, self, self._model, self._calls, read, found)

    def learning_rates(self) -> list[LearningRate]:
        from oarlock.importers.mindir.learning_rates import learning_rates

        return learning_rates(self._model, self.written)

    def program_digest(self) -> bytes:
        return digest_of(self._file)

    def __reduce__(self) -> tuple[Any, ...]:
        return MindIRSource, (self._model, self._file)

    def _node_value(self, g: GraphBuilder, evaluator: Evaluator, name: str) -> Value:
        """A node goes by its full name, or by what follows its graph's name."""
        nodes = (node.output for function in self._model.functions.values() for node in function.nodes)
        full = next((full for full in nodes if name in (full, full.partition(":")[2])), None)
        if full is None:
            raise InputError(f"{self.label} has no input, weight, output or node named {name!r}")
        if full not in evaluator.seen:
            raise InputError(f"{name!r} is inside a branch or a loop, so it cannot be fetched")
        item = evaluator.seen[full]()
        if not isinstance(item, Value) and not _is_numeric(item):
            raise InputError(f"{name!r} is not a tensor, so it cannot be fetched")
        return as_tensor(g, item)

    def _input_names(self) -> list[str]:
        """Short names, where they are not ambiguous."""
        short = [name.rpartition(":")[2] for name in self._model.main.inputs]
        uses = Counter([*short, *self.weights])
        return [name if uses[name] == 1 else full for name, full in zip(short, self._model.main.inputs)]

    def _declared(self, name: str, type_: Any) -> Declared:
        if not isinstance(type_, Recorded):
            raise UnsupportedError(f"{self.label}: {name!r} is not a tensor. Export the model with tensors only.")
        if isinstance(type_.dtype, Opaque):
            raise UnsupportedError(f"{self.label}: {name!r} has {type_.dtype.description}, which is not supported")
        return Declared(name, type_.dtype, type_.shape)

    def _result_type(self) -> RecordedType:
        model = self._model
        types = {name: _type_of(item) for name, item in model.constants.items()}
        types.update({name: _type_of(weight.tensor) for name, weight in model.weights.items()}, **model.main.inputs)
        for node in model.main.nodes:
            types[node.output] = node.type
        return types.get(model.main.output)

    def _written_variables(self) -> Iterator[str]:
        """A write may reach a weight by way of calls and views. Any that is handed on like that may be its target."""
        writes: list[str] = []
        for node in self._operators:
            if rule := RULES.get(node.operator):
                known = [self._model.constants.get(name, name) for name in node.inputs]
                places, draws = rule.effects(known, node.attributes)
                writes += [name for n, name in enumerate(node.inputs) if n in places or (rule.writes and not n)]
                if draws:
                    yield RANDOM_STATE
        if not writes:
            return
        makers = {node.output: node for function in self._model.functions.values() for node in function.nodes}
        targets = {_source_of(name, makers) for name in writes}
        if any(name not in self._model.weights and _may_hand_on(makers.get(name)) for name in targets):
            targets.update(name for node in makers.values() if _may_hand_on(node) for name in node.inputs)
            targets.update([_source_of(name, makers) for name in targets])
        yield from (weight.name for name, weight in self._model.weights.items() if name in targets)


def _may_hand_on(node: Node | None) -> bool:
    """Whether a value may be a tensor from elsewhere. One with no node is a function's input."""
    return node is None or node.operator in ("", "TupleGetItem", *STRUCTURAL - {"UpdateState"})


def _source_of(name: str, makers: Mapping[str, Node]) -> str:
    """The value whose memory `name` shares."""
    for _ in makers:  # A damaged file could go round in circles.
        node = makers.get(name)
        rule = RULES.get(node.operator) if node else None
        if not (node and node.inputs and (node.operator == "Depend" or (rule and (rule.writes or rule.is_view)))):
            break
        name = node.inputs[0]
    return name


def _type_of(constant: Any) -> RecordedType:
    if isinstance(constant, tuple):
        return tuple(map(_type_of, constant))
    if isinstance(constant, FileTensor):
        return Recorded(constant.dtype, constant.shape)
    return Recorded(number_dtype(constant), ()) if isinstance(constant, int | float) else None


def _is_numeric(item: Any) -> bool:
    return all(isinstance(part, int | float | Expr) for part in flattened(item)) and item is not None
