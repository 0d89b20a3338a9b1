"""Binding a segment to each set of shapes that it meets."""

from __future__ import annotations

import math
import warnings
from collections import deque
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from oarlock.backends.device import BoundSegment, Instance, Rebind, Segment, instantiate
from oarlock.engine.budget import BUDGET
from oarlock.ir.dims import Expr, Sizes, symbols_in
from oarlock.ir.graph import Graph
from oarlock.ir.recording import Recording, Unrecordable
from oarlock.ir.types import TensorType
from oarlock.locks import ForkSafeLock
from oarlock.runtime import log
from oarlock.runtime.lru_cache import LruCache

_KEPT_SHAPES = 48  # Arenas belong to runs, so each of these holds only argument blocks.
_KEPT_RECORDINGS = 12
_REACH = 12  # A recording's choices of algorithm serve inputs up to this many times larger or smaller.
_LONGEST_PAUSE = 64  # Shapes.


@dataclass(frozen=True, eq=False)
class _Replay:
    volume: int  # Of the inputs that it was recorded on.
    rebind: Rebind


class ShapeCache:
    """The first shapes are lowered in the ordinary way. After that a lowering is recorded, and later shapes replay it.

    A recording costs about three lowerings. So where recordings keep failing to serve the next shape, there is a
    growing pause between them, which the debug log reports.
    """

    def __init__(self, graph: Graph, segment: Segment) -> None:
        self._graph, self._segment = graph, segment
        self._symbols = list(symbols_in(tuple(expr for node in graph.nodes for expr in node.op.expressions())))
        self._static = {
            node: Instance(node, node.op, [x.type for x in node.inputs], [x.type for x in node.outputs])
            for node in graph.nodes
            if not node.expressions()
        }
        self._bound: LruCache[BoundSegment] = LruCache(_KEPT_SHAPES)
        self._replays: deque[_Replay] = deque(maxlen=_KEPT_RECORDINGS)
        self._pause = 1  # How many more shapes to lower before the next recording.
        self._unrewarded = 0  # Recordings since the last replay.
        self._lock = ForkSafeLock()  # A run at known shapes never takes it.

    def get(self, sizes: Sizes, shapes: Sequence[tuple[int, ...]], reports: bool) -> BoundSegment:
        """With `reports`, the result knows each node's real types, which a replayed one does not."""
        key: Hashable = (reports, *shapes, *[sizes[symbol] for symbol in self._symbols])
        if bound := self._bound.get(key):
            return bound
        if budget := BUDGET.get():  # Lowering makes tables that grow with the sizes, so it must not see huge ones.
            budget.need(max([itemsize * math.prod(sizes.substitute(shape)) for itemsize, shape in self._results]))
        with self._lock.current:
            if bound := self._bound.get(key):
                return bound
            if self._segment.can_replay and not reports:
                bound = self._replayed(sizes, shapes)
            return self._bound.put(key, bound or self._segment.bind(*self._instances(sizes, shapes)))

    @cached_property
    def _results(self) -> set[tuple[int, Any]]:
        """The item sizes and shapes of what the nodes make."""
        return {(0, ()), *((x.dtype.itemsize, x.shape) for node in self._graph.nodes for x in node.outputs)}

    def _instances(self, sizes: Sizes, shapes: Sequence[Any]) -> tuple[list[Instance], list[TensorType]]:
        given = [TensorType(value.dtype, shape) for value, shape in zip(self._graph.parameters, shapes)]
        types, instances = dict(zip(self._graph.parameters, given)), []
        for node in self._graph.nodes:
            inputs = [types.get(value, value.type) for value in node.inputs]
            if node in self._static and inputs == self._static[node].inputs:
                instance = self._static[node]
            else:
                instance = instantiate(node, inputs, sizes)
                types.update(zip(node.outputs, instance.outputs))
            instances.append(instance)
        return instances, given

    def _replayed(self, sizes: Sizes, shapes: Sequence[tuple[int, ...]]) -> BoundSegment | None:
        numbers = [*[sizes[symbol] for symbol in self._symbols], *[size for shape in shapes for size in shape]]
        volume = sum(map(math.prod, shapes))
        for replay in self._replays:
            is_near = replay.volume <= volume * _REACH and volume <= replay.volume * _REACH
            if is_near and (bound := replay.rebind(numbers)):
                self._pause = self._unrewarded = 0
                return bound
        if self._pause:
            self._pause -= 1
            log.describe_shapes("lowered", shapes)
            return None
        try:
            self._replays.append(_Replay(volume, self._record(numbers)))
        except Unrecordable as error:
            self._pause = _LONGEST_PAUSE
            message = f"new shapes are slower than they should be, by a fault in oarlock: {error}"
            warnings.warn(message, RuntimeWarning, stacklevel=1)
            return None
        log.describe_shapes("recorded", shapes)
        self._unrewarded += 1
        self._pause = min(2**self._unrewarded // 8, _LONGEST_PAUSE)
        return self._replays[-1].rebind(numbers)

    def _record(self, numbers: list[int]) -> Rebind:
        recording = Recording(numbers)
        # Each comparison leaves a guard. A size of 1 and a planned size are constants, and equal sizes are one number.
        given = iter([1 if number == 1 else number for number in recording.arguments])
        sizes = Sizes(zip(self._symbols, given))

        def known(dim: Any, number: Any) -> Any:
            planned = sizes.setdefault(dim, number) if isinstance(dim, Expr) else dim
            return planned if planned == number else number

        shapes = [tuple(map(known, value.shape, given)) for value in self._graph.parameters]
        return self._segment.record(recording, *self._instances(sizes, shapes))
