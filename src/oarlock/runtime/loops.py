"""Running a `While`: turn by turn in Python or, if its body is one segment, many turns in each native call."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock.backends.device import BoundSegment, BoundTurns
from oarlock.engine.memory import aligned_empty
from oarlock.engine.turns import Wiring
from oarlock.errors import InputError
from oarlock.immutable import immutable
from oarlock.ir.dims import Dim, Sizes, Symbol, symbols_in
from oarlock.ir.graph import Graph, Node
from oarlock.ir.ops.control import Buffered, While
from oarlock.locks import ForkSafeLock
from oarlock.runtime.lru_cache import LruCache
from oarlock.runtime.steps import ControlStep, Region, Run, SegmentStep

_FEWEST_TURNS, _MOST_TURNS = 8, 96  # In a call. Binding turns that never come is wasted, so the first calls are short.
_KEPT_CALLS = 20


def _with_room(length: int) -> int:
    return 2 * length + 32


class LoopStep(ControlStep):
    def __init__(self, node: Node, schedule: Callable[[Graph], Region]) -> None:
        super().__init__(node, schedule)
        assert isinstance(node.op, While)
        (self._body,), (body,), self._buffered = self._regions, node.op.regions, node.op.buffered
        self._state_types = [value.type for value in body.parameters[: len(self._types)]]
        self._growing = [each for each in self._buffered if each.axis is not None]
        self._lengths = {self._length_symbol(each): each.length for each in self._growing}
        segment = self._body.sole_segment
        self._native = _NativeLoop(node.op, segment) if segment and _NativeLoop.suits(body, segment) else None

    def needs_on_host(self, parameter: int) -> bool:
        """Whether the loop itself uses that operand's elements. It only hands the others to its body."""
        return self._native is not None or any(each.state == parameter for each in self._buffered)

    def __call__(self, run: Run, arrays: list[Any]) -> Sequence[Any]:
        (condition, *operands), count, turns = arrays, len(self._types), 0
        run.learn(self._defines, self._types, operands)
        if not self._holds(condition):
            return operands[:count]
        for each in self._buffered:
            if each.axis is None:
                operands[each.state] = np.array(operands[each.state], order="C")
        while self._holds(condition):
            if run.budget:
                run.budget.check()
            self._reserve(run, operands, is_first=turns == 0)
            if self._native and run.meter is None:
                done, (condition, *operands[:count]) = self._native(run, operands, turns)
            else:
                done, (condition, *operands[:count]) = 1, self._body(run, operands)
                run.define([(symbol, run.sizes[length]) for symbol, length in self._lengths.items()])
                run.learn(self._defines, self._state_types, operands)
            turns += done
        for each in self._growing:
            operands[each.state] = self._filled(run, each, operands[each.state])
        return operands[:count]

    def _reserve(self, run: Run, operands: list[Any], is_first: bool) -> None:
        """Gives growing state room for the next turn. At first it is not in a buffer of ours, and so must move."""
        short = [x for x in self._growing if is_first or operands[x.state].shape[x.axis] < run.sizes[x.length]]
        for each in short:
            old, shape = operands[each.state], list(operands[each.state].shape)
            shape[each.axis or 0] = _with_room(run.sizes[each.length])
            if run.budget:
                run.budget.need(math.prod(shape) * old.itemsize)
            operands[each.state] = aligned_empty(tuple(shape), old.dtype)
            if run.budget:
                run.budget.hold([operands[each.state]])
            self._filled(run, each, operands[each.state])[...] = self._filled(run, each, old)
        if short:
            run.learn(self._defines, self._state_types, operands)

    def _length_symbol(self, each: Buffered) -> Any:
        return self._types[each.state].shape[each.axis or 0]

    def _filled(self, run: Run, each: Buffered, buffer: np.ndarray) -> np.ndarray:
        return buffer[(*[slice(None)] * (each.axis or 0), slice(run.sizes[self._length_symbol(each)]))]


@immutable
class _Call:
    turns: BoundTurns
    sizes: list[dict[Symbol, int]]  # Of the state, after each turn.


class _NativeLoop:
    """A segment's shapes follow from the last turn's and not from data. So the next turns can be bound ahead."""

    def __init__(self, op: While, step: SegmentStep) -> None:
        (body,), self._step = op.regions, step
        state, ends = body.parameters[: len(op.types)], body.results[1:]
        self._inputs = [body.parameters.index(x) for x in step.inputs]
        self._outputs = [step.outputs.index(x) if x in step.outputs else None for x in body.results]
        carried = [(n, self._outputs[1 + at]) for n, at in enumerate(self._inputs) if at < len(state)]
        condition = step.outputs.index(body.results[0])
        self._wiring = Wiring(len(step.inputs), condition, [(n, out) for n, out in carried if out is not None])

        pairs = (pair for before, after in zip(state, ends) for pair in zip(before.shape, after.shape))
        self._next: dict[Any, Dim] = {old: new for old, new in pairs if old in op.symbols}
        self._capacities: dict[Any, Dim] = {}  # By the length that each holds.
        for each in op.buffered:
            if each.axis is not None:
                length = op.types[each.state].shape[each.axis]
                self._next[length], self._capacities[length] = each.length, state[each.state].shape[each.axis]
        self._symbols = list(symbols_in((*self._next, *[size for node in body.nodes for size in node.expressions()])))
        self._calls: LruCache[_Call] = LruCache(_KEPT_CALLS)
        self._lock = ForkSafeLock()

    @staticmethod
    def suits(body: Graph, step: SegmentStep) -> bool:
        """Whether the segment makes the condition, and all state that does not simply stay."""
        condition, *ends = body.results
        is_made = all(new in step.outputs or new is old for old, new in zip(body.parameters, ends))
        return step.segment.can_loop and is_made and condition in step.outputs and condition.size == 1

    def __call__(self, run: Run, operands: list[Any], turns: int) -> tuple[int, list[Any]]:
        """Runs some turns, and gives their number and the last one's results."""
        count = min(max(turns, _FEWEST_TURNS), _MOST_TURNS)
        key = count, *[run.sizes[symbol] for symbol in self._symbols]
        if (call := self._calls.get(key)) is None:
            call = self._bind(dict(zip(self._symbols, key[1:])), count)
            with self._lock.current:
                self._calls.put(key, call)
        done, outputs = call.turns.run([operands[n] for n in self._inputs])
        run.define(call.sizes[done - 1].items())
        return done, [operands[n - 1] if out is None else outputs[out] for n, out in enumerate(self._outputs)]

    def _bind(self, known: dict[Symbol, int], count: int) -> _Call:
        """It stops early where a buffer is full, or sizes grow so fast that turns which never come would be costly."""
        sizes, bound, after = Sizes(known), list[BoundSegment](), list[dict[Symbol, int]]()
        limits = {old: _with_room(sizes[new]) for old, new in self._next.items()}
        limits |= {length: sizes[capacity] for length, capacity in self._capacities.items()}
        while len(bound) < count:
            state = {old: sizes[new] for old, new in self._next.items()}
            if bound and any(state[symbol] > limit for symbol, limit in limits.items()):
                break
            try:
                bound.append(self._step.bound_to(sizes, [sizes.substitute(x.shape) for x in self._step.inputs]))
            except InputError:
                if bound:  # The loop may well end before that turn.
                    break
                raise
            after.append(state)
            sizes = Sizes(known | state)
        return _Call(self._step.segment.join(bound, self._wiring), after)
