"""A batch dealt among workers, and the program that each runs on its share."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from oarlock.immutable import immutable
from oarlock.importers.source import Lowered, Source, Tapped
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Value
from oarlock.packed import OFFSETS
from oarlock.parallel.cuts import Share
from oarlock.parallel.partition import Partition, Summation
from oarlock.passes.prune import prune
from oarlock.training.batches import count_rows


@immutable
class Deal:
    """Which inputs are cut along their first axis. Any choice gives the right step, and a poor one a slow step."""

    rows: int
    inputs: tuple[tuple[str, int], ...]  # Each one's name and rank. There are none if the batch cannot be shared.

    @staticmethod
    def of(feed: Mapping[str, np.ndarray], workers: int) -> Deal:
        rows = count_rows(feed)
        cut = [(name, x.ndim) for name, x in sorted(feed.items()) if x.shape[:1] == (rows,) and OFFSETS not in name]
        return Deal(rows, tuple(cut) if 1 < workers <= rows else ())

    def hand(self, feed: Mapping[str, np.ndarray], share: Share) -> dict[str, np.ndarray]:
        return {**feed, **{name: feed[name][share.first : share.first + share.count] for name, _ in self.inputs}}


class Shared(Tapped):
    """Fed its share of a batch, it fetches and writes what the program would on the whole batch."""

    def __init__(self, source: Source, deal: Deal, share: Share, summation: Summation) -> None:
        super().__init__(source)
        self._cut, self._share, self._summation = dict(deal.inputs), share, summation
        self.bottleneck = ""
        self.variables = dict(source.variables)
        for name, rank in deal.inputs:
            shape = source.variables[name].shape or (None,) * rank
            self.variables[name] = replace(source.variables[name], shape=(share.count, *shape[1:]))
        self.inputs = [self.variables[x.name] for x in source.inputs]

    def lower(self, g: GraphBuilder, read: Callable[[str], Value], fetch: Sequence[str] | None) -> Lowered:
        whole = GraphBuilder()

        @cache
        def read_whole(name: str) -> Value:
            if (x := read(name)).is_constant:
                return x
            return whole.parameter(x.type.with_dim(0, self._share.total) if name in self._cut else x.type, name)

        lowered = self.tapped.lower(whole, read_whole, fetch)
        graph = prune(whole.finish([*lowered.fetched, *lowered.written.values()]))
        partition = Partition(g, graph, self._share, self._summation)
        for parameter in graph.parameters:
            has = partition.has_rows if parameter.name in self._cut else partition.has_whole
            has(parameter, read(parameter.name))
        results, count = partition.build(), len(lowered.fetched)
        self.bottleneck = str(partition.bottleneck or "")
        return Lowered(results[:count], dict(zip(lowered.written, results[count:])))
