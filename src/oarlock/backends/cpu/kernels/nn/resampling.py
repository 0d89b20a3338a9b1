"""Pooling and resizing. Each output pixel combines a few input pixels, which a table for each axis names."""

import operator
from abc import abstractmethod
from contextlib import ExitStack
from functools import reduce
from typing import Any, ClassVar, Self, TypeVar

import numpy as np

from oarlock.backends.cpu.codegen import pointwise
from oarlock.backends.cpu.codegen.arguments import Arguments, Int, IntPointer, Ints, KernelBuilder, Pointer
from oarlock.backends.cpu.codegen.kernel import Kernel, Task
from oarlock.backends.cpu.codegen.values import Lanes, Ptr, Val
from oarlock.backends.cpu.kernels.common.matrix import Matrix
from oarlock.backends.cpu.kernels.common.output import Epilogue, Output, OutputArguments, result_output
from oarlock.backends.cpu.kernels.registry import lowers
from oarlock.backends.cpu.launching.builder import LaunchBuilder
from oarlock.backends.lowering.extents import Extent, Extents, Real, ceil_div, extents, product
from oarlock.backends.lowering.tensor import Tensor
from oarlock.backends.lowering.views import dense
from oarlock.immutable import immutable
from oarlock.ir.ops.pooling import AdaptivePool, Pool
from oarlock.ir.ops.resize import Resize
from oarlock.ir.types import FLOAT32, INT64

_PIXELS_AHEAD = 16  # The hardware does not follow the strided writes into a concatenation.


class Grid(Arguments):
    """What every resampler has: channels-last images, and the pixels to make of them. An item is a line of those."""

    x: Matrix  # A row is an image.
    size: Ints  # Of the result, along each spatial axis.
    channels: Int
    output: OutputArguments

    @classmethod
    def of(cls, x: Tensor, output: Output) -> Self:
        _, *size, channels = output.tensor.shape
        return cls(x=Matrix.of(x), size=size, channels=channels, output=output.arguments)


class ResamplerArguments(Arguments):
    grid: Grid


GridArgs = TypeVar("GridArgs", bound=ResamplerArguments)


@immutable
class Resampler(Kernel[GridArgs]):
    rank: int  # Spatial axes.
    epilogue: Epilogue

    vectors: ClassVar[int] = 4  # Of channels, which go together to share the work on the tables.

    @property
    def input_dtype(self) -> np.dtype:
        return FLOAT32

    @abstractmethod
    def sample(
        self, k: KernelBuilder, args: GridArgs, image: Ptr, position: list[Val], group: list[Lanes]
    ) -> list[Val]:
        """One pixel's values for a `group` of vectors of channels."""

    def emit(self, k: KernelBuilder, args: GridArgs, task: Task) -> None:
        grid = args.grid
        *sizes, width = (grid.size[axis] for axis in range(self.rank))
        with k.loop(task.first, task.end) as line:
            image, *outer = k.unravel(line, sizes)
            x = grid.x.row(image, self.input_dtype)
            with k.loop(width) as last:
                out = self.epilogue.row(k, grid.output, line * width + last)
                for group in k.across_groups(grid.channels, None, self.vectors):
                    for lanes, value in zip(group, self.sample(k, args, x, [*outer, last], group)):
                        out.prefetch(lanes.start, _PIXELS_AHEAD)
                        out[lanes] = value


def launch_resampler(
    b: LaunchBuilder, kernel: Resampler[GridArgs], args: GridArgs, output: Output, taps: Real
) -> Tensor:
    """Each pixel of the result reads about so many `taps`."""
    *lines, width, channels = output.tensor.shape
    b.launch(kernel, args, product(lines), cycles=width * (taps + 2) * (channels / b.target.lanes + 2))
    return output.tensor


def _with_dense_channels(b: LaunchBuilder, x: Tensor) -> Tensor:
    return x if x.strides[-1] == 1 or x.shape[-1] == 1 else dense(b, x)


class PoolAxis(Arguments):
    windows: IntPointer  # For each: the offset of its first pixel, its number of pixels, and its share of a divisor.
    tap_stride: Int


class PoolArguments(ResamplerArguments):
    axes: tuple[PoolAxis, ...]


@immutable
class Pooling(Resampler[PoolArguments]):
    kind: str
    dtype: np.dtype

    @property
    def input_dtype(self) -> np.dtype:
        return self.dtype

    def __str__(self) -> str:
        return "pool"

    def sample(
        self, k: KernelBuilder, args: PoolArguments, image: Ptr, position: list[Val], group: list[Lanes]
    ) -> list[Val]:
        windows = [args.axes[axis].windows + at * 3 for axis, at in enumerate(position)]
        start = float(np.finfo(np.float32).min) if self.kind == "max" else 0
        totals = [k.variable(k.constant(start, FLOAT32, k.lanes)) for _ in group]
        bounds = [(window[0], window[1]) for window in windows]
        with ExitStack() as loops:
            for axis, (first, count) in enumerate(bounds):
                image += first + loops.enter_context(k.loop(count)) * args.axes[axis].tap_stride
            for total, lanes in zip(totals, group):
                x = image[lanes].to(FLOAT32)
                total.value = pointwise.maximum(total.value, x) if self.kind == "max" else total.value + x
        if self.kind == "max":
            return [total.value for total in totals]
        scale = 1 / reduce(operator.mul, [window[2] for window in windows]).to(FLOAT32)
        return [total.value * scale for total in totals]


def taps_per_window(op: Pool | AdaptivePool, size: Extents) -> Extent:
    """Roughly, in an image of this spatial `size`."""
    return product(extents(op.window) if isinstance(op, Pool) else map(ceil_div, size, extents(op.size)))


@lowers(Pool, AdaptivePool, takes_epilogue=True)
def pool(b: LaunchBuilder, op: Pool | AdaptivePool, x: Tensor) -> Tensor:
    x = _with_dense_channels(b, x)
    output, dilations = result_output(b, x), op.dilations if isinstance(op, Pool) else (1,) * len(op.size)
    axes = [
        PoolAxis(windows=b.table(_pooling_table, op, axis, length, stride), tap_stride=stride * dilation)
        for axis, (length, stride, dilation) in enumerate(zip(x.shape[1:], x.strides[1:], dilations))
    ]
    kernel, args = (
        Pooling(len(axes), output.epilogue, op.kind, x.dtype),
        PoolArguments(grid=Grid.of(x, output), axes=tuple(axes)),
    )
    return launch_resampler(b, kernel, args, output, taps_per_window(op, x.shape[1:-1]))


def _pooling_table(op: Any, axis: int, length: int, stride: int) -> np.ndarray:
    if type(op) is AdaptivePool:
        firsts, ends = (bound.astype(INT64) for bound in op.bounds(axis, length))
        return np.stack([firsts * stride, ends - firsts, ends - firsts], 1)
    dilation = op.dilations[axis]
    starts = np.arange(op.size[axis], dtype=INT64) * op.strides[axis] - op.pads[axis][0]
    skipped = np.maximum(-(starts // dilation), 0)  # Taps in the padding before the image.
    counts = np.maximum(np.minimum((length - 1 - starts) // dilation + 1, op.window[axis]) - skipped, 0)
    return np.stack([(starts + skipped * dilation) * stride, counts, op.counts(axis, length)], 1)


class ResizeAxis(Arguments):
    pixels: IntPointer  # [position, tap], like the weights.
    weights: Pointer
    stride: Int


class ResizeArguments(ResamplerArguments):
    axes: tuple[ResizeAxis, ...]


@immutable
class Resizing(Resampler[ResizeArguments]):
    taps: int  # Along each axis.

    vectors: ClassVar[int] = 1

    def __str__(self) -> str:
        return "resize"

    def sample(
        self, k: KernelBuilder, args: ResizeArguments, image: Ptr, position: list[Val], group: list[Lanes]
    ) -> list[Val]:
        def mixed(source: Ptr, axis: int) -> Val:
            """The value interpolated along this axis and the later ones."""
            if axis == self.rank:
                return source[group[0]]
            table, entries = args.axes[axis], [position[axis] * self.taps + tap for tap in range(self.taps)]
            parts = [mixed(source + table.pixels[entry] * table.stride, axis + 1) for entry in entries]
            if self.taps == 1:
                return parts[0]
            total = parts[0] * table.weights[entries[0]]
            for part, entry in zip(parts[1:], entries[1:]):
                total = k.fma(part, table.weights[entry], total)
            return total

        return [mixed(image, 0)]


TAPS = {"nearest": 1, "linear": 2, "cubic": 4}


@lowers(Resize, takes_epilogue=True)
def resize(b: LaunchBuilder, op: Resize, x: Tensor) -> Tensor:
    x, axes = _with_dense_channels(b, x), []
    for axis, (length, stride) in enumerate(zip(x.shape[1:-1], x.strides[1:-1])):
        line = op.along(axis)  # So that images which share a side share its tables.
        weights = None if op.mode == "nearest" else b.table(_resize_weights, line, length, dtype=FLOAT32)
        axes.append(ResizeAxis(pixels=b.table(_resize_pixels, line, length), weights=weights, stride=stride))
    output = result_output(b, x)
    kernel = Resizing(len(axes), output.epilogue, TAPS[op.mode])
    args = ResizeArguments(grid=Grid.of(x, output), axes=tuple(axes))
    return launch_resampler(b, kernel, args, output, TAPS[op.mode] ** len(axes))


def _resize_pixels(line: Resize, length: int) -> np.ndarray:
    return line.taps(0, length)[0]


def _resize_weights(line: Resize, length: int) -> np.ndarray:
    return line.taps(0, length)[1]
