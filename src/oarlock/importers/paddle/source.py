"""A Paddle program of either format, as the runtime sees it."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from oarlock.errors import FormatError, InputError
from oarlock.formats.files import Blob
from oarlock.formats.paddle.parameters import read_combined, read_separate
from oarlock.formats.paddle.program import is_computable, numpy_dtype
from oarlock.importers.paddle import families
from oarlock.importers.paddle.frame import Frame
from oarlock.importers.paddle.lod import Lod
from oarlock.importers.paddle.matching import Body, MatchedOp, match_rules
from oarlock.importers.paddle.narrow_weights import narrow_weights, widened
from oarlock.importers.paddle.wiring import Wired
from oarlock.importers.source import RANDOM_STATE, Declared, LearningRate, Lowered, Source
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.constants import Stored
from oarlock.ir.graph import Value
from oarlock.ir.types import FLOAT32, INT64, ListType
from oarlock.packed import MOST_LEVELS, offsets_name

if TYPE_CHECKING:
    import numpy as np

    from oarlock.importers.listing import Assignment, Operation


class PaddleSource(Source):
    digest: bytes  # Set by whoever read the file.

    def __init__(self, wired: Wired) -> None:
        program = self._program = wired.program
        self._aliases, self._output_variables = wired.aliases, [variable for _, variable in wired.outputs]
        self._scratch = wired.scratch
        self._body = match_rules(program.block, program.format, families.find)
        self.label, self.format, self.producer = program.label, program.format, program.producer
        self.op_counts = wired.op_counts
        self.stored = {name: variable for name, variable in program.variables.items() if variable.persistable}
        self.weights = {}
        self._narrow: dict[str, np.ndarray | None] = {}
        state = {*self.stored, RANDOM_STATE} - wired.scratch
        self.written = frozenset(name for op in self._body.ops for name in op.writes if name in state)
        unset = self._read_before_written() if program.format == "ProgramDesc" else []
        self.inputs = [self._declared(name) for name in wired.inputs or unset]
        self.outputs = [self._declared(variable, name) for name, variable in wired.outputs]
        self.variables = {name: self._declared(name) for name in (*self.stored, *unset, *wired.inputs)}
        self.variables[RANDOM_STATE] = Declared(RANDOM_STATE, INT64, (2,))
        for name in (offsets_name(spec.name, n) for spec in self.inputs for n in range(spec.lod_level)):
            self.variables[name] = Declared(name, INT64, (None,))

    @property
    def persistables(self) -> Iterable[str]:
        return self.stored.keys()

    def attach(self, parameters: Blob | Path) -> None:
        """Takes the weights from a combined file, or from a folder with a file for each."""
        if isinstance(parameters, Path):
            self._set_weights(read_separate(parameters, self.stored))
        else:
            self._set_weights(read_combined(parameters, self.stored))

    def unsupported(self) -> Mapping[str, str]:
        found: dict[str, str] = {}
        for op in _walk(self._body):
            if op.signature is None or op.problem:
                where = f"first at {op.origin.where}"
                found.setdefault(op.origin.type, f"{where}: {op.problem}" if op.problem else where)
        return found

    def custom_op_candidates(self) -> Iterable[str]:
        def is_plain(names: Sequence[str]) -> bool:
            variables = [self._program.variables.get(name) for name in names]
            return len(names) == 1 and all(v and v.kind == "tensor" and is_computable(v.dtype) for v in variables)

        unknown = [op for op in _walk(self._body) if op.signature is None]
        unfit = {op.origin.type for op in unknown if op.problem or op.bodies}
        for op in self._program.block.walk():
            if not all(is_plain(names) for names in (*op.inputs.values(), *op.outputs.values()) if any(names)):
                unfit.add(op.type)
        return {op.origin.type for op in unknown} - unfit

    def lower(self, g: GraphBuilder, read: Callable[[str], Value], fetch: Sequence[str] | None) -> Lowered:
        names = self._output_variables if fetch is None else [self._fetchable(name) for name in fetch]
        frame = self._frame(g, read)
        frame.run(g, self._needed_for(names))
        fetched = []
        for name in names:
            value = frame[name]
            if value is None or isinstance(value.type, ListType):
                raise InputError(f"cannot fetch {name!r}: {self.label} leaves no tensor in it")
            fetched.append(value)
        written = {name: x for name, x in frame.values.items() if x and name in self.written}
        offsets = {n: lod.levels for n, name in enumerate(names) if (lod := frame.lods.get(name)) and lod.levels}
        return Lowered(fetched, written, offsets)

    def operations(self) -> tuple[list[Operation], list[str]]:
        from oarlock.importers.paddle import listing

        return list(listing.operations(self._body)), self._output_variables

    def lower_each_op(self, g: GraphBuilder, read: Callable[[str], Value], found: list[Assignment]) -> None:
        from oarlock.importers.paddle import listing

        listing.lower_each_op(g, self._body, self._frame(g, read), found)

    def learning_rates(self) -> list[LearningRate]:
        from oarlock.importers.paddle.learning_rates import learning_rates

        return learning_rates(self._body, self.variables.keys())

    def program_digest(self) -> bytes:
        return self.digest

    def __reduce__(self) -> tuple[Any, ...]:
        inputs = [spec.name for spec in self.inputs]
        outputs = [(spec.name, variable) for spec, variable in zip(self.outputs, self._output_variables)]
        wired = Wired(self._program, self.op_counts, inputs, outputs, self._aliases, self._scratch)
        return PaddleSource, (wired,), (self.weights, self.digest)

    def __setstate__(self, state: tuple[Mapping[str, Stored], bytes]) -> None:
        self._set_weights(state[0])
        self.digest = state[1]

    def _set_weights(self, weights: Mapping[str, Stored]) -> None:
        self.weights, self._narrow = weights, narrow_weights(self._program, weights)
        # Declared as they are stored, so that setting or saving one cannot mistake its integers for its values.
        integers = [name for name, scale in self._narrow.items() if scale is not None]
        retyped = {name: replace(self.variables[name], dtype=weights[name].dtype) for name in integers}
        self.variables = {**self.variables, **retyped}

    def _frame(self, g: GraphBuilder, read: Callable[[str], Value]) -> Frame:
        def initial(name: str) -> Value | None:
            if name in self._narrow:
                return widened(g, read(name), self._narrow[name])
            return read(name) if name in self.variables else None

        lods = {}
        for name in (name for name in self.variables if name not in self.stored and name in self._program.variables):
            if (levels := _fed_levels(read, name)) and (x := read(name)).rank:
                lods[name] = Lod(levels, x.shape[0])  # The runtime has checked them.
        return Frame(self._program, cache(initial), ChainMap(), ChainMap(lods))

    def _fetchable(self, name: str) -> str:
        variable = self._aliases.get(name, name)
        if variable not in self._program.variables:
            raise InputError(f"cannot fetch {name!r}: {self.label} has no variable of that name")
        return variable

    def _needed_for(self, names: Iterable[str]) -> list[MatchedOp]:
        """The ops that lead to `names` or have effects, so that an input that only others read need not be fed."""
        needed, ops = {*names, *self.written}, []
        for op in reversed(self._body.ops):
            if op.bodies or not op.writes or not needed.isdisjoint(op.writes):
                needed.update(op.reads)
                ops.append(op)
        return ops[::-1]

    def _read_before_written(self) -> list[str]:
        """The inputs of a program that has no feed ops."""
        variables, written = self._program.variables, set[str]()
        found: set[str] = set()
        for op in self._body.ops:
            carried = op.writes if op.bodies else ()  # A branch or a loop may set these before it reads them.
            found.update(name for name in op.reads if name not in written and name not in carried)
            written.update(op.writes)
        made = {name for op in self._program.block.walk() for names in op.outputs.values() for name in names}
        found -= made - written  # Results that their ops' rules do not give.
        temporaries = {name: v for name, v in variables.items() if v.kind == "tensor" and not v.persistable}
        return [name for name, v in temporaries.items() if name in found or (v.is_input and name not in written)]

    def _declared(self, name: str, shown: str = "") -> Declared:
        if (variable := self._program.variables.get(name)) is None:
            raise FormatError(f"{self.label} is damaged: it uses {name!r}, which it does not declare")
        dtype = numpy_dtype(variable.dtype, f"{name!r} in {self.label}") if variable.kind == "tensor" else FLOAT32
        return Declared(shown or name, dtype, variable.shape, min(variable.lod_level, MOST_LEVELS))


def _fed_levels(read: Callable[[str], Value], name: str) -> tuple[Value, ...]:
    """Paddle takes the offsets that an input is given, whatever its file declares."""
    levels: list[Value] = []
    with suppress(InputError, KeyError):
        for level in range(MOST_LEVELS):
            levels.append(read(offsets_name(name, level)))
    return tuple(levels)


def _walk(body: Body) -> Iterator[MatchedOp]:
    for op in body.ops:
        yield op
        for inner in op.bodies:
            yield from _walk(inner)
