"""Binding a segment to each set of shapes that it meets."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import Any

from oarlock.backends.device import Binding, Instance, Rebind, Segment, instantiate
from oarlock.errors import OarlockError
from oarlock.ir.dims import Sizes, symbols_in
from oarlock.ir.graph import Graph
from oarlock.ir.recording import Recording, Unrecordable
from oarlock.ir.types import TensorType
from oarlock.runtime.recent import Recent

_KEPT = 48  # They share one arena, so each holds only argument blocks.
_MOST_RECORDINGS = 12
_REACH = 12  # A recording's choices of algorithm serve inputs up to this many times larger or smaller.


class Bindings:
    """Where sizes keep changing, as they do in OCR, the work of binding is recorded once and then replayed."""

    def __init__(self, graph: Graph, segment: Segment) -> None:
        self._graph, self._segment = graph, segment
        self._symbols = list(symbols_in(tuple(expr for node in graph.nodes for expr in node.op.expressions())))
        self._fixed = {
            node: Instance(node, node.op, [x.type for x in node.inputs], [x.type for x in node.outputs])
            for node in graph.nodes
            if not node.expressions()
        }
        self._recent: Recent[Binding] = Recent(_KEPT)
        self._replays: list[tuple[int, Rebind]] = []
        self._misses, self._can_record = 0, True

    def get(self, sizes: Sizes, arrays: Sequence[Any], reports: bool) -> Binding:
        """With `reports`, the binding knows each node's real types, which a replayed one does not."""
        shapes = [array.shape for array in arrays]
        key: Hashable = (reports, *shapes, *[sizes[symbol] for symbol in self._symbols])
        if binding := self._recent.get(key):
            return binding
        binding = None if reports else self._replayed(sizes, shapes)
        return self._recent.put(key, binding or self._segment.bind(*self._instances(sizes, shapes)))

    def _instances(self, sizes: Sizes, shapes: Sequence[Any]) -> tuple[list[Instance], list[TensorType]]:
        given = [TensorType(value.dtype, shape) for value, shape in zip(self._graph.parameters, shapes)]
        types, instances = dict(zip(self._graph.parameters, given)), []
        for node in self._graph.nodes:
            inputs = [types.get(value, value.type) for value in node.inputs]
            if node in self._fixed and inputs == self._fixed[node].inputs:
                instance = self._fixed[node]
            else:
                instance = instantiate(node, inputs, sizes)
                types.update(zip(node.outputs, instance.outputs))
            instances.append(instance)
        return instances, given

    def _replayed(self, sizes: Sizes, shapes: Sequence[tuple[int, ...]]) -> Binding | None:
        self._misses += 1
        numbers = [*[sizes[symbol] for symbol in self._symbols], *[size for shape in shapes for size in shape]]
        volume = sum(map(math.prod, shapes))
        try:
            for recorded, replay in self._replays:
                if recorded <= volume * _REACH and volume <= recorded * _REACH and (binding := replay(numbers)):
                    return binding
            if self._can_record and self._misses > 1 and len(self._replays) < _MOST_RECORDINGS:
                self._replays.append((volume, self._record(numbers)))
                return self._replays[-1][1](numbers)
        except (Unrecordable, TypeError):
            self._instances(sizes, shapes)  # Raises if it was only the message about unsuitable sizes that escaped.
            self._can_record = False
        except (OarlockError, ArithmeticError):
            pass  # Binding in the ordinary way says what is wrong with these sizes.
        return None

    def _record(self, numbers: list[int]) -> Rebind:
        recording = Recording(numbers)
        # Each comparison leaves a guard. A size of 1 and a planned size are constants, and equal sizes are one number.
        given = iter([1 if number == 1 else number for number in recording.arguments])
        sizes = Sizes(zip(self._symbols, given))

        def known(dim: Any, number: Any) -> Any:
            planned = dim if isinstance(dim, int) else sizes.setdefault(dim, number)
            return planned if planned == number else number

        shapes = [tuple(map(known, value.shape, given)) for value in self._graph.parameters]
        return self._segment.record(recording, *self._instances(sizes, shapes))
