"""Non-maximum suppression. Each candidate is compared with a vector of better boxes at a time."""

import math
import operator
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from oarlock.backends.cpu.codegen import maths
from oarlock.backends.cpu.codegen.arguments import Arguments, Float, Int, KernelBuilder, Pointer
from oarlock.backends.cpu.codegen.kernel import Kernel, Task
from oarlock.backends.cpu.codegen.values import Lanes, Ptr, Val
from oarlock.backends.cpu.kernels.common.matrix import Strided
from oarlock.backends.cpu.kernels.registry import lowers
from oarlock.backends.cpu.kernels.tensor.heap import HEAP_BYTES, Heap, order_key
from oarlock.backends.cpu.launching.builder import LaunchBuilder
from oarlock.backends.lowering.extents import least
from oarlock.backends.lowering.tensor import Tensor
from oarlock.backends.lowering.views import dense
from oarlock.immutable import immutable
from oarlock.ir.ops.suppression import Decay, Suppress
from oarlock.ir.types import BOOL, FLOAT32, INT32, INT64, TensorType


class _Box(NamedTuple):
    left: Val
    top: Val
    right: Val
    bottom: Val
    area: Val


_COLUMNS = len(_Box._fields) + 1  # In scratch, after the heap: the better boxes' fields, and one for the kernel.


class Candidates(Arguments):
    """An item is one class of one image."""

    boxes: Strided  # [images, classes, length, 4]
    scores: Pointer
    classes: Int
    length: Int
    capacity: Int  # The most boxes that take part.
    floor: Float  # The score that they must exceed.
    extra: Float  # 1 where a box holds both of its edges, as one of whole pixels does.

    def box(self, k: KernelBuilder, boxes: Ptr, index: Val) -> _Box:
        left, top, right, bottom = (boxes[index * 4 + n] for n in range(4))
        width, height = right - left, bottom - top
        area = k.select((width < 0) | (height < 0), 0, (width + self.extra) * (height + self.extra))
        return _Box(left, top, right, bottom, area)

    def column(self, k: KernelBuilder, n: int) -> Ptr:
        return k.scratch + (HEAP_BYTES // 4 + n) * self.capacity

    def remember(self, k: KernelBuilder, slot: Val, box: _Box) -> None:
        for n, number in enumerate(box):
            self.column(k, n)[slot] = number

    def overlaps(self, k: KernelBuilder, box: _Box, lanes: Lanes) -> Val:
        """Intersection over union with some of the remembered boxes."""
        other = _Box(*(self.column(k, n)[lanes] for n in range(len(box))))
        width = k.minimum(box.right, other.right) - k.maximum(box.left, other.left) + self.extra
        height = k.minimum(box.bottom, other.bottom) - k.maximum(box.top, other.top) + self.extra
        is_beside = (other.left > box.right) | (other.right < box.left)
        is_apart, shared = is_beside | (other.top > box.bottom) | (other.bottom < box.top), width * height
        return k.select(is_apart, 0, shared / (box.area + other.area - shared))

    @contextmanager
    def ranked(self, k: KernelBuilder, task: Task) -> Iterator[tuple[Val, Ptr, Ptr, Val]]:
        """A loop over the items: where each one's scores start, its boxes, their indices best first, and how many."""
        heap = Heap(k, self.capacity, FLOAT32)
        with k.loop(task.first, task.end) as item:
            scores = self.scores + item * self.length
            count = heap.rank(self.length, lambda at: (order_key(scores[at]), scores[at] > self.floor))
            yield item * self.length, self.boxes.at(k, *k.unravel(item, [self.classes])), heap.places, count


class GreedyArguments(Arguments):
    candidates: Candidates
    out: Pointer
    overlap: Float
    shrink: Float
    most_kept: Int
    most_tried: Int

    def shrunk(self, k: KernelBuilder, limit: Val) -> Val:
        return k.select((self.shrink < 1) & (limit > 0.5), limit * self.shrink, limit)


@immutable
class Greedy(Kernel[GreedyArguments]):
    """Keeps each box that overlaps no better one that was kept."""

    spares_empty: bool

    def __str__(self) -> str:
        return "greedy suppression"

    def emit(self, k: KernelBuilder, args: GreedyArguments, task: Task) -> None:
        candidates = args.candidates
        with candidates.ranked(k, task) as (first, boxes, order, count):
            out = args.out.of(BOOL) + first
            for lanes in k.across(candidates.length):
                out[lanes] = 0
            tried, kept, limit = k.variable(0), k.variable(0), k.variable(args.overlap)
            with k.while_(lambda: (tried.value < count) & (kept.value < args.most_kept)):
                index = order[tried.value]
                box = candidates.box(k, boxes, index)
                with k.when(self._survives(k, candidates, box, kept.value, limit.value)):
                    out[index] = 1
                    candidates.remember(k, kept.value, box)
                    kept.value += 1
                    limit.value = args.shrunk(k, limit.value)
                tried.value += 1

    def _survives(
        self, k: KernelBuilder, candidates: Candidates, box: _Box, kept: Val, limit: Val, label: Val | None = None
    ) -> Val:
        """With a `label`, only the kept boxes of that class count."""
        start, survives = k.variable(0), k.variable(k.constant(1, BOOL))
        with k.while_(lambda: survives.value & (start.value < kept)):
            lanes = k.vector(start.value, kept)
            overlaps = candidates.overlaps(k, box, lanes)
            loses = overlaps > limit if self.spares_empty else ~(overlaps <= limit)
            if label is not None:
                loses &= candidates.column(k, _COLUMNS - 1).of(INT32)[lanes].equals(label)
            survives.value = ~lanes.only(loses, 0).fold(operator.or_)
            start.value += k.lanes
        return survives.value


@immutable
class GreedyOverClasses(Greedy):
    """An item is an image. Its candidates go best first, whatever their class, so most are never looked at.

    It ranks a few of them, and starts again with more if those do not leave enough.
    """

    def emit(self, k: KernelBuilder, args: GreedyArguments, task: Task) -> None:
        candidates, classes, length = args.candidates, args.candidates.classes, args.candidates.length
        tried = candidates.column(k, _COLUMNS).of(INT32)  # Of each class, like the next.
        limits, every = tried.of(FLOAT32) + classes, classes * length
        with k.loop(task.first, task.end) as image:
            scores, out = candidates.scores + image * every, args.out.of(BOOL) + image * every
            for lanes in k.across(every):
                out[lanes] = 0
            wanted, kept = k.variable(k.minimum(args.most_kept * 3, every)), k.variable(0)
            with k.while_(lambda: wanted.value > 0):
                heap, n, kept.value = Heap(k, wanted.value, FLOAT32), k.variable(0), 0
                count = heap.rank(every, lambda at: (order_key(scores[at]), scores[at] > candidates.floor))
                with k.loop(classes) as label:
                    tried[label], limits[label] = 0, args.overlap
                with k.while_(lambda: (n.value < count) & (kept.value < args.most_kept)):
                    label, index = k.unravel(heap.places[n.value], [length])
                    with k.when(tried[label].to(INT64) < args.most_tried):
                        box = candidates.box(k, candidates.boxes.at(k, image, label), index)
                        tried[label] += 1
                        with k.when(self._survives(k, candidates, box, kept.value, limits[label], label.to(INT32))):
                            out[label * length + index], limits[label] = 1, args.shrunk(k, limits[label])
                            candidates.remember(k, kept.value, box)
                            candidates.column(k, _COLUMNS - 1).of(INT32)[kept.value] = label.to(INT32)
                            kept.value += 1
                    n.value += 1
                is_done = (kept.value >= args.most_kept) | (count < wanted.value) | wanted.value.equals(every)
                wanted.value = k.select(is_done, 0, k.minimum(wanted.value * 8, every))


class DecayArguments(Arguments):
    candidates: Candidates
    out: Pointer
    sigma: Float


@immutable
class Decaying(Kernel[DecayArguments]):
    """Lowers each box's score by its overlap with better ones, as Matrix NMS does."""

    is_gaussian: bool

    def __str__(self) -> str:
        return "matrix suppression"

    def emit(self, k: KernelBuilder, args: DecayArguments, task: Task) -> None:
        candidates = args.candidates
        with candidates.ranked(k, task) as (first, boxes, order, count):
            out, worsts = args.out + first, candidates.column(k, _COLUMNS - 1)  # Each box's largest overlap.
            for lanes in k.across(candidates.length):
                out[lanes] = -math.inf
            with k.loop(count) as n:
                index = order[n]
                box, worst, factor = candidates.box(k, boxes, index), k.variable(k.zeros()), k.variable(k.zeros() + 1)
                for lanes in k.across(n):
                    overlaps, own = candidates.overlaps(k, box, lanes), worsts[lanes]
                    if self.is_gaussian:
                        decay = maths.exp((own * own - overlaps * overlaps) * args.sigma)
                    else:
                        decay = (1 - overlaps) / (1 - own)
                    worst.value = k.maximum(worst.value, lanes.only(overlaps, 0))
                    factor.value = k.minimum(factor.value, lanes.only(decay, 1))
                candidates.remember(k, n, box)
                worsts[n] = worst.value.fold(k.maximum)
                out[index] = factor.value.fold(k.minimum) * candidates.scores[first + index]


def _has_candidates(op: Suppress | Decay, boxes: TensorType, scores: TensorType) -> bool:
    return scores.dtype == FLOAT32 and op.most_tried > 0


@lowers(Suppress, Decay, accepts=_has_candidates)
def suppress(b: LaunchBuilder, op: Suppress | Decay, boxes: Tensor, scores: Tensor) -> Tensor:
    (images, classes, length), out = scores.shape, b.result()
    competes = isinstance(op, Suppress) and op.classes_compete
    capacity = classes * length if competes else least(length, op.most_tried)
    candidates = Candidates(
        boxes=Strided.of(dense(b, boxes).broadcast((*scores.shape, 4))),
        scores=dense(b, scores),
        classes=classes,
        length=length,
        capacity=capacity,
        floor=op.floor,
        extra=op.inclusive,
    )
    # Every box may be compared with every better one.
    cycles, scratch_bytes = length + capacity * (20 + capacity / 32), capacity * (HEAP_BYTES + 4 * _COLUMNS)
    if isinstance(op, Suppress):
        args = GreedyArguments(
            candidates=candidates,
            out=out,
            overlap=op.overlap,
            shrink=op.shrink,
            most_kept=op.most_kept,
            most_tried=op.most_tried,
        )
        if competes:
            b.launch(GreedyOverClasses(op.spares_empty), args, images, capacity, None, scratch_bytes + 8 * classes)
        else:
            b.launch(Greedy(op.spares_empty), args, images * classes, cycles, scratch_bytes=scratch_bytes)
    else:
        decay = DecayArguments(candidates=candidates, out=out, sigma=op.sigma or 0)
        b.launch(Decaying(op.sigma is not None), decay, images * classes, cycles, scratch_bytes=scratch_bytes)
    return out
