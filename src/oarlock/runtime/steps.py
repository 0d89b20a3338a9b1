"""The steps that a plan takes in Python: native segments, reference ops and control flow."""

from __future__ import annotations

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np

from oarlock.backends.device import REFERENCE, BoundSegment, Device, Instance, Resident, blamed, instantiate
from oarlock.engine.budget import BUDGET
from oarlock.errors import InputError, OarlockError
from oarlock.ir.dims import Expr, Sizes, Symbol
from oarlock.ir.graph import Graph, Node, Value
from oarlock.ir.lists import Items
from oarlock.ir.ops.control import Control
from oarlock.ir.ops.sizes import ReadSizes
from oarlock.ir.types import ListType, TensorType
from oarlock.runtime.cost import Meter
from oarlock.runtime.shape_cache import ShapeCache


class Run:
    """What one run has learnt of the symbolic sizes."""

    def __init__(self, meter: Meter | None = None) -> None:
        self.meter, self.budget = meter, BUDGET.get()
        self.sizes = Sizes()
        self._symbols: dict[Any, int] = {}

    def define(self, values: Iterable[tuple[Any, int]]) -> None:
        self._symbols.update(values)
        self.sizes = Sizes(self._symbols)  # Forgets what was worked out from a loop's last turn.

    def learn(self, symbols: Collection[Symbol], types: Iterable[TensorType], arrays: Iterable[Any]) -> None:
        """Takes the values of `symbols` from the shapes of arrays whose types hold them."""
        if symbols:
            shaped = ((type_.shape, array.shape) for type_, array in zip(types, arrays) if type(array) is not Items)
            self.define((dim, size) for dims, sizes in shaped for dim, size in zip(dims, sizes) if dim in symbols)


def on_host(array: Any) -> Any:
    return array.read() if isinstance(array, Resident) else array


class Step(ABC):
    inputs: Sequence[Value]
    outputs: Sequence[Value]

    @abstractmethod
    def __call__(self, run: Run, arrays: list[Any]) -> Sequence[Any]: ...


class SegmentStep(Step):
    """Nodes that a device runs in one call, bound once for each set of shapes."""

    def __init__(self, device: Device, graph: Graph) -> None:
        self.inputs, self.outputs = graph.parameters, graph.results
        self.device, self.segment = device, device.segment(graph)
        self._shapes = ShapeCache(graph, self.segment)

    def __call__(self, run: Run, arrays: list[Any]) -> Sequence[Any]:
        bound = self._shapes.get(run.sizes, [array.shape for array in arrays], run.meter is not None)
        if run.meter is None:
            return bound.run(arrays)
        run.meter.see_segment(self, bound)
        return bound.run(arrays, partial(run.meter.record, self.device.name))

    def bound_to(self, sizes: Sizes, shapes: Sequence[tuple[int, ...]]) -> BoundSegment:
        return self._shapes.get(sizes, shapes, reports=False)


class Region(Protocol):
    """A branch or a loop's body, scheduled."""

    @property
    def sole_segment(self) -> SegmentStep | None: ...

    def __call__(self, run: Run, arguments: Sequence[Any]) -> list[Any]: ...


class NodeStep(Step):
    def __init__(self, node: Node) -> None:
        self.node, self.inputs, self.outputs = node, node.inputs, node.outputs
        self._types = [value.type for value in node.outputs]
        self._defines = frozenset(node.op.defines)


class ReferenceStep(NodeStep):
    """One op, by its NumPy meaning."""

    def __call__(self, run: Run, arrays: list[Any]) -> Sequence[Any]:
        start = time.perf_counter()
        instance = instantiate(self.node, _types_of(self.inputs, arrays), run.sizes)
        if run.budget:
            run.budget.need(sum(map(_known_bytes, instance.outputs)))
        try:
            results = self._evaluate(instance, arrays)
        except OarlockError as error:
            raise blamed(self.node, error) from None
        run.learn(self._defines, self._types, results)
        if run.meter:
            ran = Instance(self.node, instance.op, instance.inputs, _types_of(self.outputs, results))
            run.meter.record(REFERENCE, ran, "numpy", time.perf_counter() - start)
        return results

    def _evaluate(self, instance: Instance, arrays: list[Any]) -> list[Any]:
        return instance.op.evaluate(arrays, instance.outputs)


def _known_bytes(type_: TensorType) -> int:
    """A size that the op itself finds out counts as 1."""
    if isinstance(type_, ListType):
        return 0
    return type_.dtype.itemsize * math.prod(size for size in type_.shape if not isinstance(size, Expr))


def _types_of(values: Sequence[Value], arrays: Sequence[Any]) -> list[TensorType]:
    return [
        value.type if isinstance(value.type, ListType) else TensorType(value.dtype, array.shape)
        for value, array in zip(values, arrays)
    ]


class ReadSizesStep(NodeStep):
    def __call__(self, run: Run, arrays: list[Any]) -> Sequence[Any]:
        assert isinstance(self.node.op, ReadSizes)
        run.define(zip(self.node.op.symbols, map(int, np.nan_to_num(arrays[0]).flat)))
        return ()


class ControlStep(NodeStep):
    def __init__(self, node: Node, schedule: Callable[[Graph], Region]) -> None:
        super().__init__(node)
        assert isinstance(node.op, Control)
        self._regions = [schedule(region) for region in node.op.regions]

    def _holds(self, given: np.ndarray | Resident) -> bool:
        condition = given if type(given) is np.ndarray else on_host(given)
        if condition.size != 1:
            raise blamed(self.node, InputError(f"a condition must be one bool, but has the shape {condition.shape}"))
        return bool(condition.item())


class BranchStep(ControlStep):
    def __call__(self, run: Run, arrays: list[Any]) -> Sequence[Any]:
        results = self._regions[not self._holds(arrays[0])](run, arrays[1:])
        run.learn(self._defines, self._types, results)
        return results
