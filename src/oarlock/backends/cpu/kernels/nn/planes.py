"""Resizing and warping of channels-first images, a vector of a line's pixels at a time."""

import itertools
import operator
from functools import reduce
from typing import Any

import numpy as np

from oarlock.backends.cpu.codegen.arguments import Arguments, Int, KernelBuilder, Pointer
from oarlock.backends.cpu.codegen.kernel import Kernel, Task
from oarlock.backends.cpu.codegen.values import Lanes, Ptr, Val
from oarlock.backends.cpu.kernels.common.matrix import Strided
from oarlock.backends.cpu.kernels.common.output import Epilogue, OutputArguments, result_output
from oarlock.backends.cpu.kernels.nn.resampling import TAPS
from oarlock.backends.cpu.kernels.registry import lowers
from oarlock.backends.cpu.launching.builder import LaunchBuilder, items_per_task
from oarlock.backends.lowering.extents import Extent, product, round_up
from oarlock.backends.lowering.tensor import Tensor
from oarlock.backends.lowering.views import dense, with_dense_rows
from oarlock.immutable import immutable
from oarlock.ir.ops.planar import Planar
from oarlock.ir.ops.resize import Resize
from oarlock.ir.types import FLOAT32, INT32, INT64


def _index_dtype(count: Extent) -> np.dtype:
    """Gathers are faster with short indices."""
    return INT32 if count < 2**31 else INT64


class Taps(Arguments):
    """Along one axis, both as [tap, position]."""

    pixels: Pointer
    weights: Pointer
    positions: Int


class ResizeArguments(Arguments):
    x: Strided
    channels: Int
    down: Taps
    across: Taps
    line_stride: Int  # In scratch.
    output: OutputArguments


@immutable
class ResizePlanes(Kernel[ResizeArguments]):
    """An item is a line of the result. Scratch keeps the last few lines of the input, already resized across."""

    taps: int
    index_dtype: np.dtype
    epilogue: Epilogue

    def __str__(self) -> str:
        return "resize"

    def emit(self, k: KernelBuilder, args: ResizeArguments, task: Task) -> None:
        height, kept = args.down.positions, k.stack(self.taps, INT64)  # The address of the line in each slot.
        for slot in range(self.taps):
            kept[slot] = 0
        with k.loop(task.first, task.end) as item:
            image, channel, line = k.unravel(item, [args.channels, height])
            with k.loop(self.taps) as tap:
                row = args.down.pixels.of(self.index_dtype)[tap * height + line].to(INT64)
                source, slot = args.x.at(k, image, channel, row), row & self.taps - 1
                with k.when(kept[slot].differs(source.address)):
                    kept[slot] = source.address
                    self._resize_across(k, args.across, source, k.scratch + slot * args.line_stride)
            entries, out = [tap * height + line for tap in range(self.taps)], self.epilogue.row(k, args.output, item)
            slots = [args.down.pixels.of(self.index_dtype)[entry].to(INT64) & self.taps - 1 for entry in entries]
            weights = [args.down.weights[entry] for entry in entries]
            for lanes in k.across(args.across.positions):
                parts = [(k.scratch + slot * args.line_stride)[k.vector(lanes.start)] for slot in slots]
                out[lanes] = _mixed(k, parts, weights)

    def _resize_across(self, k: KernelBuilder, across: Taps, source: Ptr, out: Ptr) -> None:
        for lanes in k.across(across.positions):
            entries = [lanes + tap * across.positions for tap in range(self.taps)]
            parts = [source.gather(across.pixels.of(self.index_dtype)[entry]) for entry in entries]
            out[k.vector(lanes.start)] = _mixed(k, parts, [across.weights[entry] for entry in entries])


def _mixed(k: KernelBuilder, parts: list[Val], weights: list[Val]) -> Val:
    total = parts[0] * weights[0] if len(parts) > 1 else parts[0]
    for part, weight in zip(parts[1:], weights[1:]):
        total = k.fma(part, weight, total)
    return total


def _resize(b: LaunchBuilder, op: Resize, x: Tensor) -> Tensor:
    x, taps, dtype = with_dense_rows(b, x), TAPS[op.mode], _index_dtype(x.size)
    output, (*lines, width) = result_output(b, x), b.result_shape
    down, across = (
        Taps(
            pixels=b.table(_by_tap, op.along(axis), x.shape[2 + axis], 0, dtype=dtype),
            weights=b.table(_by_tap, op.along(axis), x.shape[2 + axis], 1, dtype=FLOAT32),
            positions=b.result_shape[2 + axis],
        )
        for axis in range(2)
    )
    stride, cycles = round_up(width, 16), width * (taps + 1) / 2
    args = ResizeArguments(
        x=Strided.of(x), channels=x.shape[1], down=down, across=across, line_stride=stride, output=output.arguments
    )
    per_task = items_per_task(b.threads, product(lines), cycles, cycles * 8 * taps)  # Each starts with empty slots.
    b.launch(ResizePlanes(taps, dtype, output.epilogue), args, product(lines), cycles, per_task, taps * stride * 4)
    return output.tensor


def _by_tap(line: Resize, length: int, which: int) -> np.ndarray:
    return line.taps(0, length)[which].T


class SampleArguments(Arguments):
    x: Strided  # Its planes are dense.
    channels: Int
    height: Int
    width: Int
    places: Strided  # [image, coordinate, line, column]
    out_height: Int
    out_width: Int
    output: OutputArguments


@immutable
class SamplePlanes(Kernel[SampleArguments]):
    """An item is a line of the result, in every plane."""

    mode: str
    index_dtype: np.dtype
    epilogue: Epilogue

    def __str__(self) -> str:
        return "sample"

    def emit(self, k: KernelBuilder, args: SampleArguments, task: Task) -> None:
        with k.loop(task.first, task.end) as item, k.loop(0, args.out_width, k.lanes) as column:
            (image, line), lanes = k.unravel(item, [args.out_height]), k.vector(column, args.out_width)
            down = self._taps(k, args.places.at(k, image, 1, line), lanes, args.height)
            across = self._taps(k, args.places.at(k, image, 0, line), lanes, args.width)
            width = args.width.to(self.index_dtype)
            corners = [(a * width + b, u * v, p & q) for (a, u, p), (b, v, q) in itertools.product(down, across)]
            with k.loop(args.channels) as channel:
                plane, row = args.x.at(k, image, channel), (image * args.channels + channel) * args.out_height + line
                terms = (k.select(inside, plane.gather(at) * weight, 0) for at, weight, inside in corners)
                self.epilogue.row(k, args.output, row)[lanes] = reduce(operator.add, terms)

    def _taps(self, k: KernelBuilder, places: Ptr, lanes: Lanes, size: Val) -> list[tuple[Val, Val, Val]]:
        """Along one axis: a pixel that may be read, its weight, and whether the tap is inside the image."""
        place = places[lanes]
        if self.mode == "nearest":
            taps = [(k.intrinsic("rint", place), k.constant(1, FLOAT32))]
        else:
            low = k.intrinsic("floor", place)
            taps = [(low, 1 - (place - low)), (low + 1, place - low)]
        insides = [(pixel >= 0) & (pixel < size.to(FLOAT32)) for pixel, _ in taps]
        return [(k.select(ok, pixel, 0).to(self.index_dtype), weight, ok) for (pixel, weight), ok in zip(taps, insides)]


def _sample(b: LaunchBuilder, op: Any, x: Tensor, places: Tensor) -> Tensor:
    x, places = dense(b, x), with_dense_rows(b, places)
    output, (images, channels, height, width) = result_output(b, x, places), b.result_shape
    args = SampleArguments(
        x=Strided.of(x),
        channels=channels,
        height=x.shape[2],
        width=x.shape[3],
        places=Strided.of(places),
        out_height=height,
        out_width=width,
        output=output.arguments,
    )
    kernel = SamplePlanes(op.mode, _index_dtype(x.size), output.epilogue)
    b.launch(kernel, args, images * height, width * (2 + 6 * channels))
    return output.tensor


@lowers(Planar, takes_epilogue=True)
def planar(b: LaunchBuilder, op: Planar, x: Tensor, *places: Tensor) -> Tensor:
    return _resize(b, op.inner, x) if isinstance(op.inner, Resize) else _sample(b, op.inner, x, *places)
