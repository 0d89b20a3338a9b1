"""Runs a model's functions on symbolic tensors. Tuples, Python values and calls vanish, and IR is what is left."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from oarlock.errors import ShapeError, UnsupportedError
from oarlock.formats.files import FileTensor
from oarlock.formats.mindir.records import Function, Model, Node, Token
from oarlock.importers.mindir import merging, rules
from oarlock.importers.mindir.arguments import as_tensor
from oarlock.importers.mindir.calls import CallGraph
from oarlock.importers.mindir.memory import Cell, Memory, in_cells
from oarlock.importers.mindir.operators import apply_operator
from oarlock.importers.mindir.outcomes import RETURN, Choice, Closure, Jump, Outcome
from oarlock.importers.mindir.registry import RULES
from oarlock.importers.source import RANDOM_STATE, importing
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Origin, Value
from oarlock.ir.ops.control import Check
from oarlock.ir.types import BOOL
from oarlock.limits import DEEPEST_CALLS, MOST_ITEMS

STRUCTURAL = frozenset(
    ["MakeTuple", "make_tuple", "MakeList", "make_list", "RealMakeTuple", "Depend", "UpdateState", "Partial", "Switch",
     "switch_layer", "SwitchLayer", "JoinedStr", "raise"]
)  # fmt: skip

_LONGEST_MESSAGE = 1000  # Characters.
_MOST_UNROLLED = 16  # Turns of a loop whose course is known.
_VISITS_PER_NODE = 200  # Each level of loops builds its body a few times.


def load_all_rules() -> None:
    """Most models start sooner without the rarer families."""
    from oarlock.importers.mindir import spectra  # noqa: F401

    rules.load_all()


def supported_ops() -> list[str]:
    load_all_rules()
    return sorted(STRUCTURAL | RULES.keys(), key=str.lower)


def origin_of(node: Node) -> Origin:
    return Origin(
        node.operator or "call", f"{node.output!r} in {node.scope}" if node.scope else repr(node.output), node.output
    )


class _Failed(Exception):
    """Every path through a call fails, so nothing after it runs."""


class Evaluator:
    def __init__(self, model: Model, calls: CallGraph, root: GraphBuilder, weights: dict[str, Cell]) -> None:
        """`weights` are by their full names, and have the generator's state among them."""
        self._calls, self._root = calls, root
        self._globals: dict[str, Any] = {name: Closure(function) for name, function in model.functions.items()}
        self._globals.update({name: _loaded(root, item) for name, item in model.constants.items()}, **weights)
        self._running: set[Function] = set()
        self._depth = 0
        self._last_failure = ""
        self._visits_left = _VISITS_PER_NODE * (500 + sum(len(block.nodes) for block in calls.blocks.values()))
        self.seen: dict[str, Callable[[], Any]] = {}  # The result of each node that every run reaches.

    def call(self, g: GraphBuilder, callee: Any, arguments: tuple[Any, ...], memory: Memory) -> Any:
        """The result of a function value. What it writes goes into `memory`."""
        outcome = self._run(g, self._jump(g, callee, arguments, memory), self._calls.blocks.keys())
        if RETURN not in outcome.jumps:
            raise _Failed
        memory.update(outcome.memory)
        return outcome.jumps[RETURN].arguments[0]

    def evaluate(self, main: Function, inputs: Sequence[Cell], memory: Memory) -> Any:
        try:
            return self.call(self._root, Closure(main), tuple(inputs), memory)
        except _Failed:
            raise ShapeError(self._last_failure) from None

    # Jumps, into branches and loops

    def _run(self, g: GraphBuilder, outcome: Outcome, within: Set[Function]) -> Outcome:
        """Follows jumps until none leads to a function `within`. Where paths meet again, the rest is built once."""
        with self._nested():
            while pending := [target for target in outcome.jumps if target and target in within]:
                ahead = {function: self._calls.reachable(function, within) | {function} for function in pending}
                first = max(pending, key=lambda function: len(ahead[function]))  # So no other comes before it.
                if cycle := self._calls.cycle(first, within):
                    outcome = self._loop(g, outcome, self._calls.head(first, cycle), cycle)
                elif len(outcome.jumps) == 1:
                    outcome = self._step(g, first, outcome)
                else:
                    own = ahead.pop(first)
                    rivals = set().union(*ahead.values())
                    outcome = self._branch(g, outcome, first, own - rivals, rivals - own)
            return outcome

    def _branch(
        self, g: GraphBuilder, outcome: Outcome, first: Function, own: Set[Function], rivals: Set[Function]
    ) -> Outcome:
        """Takes the jump to `first`, if it is the one, and otherwise the rest, each as far as its own functions go."""
        return merging.branch(
            g,
            outcome.guard(g, first),
            lambda region: self._run(region, self._step(region, first, outcome), own),
            lambda region: self._run(region, outcome.keeping(lambda target: target is not first), rivals),
        )

    def _loop(self, g: GraphBuilder, outcome: Outcome, head: Function, cycle: Set[Function]) -> Outcome:
        """The head goes before the loop and again at the end of its body, so that a plain `while` holds no branch."""

        def test(region: GraphBuilder, before: Outcome) -> Outcome:
            return self._branch(region, before, head, set(), set())

        def turn(region: GraphBuilder, before: Outcome) -> Outcome:
            return test(region, self._run(region, before, cycle - {head}))

        outcome = test(g, outcome)
        for _ in range(_MOST_UNROLLED):  # MindSpore's layers loop over a shape's axes, when it cannot tell how many.
            if len(outcome.jumps) == 1 and outcome.jumps.keys() <= cycle and outcome.counts_in_python():
                outcome = turn(g, outcome)
        if cycle.isdisjoint(outcome.jumps):
            return outcome
        with importing(g, Origin("while", repr(head.name))):
            outcome = merging.loop(g, outcome, cycle, turn)
            if not outcome.jumps:
                raise UnsupportedError("the loop never ends")
        return outcome

    def _jump(self, g: GraphBuilder, callee: Any, arguments: tuple[Any, ...], memory: Memory) -> Outcome:
        """A choice between going on and raising is an argument check, which needs no branch."""
        outcome = self._targets(g, callee, arguments, memory)
        raising = [target for target in outcome.jumps if target and self._calls.blocks[target].raises]
        if len(outcome.jumps) != 2 or len(raising) != 1:
            return outcome
        self._step(g.region(), raising[0], outcome)  # For its message.
        (other,) = outcome.jumps.keys() - raising
        g.emit(Check(self._last_failure), [outcome.guard(g, other)])
        return outcome.keeping(lambda target: target is other)

    def _targets(self, g: GraphBuilder, callee: Any, arguments: tuple[Any, ...], memory: Memory) -> Outcome:
        """A jump to each function that `callee` may be."""
        if isinstance(callee, Closure):
            return Outcome({callee.function: Jump(callee.arguments + arguments)}, memory)
        if not isinstance(callee, Choice):
            raise ShapeError("it calls something that is not a function")
        self._spend(1)  # Choices among choices can double at every node.
        with self._nested():
            then, otherwise = (self._targets(g, side, arguments, memory) for side in (callee.then, callee.otherwise))
        jumps = [*then.jumps.items(), *otherwise.jumps.items()]
        if len(jumps) > 2 or then.jumps.keys() == otherwise.jumps.keys():
            return merging.branch(g, callee.condition, lambda _: then, lambda _: otherwise)
        guards = callee.condition, g.elementwise("not", callee.condition)
        return Outcome({target: replace(jump, guard=guard) for (target, jump), guard in zip(jumps, guards)}, memory)

    def _spend(self, visits: int) -> None:
        self._visits_left -= visits
        if self._visits_left < 0:
            raise UnsupportedError("its calls and loops unfold without end, or nest too deeply to plan")

    @contextmanager
    def _nested(self) -> Iterator[None]:
        if self._depth == DEEPEST_CALLS:
            raise UnsupportedError(f"its calls, branches and loops nest more than {DEEPEST_CALLS} deep")
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1

    # One function

    def _step(self, g: GraphBuilder, function: Function, outcome: Outcome) -> Outcome:
        """Evaluates one function, up to its result or its tail call."""
        block, arguments = self._calls.blocks[function], outcome.jumps[function].arguments
        if function in self._running:
            raise UnsupportedError(f"{function.name!r} calls itself and then goes on; write the recursion as a loop")
        if len(arguments) != len(function.inputs):
            raise ShapeError(f"{function.name!r} takes {len(function.inputs)} arguments, but gets {len(arguments)}")
        self._spend(1 + len(block.nodes))
        memory, local = Memory(outcome.memory), dict(zip(function.inputs, arguments))

        def look_up(name: str) -> Any:
            """Each use of a constant is a new tensor: `i = Tensor(0)` in a loop starts afresh after `i += 1`."""
            return local[name] if name in local else in_cells(self._globals[name])

        def arguments_of(node: Node) -> tuple[Any, ...]:
            return tuple(map(look_up, node.inputs))

        self._running.add(function)
        try:
            for node in block.nodes:
                if node.operator:
                    with importing(g, origin_of(node)):
                        local[node.output] = self._operator(g, node, arguments_of(node), memory)
                else:
                    local[node.output] = self.call(g, look_up(node.callee), arguments_of(node), memory)
                _check_size(local[node.output])
                if g is self._root:
                    self.seen[node.output] = memory.snapshot(g, local[node.output])
            if block.jump:
                return self._jump(g, look_up(block.jump.callee), arguments_of(block.jump), memory)
            return Outcome({RETURN: Jump((look_up(function.output),))}, memory)
        except _Failed:
            return Outcome({}, memory)
        except ShapeError as error:  # A fault only of the runs that come this way.
            if g is self._root:
                raise
            self._last_failure = str(error)
            g.emit(Check(self._last_failure), [g.constant(False)])
            return Outcome({}, memory)
        finally:
            self._running.remove(function)

    def _operator(self, g: GraphBuilder, node: Node, inputs: tuple[Any, ...], memory: Memory) -> Any:
        match node.operator, inputs:
            case "MakeTuple" | "make_tuple" | "MakeList" | "make_list" | "RealMakeTuple", _:
                return inputs
            case "TupleGetItem", (tuple(items), int(index)) if -len(items) <= index < len(items):
                return items[index]  # The very cell, not a copy.
            case "Depend", (item, *_):
                return item
            case "UpdateState", _:
                return Token()
            case "Partial", (Closure(function, bound), *more):
                return Closure(function, (*bound, *more))
            case "Switch", (condition, then, otherwise):
                return _chosen(g, _truth(g, memory.read(g, condition)), then, otherwise, memory)
            case "SwitchLayer" | "switch_layer", (index, (*others, last)):
                return _chosen_layer(g, as_tensor(g, memory.read(g, index)), others, last, memory)
            case "JoinedStr", _:
                return "".join("?" if isinstance(item, Cell) else str(item) for item in inputs)[:_LONGEST_MESSAGE]
            case "raise", _:
                raise ShapeError(": ".join(item for item in inputs[:2] if isinstance(item, str)))
        if node.operator not in RULES:
            raise ShapeError("its inputs are not of the kinds that it takes")
        attributes = {name: _loaded(g, item) for name, item in node.attributes.items()}
        operands = [item for item in inputs if not isinstance(item, Token)]
        return apply_operator(g, node, operands, attributes, memory, self._globals[RANDOM_STATE])


def _loaded(g: GraphBuilder, item: Any) -> Any:
    if isinstance(item, tuple):
        return tuple([_loaded(g, part) for part in item])
    return g.stored(item) if isinstance(item, FileTensor) else item


def _check_size(item: Any) -> None:
    """Tuples of tuples can double at every node."""
    level, count = [item], 0
    for _ in range(DEEPEST_CALLS):
        count += sum(len(part) for part in level if isinstance(part, tuple))
        if count > MOST_ITEMS:
            break
        if not (level := [inner for part in level if isinstance(part, tuple) for inner in part]):
            return
    raise UnsupportedError(f"a sequence has over {MOST_ITEMS} items, or nests more than {DEEPEST_CALLS} deep")


def _truth(g: GraphBuilder, condition: Any) -> Value:
    return g.reshape(g.cast(as_tensor(g, condition), BOOL), ())


def _chosen(g: GraphBuilder, condition: Value, then: Any, otherwise: Any, memory: Memory) -> Any:
    if condition.is_constant:
        return then if condition.array else otherwise
    if isinstance(then, Closure | Choice):
        return Choice(condition, then, otherwise)
    first, second = (Outcome({RETURN: Jump((item,))}, memory) for item in (then, otherwise))
    return merging.branch(g, condition, lambda _: first, lambda _: second).jumps[RETURN].arguments[0]


def _chosen_layer(g: GraphBuilder, index: Value, others: Sequence[Any], last: Any, memory: Memory) -> Any:
    count = len(others) + 1
    index = g.reshape(g.gather(g.iota(count), index, 0), ())  # Checks the range, and counts from the end.
    for n, layer in enumerate(others):
        last = _chosen(g, g.elementwise("eq", index, n), layer, last, memory)
    return last
