"""Viterbi decoding."""

from oarlock.backends.cpu.codegen.arguments import Arguments, Int, IntPointer, KernelBuilder, Pointer
from oarlock.backends.cpu.codegen.kernel import Kernel, Task
from oarlock.backends.cpu.codegen.values import Ptr, Val
from oarlock.backends.cpu.kernels.nn.offsets import Offsets
from oarlock.backends.cpu.kernels.registry import lowers
from oarlock.backends.cpu.launching.builder import LaunchBuilder, items_per_task
from oarlock.backends.lowering.extents import ceil_div, most
from oarlock.backends.lowering.tensor import Tensor
from oarlock.backends.lowering.views import dense
from oarlock.immutable import immutable
from oarlock.ir.ops.decoding import PackedViterbi, Viterbi
from oarlock.ir.types import INT32, INT64

_TOGETHER = 3


def _beats(a: Val, b: Val) -> Val:
    """`a > b`, with NaN above every number."""
    return ~(a <= b) & b.equals(b)


def _copy(k: KernelBuilder, tags: Val, x: Ptr, out: Ptr) -> None:
    for lanes in k.across(tags):
        out[lanes] = x[lanes]


def _advance(k: KernelBuilder, tags: Val, transitions: Ptr, best: Ptr, scores: Ptr, sources: Ptr) -> None:
    """Takes `best` one step on, by way of the `tags` numbers after it. Several vectors go at once, to hide latency."""
    for group in k.across_groups(tags, None, _TOGETHER):
        tops = [k.variable(transitions[lanes] + best[0]) for lanes in group]
        winners = [k.variable(k.zeros(INT32)) for _ in group]
        with k.loop(1, tags) as tag:
            for lanes, top, winner in zip(group, tops, winners):
                way = transitions[lanes + tag * tags] + best[tag]
                wins = _beats(way, top.value)
                top.value, winner.value = k.select(wins, way, top.value), k.select(wins, tag.to(INT32), winner.value)
        for lanes, top, winner in zip(group, tops, winners):
            best[lanes + tags], sources[lanes] = top.value + scores[lanes], winner.value
    _copy(k, tags, best + tags, best)


def _trace_back(k: KernelBuilder, tags: Val, best: Ptr, sources: Ptr, length: Val, path: Ptr) -> Val:
    """Writes the best path, and gives its score."""
    tag = k.variable(0)
    with k.loop(1, tags) as other:
        tag.value = k.select(_beats(best[other], best[tag.value]), other, tag.value)
    total = best[tag.value]
    with k.loop(length) as done:
        step = length - 1 - done
        path[step] = tag.value
        tag.value = sources[step * tags + tag.value].to(INT64)  # The first step's are never used.
    return total


class ViterbiArguments(Arguments):
    scores: Pointer  # [batch, steps, tags]
    transitions: Pointer
    lengths: IntPointer
    totals: Pointer
    paths: IntPointer
    steps: Int
    tags: Int


@immutable
class BestPaths(Kernel[ViterbiArguments]):
    """Scratch holds the best score of a path to each tag, the same for the next step, and each step's sources."""

    def __str__(self) -> str:
        return "viterbi"

    def emit(self, k: KernelBuilder, args: ViterbiArguments, task: Task) -> None:
        steps, tags = args.steps, args.tags
        best, sources = k.scratch, (k.scratch + 2 * tags).of(INT32)
        with k.loop(task.first, task.end) as n:
            scores, path = args.scores + n * steps * tags, args.paths + n * steps
            length = k.minimum(k.maximum(args.lengths[n], 0), steps)
            _copy(k, tags, scores, best)
            with k.loop(1, length) as step:
                _advance(k, tags, args.transitions, best, scores + step * tags, sources + step * tags)
            args.totals[n] = _trace_back(k, tags, best, sources, length, path)
            with k.loop(length, steps) as step:
                path[step] = 0


@lowers(Viterbi)
def viterbi(b: LaunchBuilder, op: Viterbi, scores: Tensor, transitions: Tensor, lengths: Tensor) -> list[Tensor]:
    (batch, steps, tags), totals, paths = scores.shape, b.result(0), b.result(1)
    args = ViterbiArguments(
        scores=dense(b, scores),
        transitions=dense(b, transitions),
        lengths=dense(b, lengths),
        totals=totals,
        paths=paths,
        steps=steps,
        tags=tags,
    )
    b.launch(BestPaths(), args, batch, steps * tags * (tags / 4 + 4), scratch_bytes=(steps + 2) * tags * 4)
    return [totals, paths]


class PackedViterbiArguments(Arguments):
    scores: Pointer  # [rows, tags]
    transitions: Pointer
    offsets: Offsets
    sources: Pointer  # Working memory, as large as the scores.
    paths: IntPointer
    tags: Int


@immutable
class BestPackedPaths(Kernel[PackedViterbiArguments]):
    """An item is a row, and a task takes the sequences that start in its rows."""

    def __str__(self) -> str:
        return "viterbi"

    def emit(self, k: KernelBuilder, args: PackedViterbiArguments, task: Task) -> None:
        tags, transitions, best = args.tags, args.transitions, k.scratch
        with k.loop(args.offsets.first_from(k, task.first), args.offsets.first_from(k, task.end)) as n:
            start, length = args.offsets.span(k, n)
            scores, sources = args.scores + start * tags, args.sources.of(INT32) + start * tags
            with k.when(length > 0):
                for lanes in k.across(tags):
                    best[lanes] = transitions[lanes] + scores[lanes]
                with k.loop(1, length) as step:
                    _advance(k, tags, transitions + 2 * tags, best, scores + step * tags, sources + step * tags)
                for lanes in k.across(tags):
                    best[lanes] += transitions[lanes + tags]
                _trace_back(k, tags, best, sources, length, args.paths + start)


@lowers(PackedViterbi)
def packed_viterbi(b: LaunchBuilder, op: PackedViterbi, scores: Tensor, transitions: Tensor, offsets: Tensor) -> Tensor:
    (rows, tags), paths = scores.shape, b.result()
    args = PackedViterbiArguments(
        scores=dense(b, scores),
        transitions=dense(b, transitions),
        offsets=Offsets.of(b, offsets, rows),
        sources=b.empty(scores.shape, INT32),
        paths=paths,
        tags=tags,
    )
    cycles = tags * (tags / 8 + 4)
    per_task = most(items_per_task(b.threads, rows, cycles), ceil_div(rows, most(offsets.size - 1, 1)))
    b.launch(BestPackedPaths(), args, rows, cycles, per_task, scratch_bytes=2 * tags * 4)
    return paths
