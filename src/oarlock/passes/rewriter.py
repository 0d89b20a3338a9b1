"""The driver of rewrites: it copies a graph node by node, and lets each rewrite offer something better."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from oarlock.immutable import immutable
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.emitter import Emitter
from oarlock.ir.graph import Graph, Value
from oarlock.ir.op import Op
from oarlock.ir.ops.control import Control
from oarlock.passes.log import current_log
from oarlock.passes.prune import prune


@immutable
class Rewrite:
    """`apply(g, op, *operands)` gives a replacement for an op of one of `kinds`, or None to decline."""

    kinds: tuple[type[Op], ...]
    apply: Callable[..., Value | None]

    @property
    def name(self) -> str:
        return self.apply.__name__


def rewrite(*kinds: type[Op]) -> Callable[[Callable[..., Value | None]], Rewrite]:
    return lambda function: Rewrite(kinds, function)


class Rewriter(GraphBuilder):
    """A builder that offers each op to the rewrites first, including the ops that they themselves build.

    So a rewrite sees operands that are already rewritten, and one pass carries a change through the whole graph.
    """

    def __init__(self, parent: Emitter | None = None, rewrites: Sequence[Rewrite] = ()) -> None:
        super().__init__(parent)
        self.uses: Counter[Value] = Counter()
        self._rewrites_for: Callable[[type], list[Rewrite]] = cache(
            lambda kind: [each for each in rewrites if issubclass(kind, each.kinds)]
        )
        self._rewritten: dict[tuple[Op, tuple[Value, ...]], tuple[Value, ...]] = {}
        self._log = current_log()

    def has_one_use(self, x: Value) -> bool:
        """Whether changing how `x` is made would leave no work done twice. Being a result counts as a use."""
        return self.uses[x] <= 1

    def absorb(self, *values: Value) -> None:
        """Notes that the nodes being built also do the work of those that made `values`."""
        taken = (origin for value in values if value.node for origin in value.node.origins)
        self.origins = tuple(dict.fromkeys((*taken, *self.origins)))

    def apply_all(self, op: Op, *inputs: Value) -> tuple[Value, ...]:
        key = op, inputs
        if key not in self._rewritten:
            self._rewritten[key] = self._offer(op, inputs) or super().apply_all(op, *inputs)
        return self._rewritten[key]

    def _offer(self, op: Op, inputs: tuple[Value, ...]) -> tuple[Value] | None:
        candidates = self._rewrites_for(type(op))
        if candidates and not (op.is_foldable and all(value.constant for value in inputs)):
            log, origins = self._log, self.origins
            position = len(log) if log else 0  # A rewrite is listed before those that it sets off.
            for candidate in candidates:
                if result := candidate.apply(self, op, *inputs):
                    if log is not None:
                        log.insert(position, (candidate.name, origins))
                    return (result,)
        return None


def apply_rewrites(graph: Graph, rewrites: Sequence[Rewrite]) -> Graph:
    g, uses = Rewriter(rewrites=rewrites), graph.use_counts()
    new = {old: g.parameter(old.type, old.name) for old in graph.parameters}
    for node in graph.nodes:
        op: Any = node.op
        inputs = [new.get(value, value) for value in node.inputs]
        g.origins = node.origins
        if isinstance(op, Control):
            op = op.with_regions(lambda region: apply_rewrites(region, rewrites))
        # An op that finds sizes is never folded away: later ops already speak of its symbols.
        results = g.emit(op, inputs) if op.defines or isinstance(op, Control) else g.apply_all(op, *inputs)
        for old, value in zip(node.outputs, results, strict=True):
            assert (value.dtype, value.rank) == (old.dtype, old.rank), f"a rewrite of {node} changed its type"
            new[old] = value
            g.uses[value] += uses[old] - (value in inputs)
            value.name = value.name or old.name
    return prune(g.finish([new.get(value, value) for value in graph.results]))
