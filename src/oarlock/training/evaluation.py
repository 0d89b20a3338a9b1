"""A training step as a test: what it would fetch, with nothing learnt."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from oarlock.importers.paddle.testing import in_test_mode
from oarlock.importers.source import Lowered, Source, Tapped
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Value


class Evaluation(Tapped):
    """It writes no variable, but keeps the step's `written`, so that no plan folds the weights."""

    def __init__(self, step: Source) -> None:
        super().__init__(step)
        self._tested = in_test_mode(step)

    def lower(self, g: GraphBuilder, read: Callable[[str], Value], fetch: Sequence[str] | None) -> Lowered:
        return Lowered(self._tested.lower(g, read, fetch).fetched)

    def __reduce__(self) -> tuple[Any, ...]:
        return Evaluation, (self.tapped,)
