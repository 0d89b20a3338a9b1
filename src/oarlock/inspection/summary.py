"""What is in a model's file. Nothing is compiled or run, and a model that cannot run has a summary too."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from oarlock.api.model import Model
from oarlock.api.program import Program
from oarlock.errors import FormatError, OarlockError
from oarlock.importers import open_source
from oarlock.importers.listing import Assignment
from oarlock.importers.opening import Location
from oarlock.importers.source import RANDOM_STATE, Declared, Source
from oarlock.inspection.assignments import assignments
from oarlock.ir.builder import GraphBuilder, NeedsFixedInputs
from oarlock.ir.graph import Origin, Value
from oarlock.ir.ops.control import Control
from oarlock.ir.types import TensorType


@dataclass
class Summary:
    source: Source
    problems: list[str] = field(default_factory=list)  # What stops it from running, beside unsupported ops.
    is_refused: bool = False  # Its ops cannot be put together, whatever the inputs' sizes.
    flops: Counter[Origin | None] | None = None  # Known once `measure` has succeeded.
    flops_are_whole: bool = True  # Not so with branches, loops, or sizes that depend on data.
    assignments: list[Assignment] = field(default_factory=list)

    @property
    def parameters(self) -> dict[str, Declared]:
        """The persistable variables. Those of a training program include its optimizer's."""
        return {name: self.source.variables[name] for name in self.source.persistables if name != RANDOM_STATE}

    @property
    def parameter_count(self) -> int:
        return sum(map(self._size, self.parameters.values()))

    @property
    def parameter_bytes(self) -> int:
        return sum(self._size(spec) * spec.dtype.itemsize for spec in self.parameters.values())

    def check_loading(self) -> None:
        """Notes why `load` would refuse a model whose every op has a rule. It plans as `load` does, for free sizes."""
        if self.source.outputs and not self.source.unsupported():
            try:
                Model(Program(self.source), {"device": "reference"})
            except OarlockError as error:
                self.problems.append(str(error))
                self.is_refused = True

    def measure(self, shapes: Mapping[str, tuple[int, ...]]) -> None:
        """Finds each tensor's type and each op's arithmetic, for inputs of these shapes."""
        source, g = self.source, GraphBuilder()

        @cache
        def read(name: str) -> Value:
            if name not in shapes and name in source.weights:
                return g.stored(source.weights[name], name)
            spec = source.variables[name]
            shape = shapes.get(name, tuple(1 if size is None else size for size in spec.shape or ()))
            return g.parameter(TensorType(spec.dtype, shape), name)

        try:
            self.assignments = assignments(source, g, read)
        except OarlockError as error:
            self.problems.append(str(error))
            return
        except NeedsFixedInputs:  # Shapes alone do not say what the model does.
            return
        self.flops = Counter()
        for node in g.graph.nodes:
            flops: Any = node.op.flops([x.type for x in node.inputs], [x.type for x in node.outputs])
            if isinstance(node.op, Control) or not isinstance(flops, int):
                self.flops_are_whole = False
            else:
                self.flops[next(iter(node.origins), None)] += flops

    def _size(self, spec: Declared) -> int:
        weight = self.source.weights.get(spec.name)
        return math.prod(weight.shape if weight else (size or 0 for size in spec.shape or ()))


def summarise(path: Location, params: Location | None) -> Summary:
    try:
        summary = Summary(open_source(path, params))
    except OarlockError as error:  # If only the weights are at fault, the program is still worth seeing.
        source = open_source(path, with_weights=False)
        is_training_program = isinstance(error, FormatError) and not source.outputs and params is None
        return Summary(source, [] if is_training_program else [str(error)])
    summary.check_loading()
    return summary
