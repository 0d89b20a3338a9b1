"""How a plan reads and writes the variables that it updates, so that a step moves no more memory than it must."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from oarlock.ir.builder import GraphBuilder
from oarlock.ir.constants import Stored
from oarlock.ir.graph import Graph, Value
from oarlock.passes.prune import prune
from oarlock.passes.rewriter import apply_rewrites
from oarlock.passes.sparse_rows import changed_rows, sum_listed_rows
from oarlock.passes.stored_order import filter_orders, reorder_edges
from oarlock.runtime.entries import Patched, Reordered
from oarlock.runtime.variables import frozen


class Updates:
    """`written` has each variable's new value. `old` has the parameters of those that may take another form.

    Filters stay in the kernels' order. A table of which a step changes some rows gives two results: indices and rows.
    """

    def __init__(self, g: GraphBuilder, written: Mapping[str, Value], old: Mapping[str, Value]) -> None:
        old = {name: x for name, x in old.items() if x.type == written[name].type}
        rows = {name: found for name, x in old.items() if (found := changed_rows(g, x, written[name]))}
        self._g, self._old, self._patched = g, old, set(rows)
        self._results = [(name, x) for name, new in written.items() for x in rows.get(name, [new])]
        self._names, self.result_count = list(written), len(self._results)
        self._orders: dict[str, tuple[int, ...]] = {}

    def finish(self, fetched: Sequence[Value]) -> Graph:
        """The graph whose results are these, and then the updates."""
        graph = prune(self._g.finish([*fetched, *(x for _, x in self._results)]))
        if self._patched:
            graph = apply_rewrites(graph, [sum_listed_rows])
        variables = {x.name: x for x in graph.parameters if x.name in self._old}
        if variables and (orders := filter_orders(graph, variables)):
            self._orders, names = orders, [*[""] * len(fetched), *(name for name, _ in self._results)]
            graph = reorder_edges(graph, orders, [orders.get(name) for name in names])
        del self._g, self._old, self._results
        return graph

    def prepared(self, state: Mapping[str, Stored], read: Callable[[str, Stored], np.ndarray]) -> Mapping[str, Stored]:
        """`state`, with each table in the form that takes patches."""
        plain = [name for name in self._patched if not isinstance(state[name], Patched)]
        return {**state, **{name: Patched.of(read(name, state[name])) for name in plain}} if plain else state

    def argument(self, name: str, entry: Stored, read: Callable[[str, Stored], np.ndarray]) -> np.ndarray | None:
        """What the graph takes for a variable that has a form of its own."""
        if isinstance(entry, Patched) and name in self._patched:
            return entry.borrowed()
        if (order := self._orders.get(name)) is None:
            return None
        if isinstance(entry, Reordered) and entry.order == order:
            return entry.held
        return read(name, entry).transpose(order).copy()

    def entries(self, state: Mapping[str, Any], results: Sequence[Any]) -> dict[str, Stored]:
        given, entries = iter(results), dict[str, Stored]()
        for name, x in zip(self._names, given):
            if name in self._patched:
                entries[name] = state[name].with_rows(x, next(given))
            elif order := self._orders.get(name):
                entries[name] = Reordered(x, order)
            else:
                entries[name] = frozen(x) if type(x) is np.ndarray else x
        return entries
