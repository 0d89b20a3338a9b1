"""Non-maximum suppression. Each candidate is compared with a vector of better boxes at a time."""

from __future__ import annotations

import math
import operator
from abc import abstractmethod
from typing import Any, NamedTuple

from oarlock.backends.cpu.codegen import maths
from oarlock.backends.cpu.codegen.kernel import Kernel, KernelBuilder
from oarlock.backends.cpu.codegen.values import Lanes, Ptr, Val
from oarlock.backends.cpu.execution.binder import Binder
from oarlock.backends.cpu.kernels.ranking import HEAP_BYTES, Heap, order_key
from oarlock.backends.cpu.kernels.registry import lowers
from oarlock.backends.lowering.tensor import Tensor
from oarlock.backends.lowering.views import dense
from oarlock.immutable import immutable
from oarlock.ir.ops.suppression import Decay, Suppress
from oarlock.ir.types import BOOL, FLOAT32, TensorType


class _Box(NamedTuple):
    left: Val
    top: Val
    right: Val
    bottom: Val
    area: Val


_COLUMNS = len(_Box._fields) + 1  # In scratch, after the heap: the better boxes' fields, and one for the kernel.


def _column(k: KernelBuilder, n: int) -> Ptr:
    return k.scratch + (HEAP_BYTES // 4 + n) * k.size("capacity")


def _remember(k: KernelBuilder, slot: Val, box: _Box) -> None:
    for n, field in enumerate(box):
        _column(k, n)[slot] = field


def _overlaps(k: KernelBuilder, box: _Box, lanes: Lanes) -> Val:
    """Intersection over union with some of the remembered boxes."""
    other, extra = _Box(*(_column(k, n)[lanes] for n in range(len(box)))), k.number("extra")
    width = k.minimum(box.right, other.right) - k.maximum(box.left, other.left) + extra
    height = k.minimum(box.bottom, other.bottom) - k.maximum(box.top, other.top) + extra
    is_apart = (other.left > box.right) | (other.top > box.bottom) | (other.right < box.left) | (other.bottom < box.top)
    shared = width * height
    return k.select(is_apart, 0, shared / (box.area + other.area - shared))


@immutable
class _Contest(Kernel):
    """A task's items are the classes of all images."""

    @abstractmethod
    def judge(self, k: KernelBuilder, scores: Ptr, boxes: Ptr, order: Ptr, count: Val, row: Val) -> None:
        """Writes the results from `row` on, given the indices of the `count` candidates, best first."""

    def emit(self, k: KernelBuilder) -> None:
        length, heap = k.size("length"), Heap(k, k.size("capacity"), FLOAT32)
        with k.loop(*k.share(k.size("items"))) as item:
            image, label = k.unravel(item, [k.size("classes")])
            scores = k.pointer("scores") + item * length
            boxes = k.pointer("boxes") + image * k.size("image_stride") + label * k.size("class_stride")
            count = heap.rank(length, lambda at: (order_key(scores[at]), scores[at] > k.number("floor")))
            self.judge(k, scores, boxes, heap.places, count, item * length)

    def box(self, k: KernelBuilder, boxes: Ptr, index: Val) -> _Box:
        left, top, right, bottom = (boxes[index * 4 + n] for n in range(4))
        width, height, extra = right - left, bottom - top, k.number("extra")
        return _Box(
            left, top, right, bottom, k.select((width < 0) | (height < 0), 0, (width + extra) * (height + extra))
        )


@immutable
class Greedy(_Contest):
    spares_empty: bool

    def __str__(self) -> str:
        return "greedy suppression"

    def judge(self, k: KernelBuilder, scores: Ptr, boxes: Ptr, order: Ptr, count: Val, row: Val) -> None:
        out, shrink = k.pointer("out", BOOL) + row, k.number("shrink")
        for lanes in k.across(k.size("length")):
            out[lanes] = 0
        tried, kept, limit = k.variable(0), k.variable(0), k.variable(k.number("overlap"))
        with k.while_(lambda: (tried.value < count) & (kept.value < k.size("most_kept"))):
            index = order[tried.value]
            box, start, survives = self.box(k, boxes, index), k.variable(0), k.variable(k.constant(1, BOOL))
            with k.while_(lambda: survives.value & (start.value < kept.value)):
                lanes = k.vector(start.value, kept.value)
                overlaps = _overlaps(k, box, lanes)
                loses = overlaps > limit.value if self.spares_empty else ~(overlaps <= limit.value)
                survives.value = ~lanes.only(loses, 0).fold(operator.or_)
                start.value += k.lanes
            with k.when(survives.value):
                out[index] = 1
                _remember(k, kept.value, box)
                kept.value += 1
                limit.value = k.select((shrink < 1) & (limit.value > 0.5), limit.value * shrink, limit.value)
            tried.value += 1


@immutable
class Decaying(_Contest):
    is_gaussian: bool

    def __str__(self) -> str:
        return "matrix suppression"

    def judge(self, k: KernelBuilder, scores: Ptr, boxes: Ptr, order: Ptr, count: Val, row: Val) -> None:
        out, worsts = k.pointer("out") + row, _column(k, _COLUMNS - 1)
        for lanes in k.across(k.size("length")):
            out[lanes] = -math.inf
        with k.loop(count) as n:
            index = order[n]
            box, worst, factor = self.box(k, boxes, index), k.variable(k.zeros()), k.variable(k.zeros() + 1)
            for lanes in k.across(n):
                overlaps, own = _overlaps(k, box, lanes), worsts[lanes]
                if self.is_gaussian:
                    decay = maths.exp((own * own - overlaps * overlaps) * k.number("sigma"))
                else:
                    decay = (1 - overlaps) / (1 - own)
                worst.value = k.maximum(worst.value, lanes.only(overlaps, 0))
                factor.value = k.minimum(factor.value, lanes.only(decay, 1))
            _remember(k, n, box)
            worsts[n] = worst.value.fold(k.maximum)
            out[index] = factor.value.fold(k.minimum) * scores[index]


def _has_candidates(op: Suppress | Decay, boxes: TensorType, scores: TensorType) -> bool:
    return scores.dtype == FLOAT32 and op.most_tried > 0


@lowers(Suppress, Decay, accepts=_has_candidates)
def suppress(b: Binder, op: Suppress | Decay, boxes: Tensor, scores: Tensor) -> Tensor:
    (images, classes, length), out = scores.shape, b.result()
    boxes, capacity = dense(b, boxes).broadcast((*scores.shape, 4)), min(length, op.most_tried)
    own: dict[str, Any]
    if isinstance(op, Suppress):
        kernel: Kernel = Greedy(op.spares_empty)
        own = {"overlap": float(op.overlap), "shrink": float(op.shrink), "most_kept": op.most_kept}
    else:
        kernel, own = Decaying(op.sigma is not None), {"sigma": float(op.sigma or 0)}
    b.launch_over(
        kernel,
        images * classes,
        length + capacity * 20,
        scratch_bytes=capacity * (HEAP_BYTES + 4 * _COLUMNS),
        boxes=boxes,
        scores=dense(b, scores),
        out=out,
        items=images * classes,
        classes=classes,
        length=length,
        capacity=capacity,
        image_stride=boxes.strides[0],
        class_stride=boxes.strides[1],
        floor=float(op.floor),
        extra=float(op.inclusive),
        **own,
    )
    return out
