"""Viterbi decoding."""

from oarlock.backends.cpu.codegen.arguments import Arguments, Int, IntPointer, KernelBuilder, Pointer
from oarlock.backends.cpu.codegen.kernel import Kernel, Task
from oarlock.backends.cpu.codegen.values import Ptr, Val
from oarlock.backends.cpu.kernels.registry import lowers
from oarlock.backends.cpu.launching.builder import LaunchBuilder
from oarlock.backends.lowering.tensor import Tensor
from oarlock.backends.lowering.views import dense
from oarlock.immutable import immutable
from oarlock.ir.ops.decoding import Viterbi
from oarlock.ir.types import INT32, INT64


def _beats(a: Val, b: Val) -> Val:
    """`a > b`, with NaN above every number."""
    return ~(a <= b) & b.equals(b)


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
            self._copy(k, args, scores, best)
            with k.loop(1, length) as step:
                self._advance(k, args, best, scores + step * tags, sources + step * tags, best + tags)
                self._copy(k, args, best + tags, best)
            tag = k.variable(0)
            with k.loop(1, tags) as other:
                tag.value = k.select(_beats(best[other], best[tag.value]), other, tag.value)
            args.totals[n] = best[tag.value]
            with k.loop(length) as done:
                step = length - 1 - done
                path[step] = tag.value
                tag.value = sources[step * tags + tag.value].to(INT64)  # The first step's are never used.
            with k.loop(length, steps) as step:
                path[step] = 0

    def _copy(self, k: KernelBuilder, args: ViterbiArguments, x: Ptr, out: Ptr) -> None:
        for lanes in k.across(args.tags):
            out[lanes] = x[lanes]

    def _advance(
        self, k: KernelBuilder, args: ViterbiArguments, best: Ptr, scores: Ptr, sources: Ptr, out: Ptr
    ) -> None:
        tags, transitions = args.tags, args.transitions
        for lanes in k.across(tags):
            top, source = k.variable(transitions[lanes] + best[0]), k.variable(k.zeros(INT32))
            with k.loop(1, tags) as tag:
                way = transitions[lanes + tag * tags] + best[tag]
                wins = _beats(way, top.value)
                top.value, source.value = k.select(wins, way, top.value), k.select(wins, tag.to(INT32), source.value)
            out[lanes], sources[lanes] = top.value + scores[lanes], source.value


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
