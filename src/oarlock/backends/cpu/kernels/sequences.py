"""Ops in which each step needs the one before: running totals and Viterbi decoding."""

from __future__ import annotations

import numpy as np

from oarlock.backends.cpu.codegen.kernel import Kernel, KernelBuilder
from oarlock.backends.cpu.codegen.values import Ptr, Val
from oarlock.backends.cpu.execution.binder import Binder
from oarlock.backends.cpu.kernels.ranking import column_vector, launch_over_columns
from oarlock.backends.cpu.kernels.registry import lowers
from oarlock.backends.lowering.axes import cube_shape
from oarlock.backends.lowering.tensor import Tensor
from oarlock.backends.lowering.views import dense
from oarlock.immutable import immutable
from oarlock.ir.ops.decoding import Viterbi
from oarlock.ir.ops.reduction import Scan
from oarlock.ir.types import FLOAT16, INT32, INT64, TensorType


@immutable
class RunningTotals(Kernel):
    kind: str
    dtype: np.dtype
    is_scalar: bool  # There is one column.

    def __str__(self) -> str:
        return "scan"

    def emit(self, k: KernelBuilder) -> None:
        length, inner = k.sizes("length inner")
        with k.loop(*k.share(k.size("items"))) as item:
            outer, x, lanes = column_vector(k, item, self.dtype)
            out, at = k.pointer("out", self.dtype) + outer * length * inner, 0 if self.is_scalar else lanes
            total = k.variable(x[at])
            out[at] = total.value
            with k.loop(inner, length * inner, inner) as row:
                term = (x + row)[at]
                (out + row)[at] = total.value = total.value + term if self.kind == "sum" else total.value * term


def _is_number(op: Scan, x: TensorType) -> bool:
    return x.dtype != FLOAT16 and x.dtype.kind != "b"


@lowers(Scan, accepts=_is_number)
def scan(b: Binder, op: Scan, x: Tensor) -> Tensor:
    return launch_over_columns(b, RunningTotals(op.kind, x.dtype, cube_shape(x.shape, op.axis)[2] == 1), x, op.axis)


def _beats(a: Val, b: Val) -> Val:
    """`a > b`, with NaN above every number."""
    return ~(a <= b) & b.equals(b)


@immutable
class BestPaths(Kernel):
    """Scratch holds the best score of a path to each tag, the same for the next step, and each step's sources."""

    def __str__(self) -> str:
        return "viterbi"

    def emit(self, k: KernelBuilder) -> None:
        steps, tags = k.sizes("steps tags")
        best, sources = k.scratch, (k.scratch + 2 * tags).of(INT32)
        with k.loop(*k.share(k.size("batch"))) as n:
            scores, path = k.pointer("scores") + n * steps * tags, k.pointer("paths", INT64) + n * steps
            length = k.minimum(k.maximum(k.pointer("lengths", INT64)[n], 0), steps)
            self._copy(k, scores, best)
            with k.loop(1, length) as step:
                self._advance(k, best, scores + step * tags, sources + step * tags, best + tags)
                self._copy(k, best + tags, best)
            tag = k.variable(0)
            with k.loop(1, tags) as other:
                tag.value = k.select(_beats(best[other], best[tag.value]), other, tag.value)
            k.pointer("totals")[n] = best[tag.value]
            with k.loop(length) as done:
                step = length - 1 - done
                path[step] = tag.value
                tag.value = sources[step * tags + tag.value].to(INT64)  # The first step's are never used.
            with k.loop(length, steps) as step:
                path[step] = 0

    def _copy(self, k: KernelBuilder, x: Ptr, out: Ptr) -> None:
        for lanes in k.across(k.size("tags")):
            out[lanes] = x[lanes]

    def _advance(self, k: KernelBuilder, best: Ptr, scores: Ptr, sources: Ptr, out: Ptr) -> None:
        tags, transitions = k.size("tags"), k.pointer("transitions")
        for lanes in k.across(tags):
            top, source = k.variable(transitions[lanes] + best[0]), k.variable(k.zeros(INT32))
            with k.loop(1, tags) as tag:
                way = transitions[lanes + tag * tags] + best[tag]
                wins = _beats(way, top.value)
                top.value, source.value = k.select(wins, way, top.value), k.select(wins, tag.to(INT32), source.value)
            out[lanes], sources[lanes] = top.value + scores[lanes], source.value


@lowers(Viterbi)
def viterbi(b: Binder, op: Viterbi, scores: Tensor, transitions: Tensor, lengths: Tensor) -> list[Tensor]:
    (batch, steps, tags), totals, paths = scores.shape, b.result(0), b.result(1)
    b.launch_over(
        BestPaths(),
        batch,
        steps * tags * (tags / 4 + 4),
        scratch_bytes=(steps + 2) * tags * 4,
        scores=dense(b, scores),
        transitions=dense(b, transitions),
        lengths=dense(b, lengths),
        totals=totals,
        paths=paths,
        batch=batch,
        steps=steps,
        tags=tags,
    )
    return [totals, paths]
