"""The windows of an image as the rows of a matrix, made a cache-sized block at a time."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from oarlock.backends.cpu.codegen.kernel import Kernel, KernelBuilder
from oarlock.backends.cpu.codegen.values import Ptr, Val
from oarlock.backends.cpu.execution.binder import Binder
from oarlock.backends.cpu.kernels.gemm import Produced
from oarlock.backends.lowering.tensor import Ints, Tensor
from oarlock.ir.types import BOOL

_MOST_UNROLLED = 3  # Vectors.


@dataclass(frozen=True)
class Patches(Kernel):
    """A producer for `Gemm`. A patch is a list of *runs*, each one row of the window's taps.

    A run is written in whole vectors. What spills over is overwritten by the next run, or lands in the row's slack.
    """

    rank: int  # Spatial axes.
    vectors: int  # In a run that is one stretch of memory, if they are few; otherwise 0.

    def emit(self, k: KernelBuilder) -> None:
        count, group, destination = k.int_parameter(), k.int_parameter(), k.pointer_parameter()
        positions = [k.size(f"positions{axis}") for axis in range(self.rank)]
        runs, stride = k.table("runs"), k.size("stride")
        done = k.variable(0)
        with k.while_(lambda: done.value < count):
            image, *line, first = k.unravel(k.task + done.value, positions)
            end = k.minimum(first + count - done.value, positions[-1])
            x = k.pointer("x") + image * k.size("image_stride") + group * k.size("group_stride")
            with k.loop(k.size("run_count")) as run:
                entry = runs + run * self.rank
                source, inside = x + entry[0], k.constant(1, BOOL)
                for axis, position in enumerate(line):
                    at = position * k.size(f"stride{axis}") + entry[axis + 1]
                    inside &= (at >= 0) & (at < k.size(f"size{axis}"))
                    source += at * k.size(f"step{axis}")
                self._line(
                    k, source, inside, first, end, destination + (done.value - first) * stride + run * k.size("run")
                )
            done.value += end - first

    def _line(self, k: KernelBuilder, source: Ptr, inside: Val, first: Val, end: Val, out: Ptr) -> None:
        last = self.rank - 1
        hop, step, width, stride = k.sizes(f"stride{last} step{last} size{last} stride")
        before, run, channels = k.sizes("before run channels")
        # The positions whose runs lie within the image, in one stretch.
        low = k.select(inside, k.minimum(k.maximum(first, k.size("first_whole")), end), end)
        high = k.maximum(k.minimum(end, k.size("end_whole")), low)
        tail = k.vector((self.vectors - 1) * k.lanes, run)
        with k.loop(low, high) as position:
            pixels, row = source + (position * hop - before) * step, out + position * stride
            for lanes in (
                [*map(k.vector, range(0, (self.vectors - 1) * k.lanes, k.lanes)), tail]
                if self.vectors
                else k.across(run)
            ):
                row[k.vector(lanes.start)] = pixels[lanes]
        with k.loop(first, end - (high - low)) as index, k.loop(k.size("taps")) as tap:
            position = k.select(index < low, index, index + high - low)
            at, row = position * hop - before + tap * k.size("dilation"), out + position * stride + tap * channels
            for is_pixel in k.either(inside & (at >= 0) & (at < width)):
                for lanes in k.across(channels):
                    row[k.vector(lanes.start)] = (source + at * step)[lanes] if is_pixel else k.zeros()


def is_planar(x: Tensor) -> bool:
    """Whether each channel is an image of its own, as a network's input is. Patches are then [channel, *window]."""
    return x.shape[-1] > 1 and x.strides[-2] == 1 and x.strides[-1] != 1


def patches(b: Binder, op: Any, x: Tensor, window: Ints, positions: Ints) -> Produced:
    """The patches of a convolution's group. `x` has dense channels, or is planar."""
    lanes, channels, planar = b.target.lanes, x.shape[-1] // op.groups, is_planar(x)
    planes, per_pixel = (channels, 1) if planar else (1, channels)
    befores = tuple([before for before, _ in op.pads])
    runs = _runs(planes, x.strides[-1], window[:-1], op.dilations, befores)
    run, run_count = window[-1] * per_pixel, len(runs) // len(window)
    vectors = -(-run // lanes)
    stride = (-(-run * run_count // lanes) + 1) * lanes
    arguments = {}
    for axis, count in enumerate(positions):
        arguments[f"positions{axis}"], arguments[f"stride{axis}"] = count, op.strides[axis]
        arguments[f"size{axis}"], arguments[f"step{axis}"] = x.shape[axis + 1], x.strides[axis + 1]
    is_stretch = window[-1] == 1 or x.strides[-2] * op.dilations[-1] == per_pixel
    reach = (window[-1] - 1) * op.dilations[-1]
    closure = b.closure(
        Patches(len(window), vectors if vectors <= _MOST_UNROLLED else 0),
        x=x,
        image_stride=x.strides[0],
        group_stride=channels * x.strides[-1],
        runs=runs,
        run_count=run_count,
        run=run,
        channels=per_pixel,
        taps=window[-1],
        dilation=op.dilations[-1],
        before=befores[-1],
        first_whole=-(-befores[-1] // op.strides[-1]),
        end_whole=(x.shape[-2] - 1 + befores[-1] - reach) // op.strides[-1] + 1 if is_stretch else 0,
        stride=stride,
        **arguments,
    )
    return Produced(closure, stride, 2 * vectors * run_count)


@lru_cache(256)
def _runs(planes: int, plane_stride: int, window: Ints, dilations: Ints, befores: Ints) -> list[int]:
    """For each run: where its plane starts, and its offset along each spatial axis but the last."""
    offsets = [
        range(-before, size * dilation - before, dilation) for size, dilation, before in zip(window, dilations, befores)
    ]
    return [
        word for plane, *rest in itertools.product(range(planes), *offsets) for word in (plane * plane_stride, *rest)
    ]
