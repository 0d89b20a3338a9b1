"""From the graph of a step on a whole batch, the graph of one worker's part in it.

A worker holds each value in one of three ways: whole; only its own rows of it; or a term, whose sum over the workers
is the value. Ops follow their operands' rows for as long as they can. A sum over the batch, such as a weight's
gradient, gives a term, and an op that needs that value waits for an exchange. So does an op that mixes rows.

The graph still speaks of the whole batch, so a mean divides by the whole count and a random mask is the whole batch's.
Nothing here knows of losses, optimizers or formats, and an op that it does not know costs only time.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import ClassVar

import numpy as np

from oarlock.immutable import immutable
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Graph, Node, Origin, Value
from oarlock.ir.op import Op
from oarlock.ir.ops.control import all_nodes
from oarlock.ir.ops.elementwise import Elementwise, Pointwise
from oarlock.ir.ops.indexing import ScatterElements, ScatterND
from oarlock.ir.ops.linear import Convolution, MatMul
from oarlock.ir.ops.movement import Broadcast, Reshape, Transpose
from oarlock.ir.ops.recurrent import Recurrent
from oarlock.ir.ops.reduction import Reduce
from oarlock.ir.types import TensorType
from oarlock.parallel.cuts import Cut, Cuts, Share, cuts_through, on_share
from oarlock.parallel.lines import lines_of

Summation = Callable[[Sequence[np.ndarray], int], Sequence[np.ndarray]]  # Of arrays, and the exchange's number.

_LONGEST_CHAIN = 8  # Of element-wise ops that are done again on a worker's rows, to spare doing them on all.


@immutable
class AllReduce(Op):
    """Each operand's sum over all workers. They all get the same bits."""

    summation: Summation
    number: int
    has_effect: ClassVar[bool] = True  # The others wait for it.
    is_foldable: ClassVar[bool] = False

    def infer(self, *terms: TensorType) -> tuple[TensorType, ...]:
        return terms

    def reference(self, *terms: np.ndarray) -> np.ndarray | Sequence[np.ndarray]:
        sums = self.summation(terms, self.number)
        return sums[0] if len(sums) == 1 else sums


class Partition:
    """Builds a worker's part of `graph` in `g`. Say first what stands for each parameter there."""

    def __init__(self, g: GraphBuilder, graph: Graph, share: Share, summation: Summation) -> None:
        self._g, self._graph, self._share, self._summation = g, graph, share, summation
        self._whole: dict[Value, Value] = {}
        self._rows: dict[Value, tuple[Cut, Value]] = {}
        self._terms: dict[Value, Value] = {}
        self._wanted: dict[Value, None] = {}  # For the next exchange, in an order that all workers agree on.
        self._uses = graph.use_counts()
        self._unknown_sizes = {symbol for node in graph.nodes for symbol in node.op.defines}
        self._mixed_by: dict[Value, Node] = {}
        self.exchanges = 0
        self.bottleneck: Node | None = None  # An op that mixes rows, after which every worker multiplies them all.

    def has_whole(self, parameter: Value, value: Value) -> None:
        self._whole[parameter] = value

    def has_rows(self, parameter: Value, value: Value) -> None:
        self._rows[parameter] = Cut(), value

    def build(self) -> list[Value]:
        """Gives the results, whole. All that can be done comes before an exchange, so that there are few of them."""
        waiting, results = self._graph.nodes, self._graph.results
        while True:
            waiting = [node for node in waiting if not self._place(node)]
            self._want([x for x in results if self._is_placed(x)])
            if not self._wanted:
                assert not waiting
                return [self._whole_of(x) for x in results]
            self._exchange()

    def _place(self, node: Node) -> bool:
        """Builds the node, or says that it must wait."""
        if not all(map(self._is_placed, node.inputs)):
            return False
        if self._unknown_sizes and any(size.symbols & self._unknown_sizes for size in node.expressions()):
            return False
        self._g.origins = node.origins
        if self._adds_up(node):
            self._terms[node.outputs[0]] = self._g.apply(node.op, *(self._terms[x] for x in node.inputs))
            return True
        cuts = self._cuts(node)
        lacking = [x for x, cut in zip(node.inputs, cuts.operands) if not self._is_cut(x, cut)] if cuts else node.inputs
        if self._want(lacking):
            return False
        if cuts:
            self._on_rows(node, cuts)
        else:
            self._on_whole(node)
        return True

    def _is_placed(self, x: Value) -> bool:
        return x.is_constant or x in self._whole or x in self._rows or x in self._terms

    def _is_whole(self, x: Value) -> bool:
        return x.is_constant or x in self._whole

    def _is_cut(self, x: Value, cut: Cut | None) -> bool:
        return x in self._rows and self._rows[x][0] == cut

    def _whole_of(self, x: Value) -> Value:
        return x if x.is_constant else self._whole[x]

    def _want(self, values: Sequence[Value]) -> bool:
        """Asks for those that are not yet whole, and says whether there are any."""
        missing = [x for x in values if not self._is_whole(x)]
        self._wanted.update(dict.fromkeys(missing))
        return bool(missing)

    def _adds_up(self, node: Node) -> bool:
        """Terms stay terms while they are only added together, so a weight with many uses is exchanged once."""
        op = node.op
        is_sum = op == Elementwise("add") or (isinstance(op, Reduce) and op.kind == "sum")
        are_terms = all(x in self._terms and self._uses[x] == 1 for x in node.inputs)
        return (is_sum or isinstance(op, Reshape | Transpose)) and are_terms

    def _cuts(self, node: Node) -> Cuts | None:
        """The way to do the node on this worker's rows that suits the most of its operands."""
        held = [(n, self._rows[x][0]) for n, x in enumerate(node.inputs) if x in self._rows]
        choices = (cuts for n, cut in held for cuts in cuts_through(node, n, cut, self._share.total))
        return max(choices, key=lambda cuts: sum(map(self._is_cut, node.inputs, cuts.operands)), default=None)

    def _on_whole(self, node: Node) -> None:
        self._whole.update(zip(node.outputs, self._g.emit(node.op, [self._whole_of(x) for x in node.inputs])))
        self._unknown_sizes.difference_update(node.op.defines)
        causes = (node if x in self._rows else self._mixed_by.get(x) for x in node.inputs)
        if cause := next(filter(None, causes), None):
            self._mixed_by.update(dict.fromkeys(node.outputs, cause))
            if any(isinstance(inner.op, MatMul | Convolution | Recurrent) for inner in all_nodes(Graph(nodes=[node]))):
                self.bottleneck = self.bottleneck or cause

    def _on_rows(self, node: Node, cuts: Cuts) -> None:
        g, op, share = self._g, node.op, self._share
        operands = [self._piece(x, cut) for x, cut in zip(node.inputs, cuts.operands)]
        gives_term = None in cuts.results
        if gives_term and isinstance(op, ScatterND | ScatterElements) and share.first:
            operands[0] = g.full(operands[0].shape, 0, operands[0].dtype)  # What is added to must count only once.
        for old, cut, new in zip(
            node.outputs, cuts.results, g.apply_all(on_share(op, cuts, share), *operands), strict=True
        ):
            if cut:
                self._rows[old] = cut, new
            else:
                is_mean = isinstance(op, Reduce) and op.kind == "mean"
                self._terms[old] = g.mul(new, share.count / share.total) if is_mean else new

    def _piece(self, x: Value, cut: Cut | None, chain: int = _LONGEST_CHAIN) -> Value:
        """This worker's rows of `x`, or for no cut all of it."""
        if cut is None:
            return self._whole_of(x)
        if self._is_cut(x, cut):
            return self._rows[x][1]
        g, share, node = self._g, self._share, x.node
        is_elementwise = node and isinstance(node.op, Pointwise | Broadcast) and all(map(self._is_whole, node.inputs))
        if node and is_elementwise and chain and x.shape == cut.with_rows(x.shape, share.total):
            line = next(line for line in lines_of(node) if line.results == (cut.axis,))
            cuts = Cuts.along(line, cut)
            operands = [self._piece(y, of_y, chain - 1) for y, of_y in zip(node.inputs, cuts.operands)]
            return g.apply(on_share(node.op, cuts, share), *operands)
        whole = g.broadcast(self._whole_of(x), cut.with_rows(x.shape, share.total))  # A free size may turn out to be 1.
        rows = g.narrow(g.reshape(whole, cut.unflattened(x.shape, share.total)), cut.axis + 1, share.first, share.count)
        return g.reshape(rows, cut.with_rows(x.shape, share.count))

    def _exchange(self) -> None:
        g, wanted = self._g, list(self._wanted)
        g.origins = (Origin("exchange"),)
        terms = [self._terms.get(x) or self._among_zeros(x) for x in wanted]
        for x, total in zip(wanted, g.emit(AllReduce(self._summation, self.exchanges), terms)):
            self._whole[x] = g.reshape(total, x.shape)
        self._wanted.clear()
        self.exchanges += 1

    def _among_zeros(self, x: Value) -> Value:
        """This worker's rows in their places, which makes a term of them."""
        g, share, (cut, rows) = self._g, self._share, self._rows[x]
        rows = g.reshape(rows, cut.unflattened(x.shape, share.count))
        room = share.first, share.total - share.first - share.count
        return g.pad(rows, [room if axis == cut.axis + 1 else (0, 0) for axis in range(rows.rank)])
