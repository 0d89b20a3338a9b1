"""Runs a block's ops on IR values in place of arrays, which builds its graph."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from oarlock.errors import FormatError, ShapeError, UnsupportedError
from oarlock.formats.paddle.program import Program, Variable
from oarlock.immutable import immutable
from oarlock.importers.paddle.arguments import Contents, from_attribute, from_tensors
from oarlock.importers.paddle.lod import NO_LOD, Carried, Lod, LodTensor, Sequences
from oarlock.importers.paddle.matching import Body, MatchedOp
from oarlock.importers.paddle.registry import REQUIRED, Form, Parameter, Supplied
from oarlock.importers.source import RANDOM_STATE, importing
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Value
from oarlock.ir.types import FLOAT32, ROUNDED_FLOAT32, ListType

if TYPE_CHECKING:
    from oarlock.importers.paddle.sharing import Call

_UNDECLARED = Variable("other")
_FIRST_WITH_ONLY_TRUE_SCALARS = (2, 6)

# What a rule meets when attributes contradict each other, such as a list that is too short or a stride of 0.
_CONTRADICTIONS = (ArithmeticError, LookupError, ValueError, TypeError, MemoryError)


@dataclass
class Frame:
    """The variables' values at one point of a program."""

    program: Program
    initial: Callable[[str], Contents]
    values: ChainMap[str, Contents]
    lods: ChainMap[str, Lod]  # Empty until some variable has offsets.

    def __getitem__(self, name: str) -> Contents:
        try:
            return self.values[name]
        except KeyError:
            return self.initial(name)

    def tensor(self, name: str) -> Value:
        if (value := self[name]) is None:
            raise UnsupportedError(f"{name!r} has no value here")
        return value

    def variable(self, name: str) -> Variable:
        return self.program.variables.get(name, _UNDECLARED)

    def carried(self, name: str) -> Carried:
        return self[name], self.lods.get(name, NO_LOD)

    def assign(self, name: str, value: Contents, lod: Lod = NO_LOD) -> None:
        self.values[name] = value
        if lod.levels or self.lods:
            self.lods[name] = lod

    def update(self, names: Iterable[str], values: Iterable[Contents]) -> None:
        for name, value in zip(names, values, strict=True):
            self.assign(name, value)

    def enter(self, g: GraphBuilder, body: Body, names: Sequence[str] = (), state: Sequence[Carried] = ()) -> Frame:
        """The variables after `body`, which starts with `names` set to `state`. This frame stays as it is."""
        inner = self.with_values((), ())
        for name, (value, lod) in zip(names, state, strict=True):
            inner.assign(name, value, lod)
        inner.run(g, body.ops)
        return inner

    def with_values(self, names: Sequence[str], values: Sequence[Contents]) -> Frame:
        inner = Frame(self.program, self.initial, self.values.new_child(), self.lods.new_child())
        inner.update(names, values)
        return inner

    def run(self, g: GraphBuilder, ops: Iterable[MatchedOp]) -> None:
        for op in ops:
            with importing(g, op.origin):
                try:
                    self._run(g, op)
                except _CONTRADICTIONS as error:
                    problem = f"{op.origin} has attributes or operands that do not fit together ({error})"
                    raise FormatError(f"{self.program.label}: {problem}") from error

    def _run(self, g: GraphBuilder, op: MatchedOp) -> None:
        if op.signature is None or op.problem:
            raise UnsupportedError(op.problem or "oarlock cannot run this operator")
        axes = op.inputs.get("axis") or op.inputs.get("axes") or ()
        if any((x := self[name]) and not x.is_constant and g.known_elements(x) is None for name in axes):
            self._run_along_given_axes(g, op, axes)
            return
        arguments = {parameter.name: self._argument(g, op, parameter) for parameter in op.signature.parameters}
        if op.shape_note:
            self.values[op.shape_note[0]] = self[op.shape_note[1]]
        call = self._call_with_offsets(g, op, arguments) if self.lods else None
        results = call.run(op.signature.rule) if call else op.signature.rule(g, **arguments)
        for number, (names, result) in enumerate(zip(op.results, results if isinstance(results, tuple) else [results])):
            values = result if isinstance(result, list) else [result]
            if any(names) and result is not None and len(names) != len(values):
                raise ShapeError(f"it makes {len(values)} tensors, but the file expects {len(names)}")
            for name, value in zip(names, values):
                if name and isinstance(value, LodTensor):
                    self.assign(name, self._as_declared(g, name, value.values), value.lod)
                elif name and value is not None:
                    self.assign(
                        name, self._as_declared(g, name, value), call.lod_for(number, value) if call else NO_LOD
                    )
                elif name and self.variable(name).kind == "array":
                    self.assign(name, None)

    def _run_along_given_axes(self, g: GraphBuilder, op: MatchedOp, axes: Sequence[str]) -> None:
        from oarlock.importers.paddle.axes import along_given_axes

        def build(region: GraphBuilder, constants: Sequence[Value]) -> list[Contents]:
            inner = self.with_values(axes, constants)
            inner.run(region, [op])
            return [inner[name] for name in op.writes]

        x, *tensors = (self.tensor(name) for name in ((op.inputs.get("x") or op.reads)[0], *axes))
        adds_axes = op.origin.type.startswith("unsqueeze")
        self.update(op.writes, along_given_axes(g, tensors, x.rank, build, adds_axes=adds_axes))

    def _call_with_offsets(self, g: GraphBuilder, op: MatchedOp, arguments: dict[str, Any]) -> Call | None:
        if not any(self.lods.get(name, NO_LOD).levels for name in op.reads):
            return None
        from oarlock.importers.paddle.sharing import Call

        operands = {parameter: list(map(self.carried, names)) for parameter, names in op.inputs.items()}
        return Call(g, op, self.program.version, arguments, operands)

    def _as_declared(self, g: GraphBuilder, name: str, value: Value) -> Value:
        if not value.rank and self._holds_scalar_as_vector(name):
            value = g.reshape(value, [1])
        if self.variable(name).dtype == "bfloat16" and value.dtype == FLOAT32:
            value = g.cast(value, ROUNDED_FLOAT32)
        if value.node and not value.name:
            value.name = name
        return value

    def _holds_scalar_as_vector(self, name: str) -> bool:
        """Older releases give most scalars the shape [1]. They declare a 0-D one as [], or until 2.1 as [0]."""
        shape = self.variable(name).shape
        return self.program.version < _FIRST_WITH_ONLY_TRUE_SCALARS and len(shape or ()) == 1 and shape != (0,)

    def _argument(self, g: GraphBuilder, op: MatchedOp, parameter: Parameter) -> Any:
        name, form = parameter.name, parameter.form
        if form.element is Context:
            return Context(self, op)
        if form.element is RandomState:
            return RandomState(self)
        try:
            argument = None
            if name in op.inputs:
                tensors: list[Any] = [self._operand(variable, form) for variable in op.inputs[name]]
                if form.element in (LodTensor, Sequences):
                    tensors = [self._lod_tensor(g, variable, form) for variable in op.inputs[name]]
                argument = from_tensors(g, form, tensors)
            elif name in op.attributes:
                argument = from_attribute(form, op.attributes[name])
            return _default(parameter) if argument is None else argument
        except (ShapeError, UnsupportedError) as error:
            raise type(error)(f"{name}: {error}") from None

    def _operand(self, name: str, form: Form) -> Contents:
        value = self[name] if name else None
        if form.element is Contents:
            return value
        if self.variable(name).kind == "array" or (value and isinstance(value.type, ListType)):
            raise UnsupportedError(f"{name!r} is a tensor array, which this operator cannot take")
        if value is None and not form.has_gaps:
            raise UnsupportedError(f"{name!r} has no value here")
        return value

    def _lod_tensor(self, g: GraphBuilder, name: str, form: Form) -> LodTensor:
        from oarlock.importers.paddle.ragged import fitted

        value, lod = self.carried(name)
        assert value
        return fitted(g, LodTensor(value, lod), name) if form.element is Sequences else LodTensor(value, lod)


def _default(parameter: Parameter) -> Any:
    if parameter.default is not REQUIRED:
        return parameter.default
    form = parameter.form
    if form.is_optional or (form.element is Contents and not form.is_list):
        return None
    if form.is_list and form.element in (Value, Contents):
        return []
    raise ShapeError("it is missing or empty")


@immutable
class Context(Supplied):
    """What a rule may ask about its op, beyond operands and attributes. Results are numbered in the rule's order."""

    frame: Frame
    matched: MatchedOp

    @property
    def version(self) -> tuple[int, ...]:
        """Of the Paddle that wrote the file, to compare with such as `(2, 5)`."""
        return self.frame.program.version

    def wants(self, result: int) -> bool:
        return any(self._names(result))

    def count(self, result: int = 0) -> int:
        """How many tensors the file expects in a list result."""
        return len(self._names(result))

    def declared(self, result: int = 0) -> Variable:
        """What the file says of a result. Its dtype and rank are usually true, and its sizes are hints."""
        return self.frame.variable(next(iter(self._names(result)), ""))

    def lod_of(self, parameter: str) -> Lod:
        """The offsets of an operand that is not a tensor, and so cannot arrive as a `LodTensor`."""
        return self.frame.carried(self.matched.inputs[parameter][0])[1]

    def _names(self, result: int) -> tuple[str, ...]:
        return self.matched.results[result] if result < len(self.matched.results) else ()


@immutable
class RandomState(Supplied):
    """The scope's int64 [seed, counter]. A rule that draws reads `value`, and advances it."""

    frame: Frame
    is_random = True

    @property
    def value(self) -> Value:
        state = self.frame[RANDOM_STATE]
        assert state
        return state

    def advance_to(self, state: Value) -> None:
        self.frame.values[RANDOM_STATE] = state
