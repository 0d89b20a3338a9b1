"""Pooling and resizing. Each output pixel combines a few input pixels, which a table for each axis names."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from oarlock.backends.cpu.codegen import pointwise
from oarlock.backends.cpu.codegen.kernel import Kernel, KernelBuilder
from oarlock.backends.cpu.codegen.values import Lanes, Ptr, Val
from oarlock.backends.cpu.execution.binder import Binder
from oarlock.backends.cpu.kernels.registry import lowers
from oarlock.backends.cpu.kernels.sink import Epilogue, Sink, result_sink
from oarlock.backends.lowering.tensor import Tensor
from oarlock.backends.lowering.views import dense
from oarlock.immutable import immutable
from oarlock.ir.ops.pooling import AdaptivePool, Pool
from oarlock.ir.ops.resize import Resize
from oarlock.ir.types import FLOAT32, INT64

_PIXELS_AHEAD = 16  # The hardware does not follow the strided writes into a concatenation.


@immutable
class Sampler(Kernel):
    rank: int  # Spatial axes.
    epilogue: Epilogue

    @abstractmethod
    def sample(self, k: KernelBuilder, image: Ptr, position: Sequence[Val], group: list[Lanes]) -> list[Val]: ...

    def emit(self, k: KernelBuilder) -> None:
        *sizes, width = (k.size(f"size{axis}") for axis in range(self.rank))
        with k.loop(*k.share(k.size("lines"))) as line:
            image, *outer = k.unravel(line, sizes)
            x = k.pointer("x") + image * k.size("image_stride")
            with k.loop(width) as last:
                out = self.epilogue.row(k, line * width + last)
                for group in k.across_groups(k.size("channels"), None, self.vectors):
                    for lanes, value in zip(group, self.sample(k, x, [*outer, last], group)):
                        out.prefetch(lanes.start, _PIXELS_AHEAD)
                        out[lanes] = value

    @property
    def vectors(self) -> int:
        return 1


@immutable
class Pooling(Sampler):
    """Each axis's table gives a window's first pixel, its number of pixels, and its share of a mean's divisor."""

    kind: str

    def __str__(self) -> str:
        return "pool"

    @property
    def vectors(self) -> int:
        return 4

    def sample(self, k: KernelBuilder, image: Ptr, position: Sequence[Val], group: list[Lanes]) -> list[Val]:
        windows = [k.pointer(f"table{axis}", INT64) + at * 3 for axis, at in enumerate(position)]
        start = float(np.finfo(np.float32).min) if self.kind == "max" else 0
        totals = [k.variable(k.constant(start, FLOAT32, k.lanes)) for _ in group]
        bounds = [(window[0], window[1]) for window in windows]
        with ExitStack() as loops:
            for axis, (first, count) in enumerate(bounds):
                image += first + loops.enter_context(k.loop(count)) * k.size(f"step{axis}")
            for total, lanes in zip(totals, group):
                x = image[lanes]
                total.value = pointwise.maximum(total.value, x) if self.kind == "max" else total.value + x
        if self.kind == "max":
            return [total.value for total in totals]
        scale = 1 / math.prod([window[2] for window in windows[1:]], start=windows[0][2]).to(FLOAT32)
        return [total.value * scale for total in totals]


@immutable
class Resampling(Sampler):
    taps: int  # Along each axis.

    def __str__(self) -> str:
        return "resize"

    def sample(self, k: KernelBuilder, image: Ptr, position: Sequence[Val], group: list[Lanes]) -> list[Val]:
        def mixed(source: Ptr, axis: int) -> Val:
            if axis == self.rank:
                return source[group[0]]
            entries = [position[axis] * self.taps + tap for tap in range(self.taps)]
            places, step = k.pointer(f"table{axis}", INT64), k.size(f"step{axis}")
            parts = [mixed(source + places[entry] * step, axis + 1) for entry in entries]
            if self.taps == 1:
                return parts[0]
            weights = [k.pointer(f"weights{axis}")[entry] for entry in entries]
            total = parts[0] * weights[0]
            for part, weight in zip(parts[1:], weights[1:]):
                total = k.fma(part, weight, total)
            return total

        return [mixed(image, 0)]


def launch_sampler(
    b: Binder, make_kernel: Any, x: Tensor, taps: float, tables: dict[str, Any], sink: Sink | None = None
) -> Tensor:
    sink = sink or result_sink(b, x)
    _, *size, channels = shape = sink.tensor.shape
    lines, cycles = math.prod(shape[:-2]), size[-1] * (taps + 2) * (channels / b.target.lanes + 2)
    sizes = {f"size{axis}": count for axis, count in enumerate(size)}
    arguments = {"x": x, "image_stride": x.strides[0], "channels": channels, "lines": lines, **sizes, **tables}
    b.launch_over(make_kernel(len(size), sink.epilogue), lines, cycles, **arguments, **sink.arguments)
    return sink.tensor


def _with_dense_channels(b: Binder, x: Tensor) -> Tensor:
    return x if x.strides[-1] == 1 or x.shape[-1] == 1 else dense(b, x)


@lowers(Pool, AdaptivePool, takes_epilogue=True)
def pool(b: Binder, op: Any, x: Tensor) -> Tensor:
    x, tables = _with_dense_channels(b, x), dict[str, Any]()
    taps: Any = 1
    for axis, (length, stride) in enumerate(zip(x.shape[1:-1], x.strides[1:-1])):
        tables[f"table{axis}"] = b.table(_pooling_table, op, axis, length, stride)
        tables[f"step{axis}"] = stride * (1 if type(op) is AdaptivePool else op.dilations[axis])
        taps *= -(-length // op.size[axis]) if type(op) is AdaptivePool else op.window[axis]
    return launch_sampler(b, lambda rank, epilogue: Pooling(rank, epilogue, op.kind), x, taps, tables)


def _pooling_table(op: Any, axis: int, length: int, stride: int) -> np.ndarray:
    if type(op) is AdaptivePool:
        firsts, ends = (bound.astype(INT64) for bound in op.bounds(axis, length))
        return np.stack([firsts * stride, ends - firsts, ends - firsts], 1)
    dilation = op.dilations[axis]
    starts = np.arange(op.size[axis], dtype=INT64) * op.strides[axis] - op.pads[axis][0]
    skipped = np.maximum(-(starts // dilation), 0)
    counts = np.maximum(np.minimum((length - 1 - starts) // dilation + 1, op.window[axis]) - skipped, 0)
    return np.stack([(starts + skipped * dilation) * stride, counts, op.counts(axis, length)], 1)


@lowers(Resize, takes_epilogue=True)
def resize(b: Binder, op: Resize, x: Tensor) -> Tensor:
    x, tables = _with_dense_channels(b, x), dict[str, Any]()
    for axis, (length, stride) in enumerate(zip(x.shape[1:-1], x.strides[1:-1])):
        line = op.along(axis)  # So that images which share a side share its tables.
        tables[f"table{axis}"], tables[f"step{axis}"] = b.table(_resize_places, line, length), stride
        if op.mode != "nearest":
            tables[f"weights{axis}"] = b.table(_resize_weights, line, length)
    taps = {"nearest": 1, "linear": 2, "cubic": 4}[op.mode]
    return launch_sampler(b, lambda rank, epilogue: Resampling(rank, epilogue, taps), x, taps ** len(op.size), tables)


def _resize_places(line: Resize, length: int) -> np.ndarray:
    return line.taps(0, length)[0].astype(INT64)


def _resize_weights(line: Resize, length: int) -> np.ndarray:
    return line.taps(0, length)[1].astype(np.float32)
