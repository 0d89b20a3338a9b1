"""Reading images at places that are data. The work on a place is scalar, and that on its channels is in vectors."""

import itertools
import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import NamedTuple, Self

import numpy as np

from oarlock.backends.cpu.codegen.arguments import Arguments, Int, Ints, KernelBuilder, Pointer
from oarlock.backends.cpu.codegen.kernel import Kernel, Task
from oarlock.backends.cpu.codegen.values import Lanes, Ptr, Val
from oarlock.backends.cpu.kernels.registry import lowers
from oarlock.backends.cpu.launching.builder import LaunchBuilder
from oarlock.backends.lowering.axes import check_not_empty
from oarlock.backends.lowering.extents import fixed, product
from oarlock.backends.lowering.tensor import Tensor
from oarlock.backends.lowering.views import dense, with_dense_rows
from oarlock.immutable import immutable
from oarlock.ir.ops.sampling import MOST_SAMPLES, RoiAlign, Sample
from oarlock.ir.types import BOOL, FLOAT32, INT64


class _Tap(NamedTuple):
    offset: Val  # Of a pixel that may be read, even if the tap is outside.
    weight: Val
    is_inside: Val


def _corners(axes: Sequence[Sequence[_Tap]]) -> list[_Tap]:
    """Each way to take one tap from every axis."""
    joins = operator.add, operator.mul, operator.and_
    return [_Tap(*map(reduce, joins, zip(*taps))) for taps in itertools.product(*axes)]


def _mixed(k: KernelBuilder, image: Ptr, taps: Sequence[_Tap], lanes: Lanes) -> Val:
    terms = (k.select(tap.is_inside, image[lanes + tap.offset] * tap.weight, 0) for tap in taps)
    return reduce(operator.add, terms)


class Images(Arguments):
    """Channels-last, with dense channels."""

    start: Pointer
    sizes: Ints
    strides: Ints
    channels: Int

    @classmethod
    def of(cls, b: LaunchBuilder, x: Tensor) -> Self:
        x = with_dense_rows(b, x)
        return cls(start=x, sizes=x.shape, strides=x.strides, channels=x.shape[-1])


class SampleArguments(Arguments):
    x: Images
    places: Pointer
    places_per_image: Int
    out: Pointer


@immutable
class SamplePlaces(Kernel[SampleArguments]):
    mode: str
    axes: int

    def __str__(self) -> str:
        return "sample"

    def emit(self, k: KernelBuilder, args: SampleArguments, task: Task) -> None:
        x = args.x
        with k.loop(task.first, task.end) as item:
            image = x.start + item // args.places_per_image * x.strides[0]
            place, out = args.places + item * self.axes, args.out + item * x.channels
            taps = _corners([self._taps(k, x, place[self.axes - axis], axis) for axis in range(1, self.axes + 1)])
            for lanes in k.across(x.channels):
                out[lanes] = _mixed(k, image, taps, lanes)

    def _taps(self, k: KernelBuilder, x: Images, place: Val, axis: int) -> list[_Tap]:
        def tap(pixel: Val, weight: Val) -> _Tap:
            is_inside = (pixel >= 0) & (pixel < x.sizes[axis].to(FLOAT32))
            return _Tap(k.select(is_inside, pixel, 0).to(INT64) * x.strides[axis], weight, is_inside)

        if self.mode == "nearest":
            return [tap(k.intrinsic("rint", place), k.constant(1, FLOAT32))]
        low = k.intrinsic("floor", place)
        return [tap(low, 1 - (place - low)), tap(low + 1, place - low)]


class AlignArguments(Arguments):
    x: Images
    regions: Pointer
    image_numbers: Pointer  # Of each region.
    bins: Ints  # Down and across a region.
    samples: Int  # Along each side of a bin, or 0 for one a pixel.
    out: Pointer


@immutable
class AlignRegions(Kernel[AlignArguments]):
    """An item is one bin of one region."""

    index_dtype: np.dtype

    def __str__(self) -> str:
        return "align regions"

    def emit(self, k: KernelBuilder, args: AlignArguments, task: Task) -> None:
        x = args.x
        with k.loop(task.first, task.end) as item:
            n, row, column = k.unravel(item, [args.bins[0], args.bins[1]])
            number = k.checked_index(args.image_numbers.of(self.index_dtype)[n], x.sizes[0], wraps=False)
            image, region, out = x.start + number * x.strides[0], args.regions + n * 4, args.out + item * x.channels
            for lanes in k.across(x.channels):
                out[lanes] = 0
            with (
                self._samples(k, args, region[1], region[3], row, 1) as down,
                self._samples(k, args, region[0], region[2], column, 2) as across,
            ):
                taps = _corners([down, across])
                for lanes in k.across(x.channels):
                    out[lanes] += _mixed(k, image, taps, lanes)

    @contextmanager
    def _samples(
        self, k: KernelBuilder, args: AlignArguments, start: Val, length: Val, bin_: Val, axis: int
    ) -> Iterator[list[_Tap]]:
        """Loops over a bin's samples along one axis, but for those outside the image."""
        size, stride, asked = args.x.sizes[axis], args.x.strides[axis], args.samples.to(FLOAT32)
        step, edge = length / args.bins[axis - 1].to(FLOAT32), size.to(FLOAT32)
        adaptive = k.select(step > 0, k.intrinsic("ceil", step), 0)
        count = k.minimum(k.select(asked > 0, asked, adaptive), MOST_SAMPLES)
        with k.loop(count.to(INT64)) as n:
            place = start + bin_.to(FLOAT32) * step + (n.to(FLOAT32) + 0.5) * step / count
            with k.when((place >= -1) & (place <= edge)):
                place = k.minimum(k.maximum(place, 0), edge - 1)
                low, yes = k.minimum(place.to(INT64), size - 1), k.constant(1, BOOL)
                beyond, high = place - low.to(FLOAT32), k.minimum(low + 1, size - 1)
                yield [_Tap(low * stride, (1 - beyond) / count, yes), _Tap(high * stride, beyond / count, yes)]


@lowers(Sample)
def sample(b: LaunchBuilder, op: Sample, x: Tensor, places: Tensor) -> Tensor:
    out, count = b.result(), product(places.shape[1:-1])
    args = SampleArguments(x=Images.of(b, x), places=dense(b, places), places_per_image=count, out=out)
    b.launch(SamplePlaces(op.mode, fixed(places.shape[-1])), args, x.shape[0] * count, cycles=x.shape[-1] + 40)
    return out


@lowers(RoiAlign)
def roi_align(b: LaunchBuilder, op: RoiAlign, x: Tensor, regions: Tensor, images: Tensor) -> Tensor:
    check_not_empty(b, x.shape[:1])
    out = b.result()
    args = AlignArguments(
        x=Images.of(b, x),
        regions=dense(b, regions),
        image_numbers=dense(b, images),
        bins=op.bins,
        samples=op.samples,
        out=out,
    )
    b.launch(AlignRegions(images.dtype), args, product(out.shape[:-1]), cycles=x.shape[-1] * 4 + 200)
    return out
