"""A model as a server has it: it checks requests, and runs them alone or as one batch."""

from __future__ import annotations

import itertools
import logging
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from oarlock.api.model import Model
from oarlock.engine.budget import Budget, OverBudget
from oarlock.errors import DeviceError, FormatError, InputError, OarlockError
from oarlock.serve.errors import Refusal, mebibytes
from oarlock.serve.images import ImageInputs
from oarlock.serve.limits import LARGEST_BATCH, Limits
from oarlock.serve.protocol import VERSION, Answer, Wishes, inflated, json_bytes, read_request, write_answer
from oarlock.serve.rows import RowsMayMix, row_axes
from oarlock.serve.signature import Signature

Shapes = Mapping[str, tuple[int, ...]]  # By input. The name "" stands for a model's only input.

_LOG = logging.getLogger("oarlock.serve")


class Query:
    """A request that has been checked. Those of one `kind` can share a run, and one of the kind None cannot."""

    def __init__(self, feed: dict[str, np.ndarray], wishes: Wishes, may_share: bool) -> None:
        self.feed, self.wishes = feed, wishes
        self.nbytes = sum(x.nbytes for x in feed.values())
        counts = {len(x) for x in feed.values()} if may_share else set()
        self.rows = counts.pop() if len(counts) == 1 else 0
        self.kind: Hashable = frozenset((name, x.shape[1:]) for name, x in feed.items()) if self.rows else None


class ServedModel:
    def __init__(self, name: str, model: Model, limits: Limits, shapes: Shapes, prepare: str | None = None) -> None:
        """`shapes` are those to warm up on, and `prepare` says how to prepare images."""
        self.name, self._limits, self._shapes = name, limits, shapes
        self._inputs, self._session, self._signature = model.inputs, model._session, Signature(model)
        self.images = ImageInputs(model._program, prepare)
        self._axes: list[int | None] = []
        self.why_unbatched = "--max-batch is 1" if limits.batch == 1 else ""
        try:
            self._axes = [] if self.why_unbatched else row_axes(self._session.source)
        except RowsMayMix as reason:
            self.why_unbatched = str(reason)

    @property
    def metadata(self) -> dict[str, Any]:
        tensors = {"inputs": self._signature.inputs, "outputs": self._signature.outputs}
        return {"name": self.name, "versions": [VERSION], "platform": "oarlock", **tensors}

    def read(self, body: bytes, encoding: str, json_length: int | None, budget: Budget) -> Query:
        inputs, wishes = read_request(inflated(body, encoding, self._limits.body) if encoding else body, json_length)
        self._signature.check_names(inputs, wishes.outputs)
        if any(x.dtype.hasobject for x in inputs.values()):
            with budget:
                inputs = self.images.prepared(inputs, budget)
        feed = self._session.conformed(self._signature.feed(inputs))
        has_offsets = len(feed) > len(self._inputs)
        return Query(feed, wishes, may_share=not self.why_unbatched and not has_offsets)

    def answer(self, queries: Sequence[Query], budget: Budget) -> list[Answer]:
        """One run for all the queries. If one of them fails, it fails."""
        with budget:
            if len(queries) == 1:
                shares = [self._session.run(queries[0].feed, None)]
            else:
                feed = {name: np.concatenate([query.feed[name] for query in queries]) for name in queries[0].feed}
                shares = self._parted(self._session.run(feed, None), [query.rows for query in queries])
            replies = [(query.wishes, self._signature.carried(arrays)) for query, arrays in zip(queries, shares)]
            try:
                budget.need(sum(json_bytes(*reply) for reply in replies))
            except OverBudget as error:
                raise Refusal(f"{self.refusal(error)}; ask for binary outputs in place of JSON", 413) from None
            return [write_answer(self.name, *reply, budget.check) for reply in replies]

    def _parted(self, results: list[np.ndarray], counts: list[int]) -> list[list[np.ndarray]]:
        ends = list(itertools.accumulate(counts))

        def part(x: np.ndarray, axis: int, first: int, end: int) -> np.ndarray:
            each = x.shape[axis] // ends[-1]  # A row may have several places along the axis.
            return x[(*[slice(None)] * axis, slice(first * each, end * each))]

        return [
            [x if axis is None else part(x, axis, first, end) for x, axis in zip(results, self._axes)]
            for first, end in zip([0, *ends], ends)
        ]

    def refusal(self, error: BaseException) -> Refusal:
        """What a client is told. It learns nothing of the server's files."""
        if isinstance(error, OverBudget):
            need, limit = mebibytes(error.nbytes), mebibytes(self._limits.memory)
            return Refusal(f"the request needs {need} of memory or more, and the limit is {limit} (--max-memory)", 413)
        if isinstance(error, OarlockError) and not isinstance(error, FormatError | DeviceError):
            return Refusal(str(error).replace(self._session.source.label, f"model {self.name!r}"))
        _LOG.error("model %r failed", self.name, exc_info=error)
        return Refusal(f"model {self.name!r} failed; the server's log has the cause", 500)

    def warm_up(self, budget: Budget) -> None:
        """Compiles kernels and packs weights, by runs on dummies that change no variable."""
        feed = {}
        for spec in self._inputs:
            shape = self._shapes.get(spec.name, self._shapes.get("") if len(self._inputs) == 1 else None)
            if shape is None and (spec.shape is None or None in spec.shape[1:] or spec.lod_level):
                raise InputError(f"the shape of {spec.name!r} is open, and --shape does not give it")
            shape = tuple(1 if size is None else size for size in spec.shape or ()) if shape is None else shape
            feed[spec.name] = np.broadcast_to(np.ones((), spec.dtype), shape)  # 1 is valid as an index and a length.
        with budget:
            budget.need(nbytes := sum(x.nbytes for x in feed.values()))
            self._session.observe(feed, None)
            if self.why_unbatched or not nbytes or len(counts := {len(x) for x in feed.values()}) > 1:
                return
            most = min(self._limits.batch // counts.pop(), LARGEST_BATCH // nbytes)
            for copies in sorted({min(2, most), most} - {0, 1}):  # More rows bring other kernels.
                self._session.observe({name: np.concatenate([x] * copies) for name, x in feed.items()}, None)
