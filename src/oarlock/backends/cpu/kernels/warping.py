"""Reading images at places that are data. The work on a place is scalar, and that on its channels is in vectors."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import NamedTuple

import numpy as np

from oarlock.backends.cpu.codegen.kernel import Kernel, KernelBuilder
from oarlock.backends.cpu.codegen.values import Lanes, Ptr, Val
from oarlock.backends.cpu.execution.binder import Binder
from oarlock.backends.cpu.kernels.registry import lowers
from oarlock.backends.lowering.axes import check_not_empty
from oarlock.backends.lowering.tensor import Tensor
from oarlock.backends.lowering.views import dense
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


@immutable
class SamplePlaces(Kernel):
    mode: str
    axes: int

    def __str__(self) -> str:
        return "sample"

    def emit(self, k: KernelBuilder) -> None:
        channels = k.size("channels")
        with k.loop(*k.share(k.size("items"))) as item:
            image = k.pointer("x") + item // k.size("count") * k.table("strides")[0]
            place, out = k.pointer("places") + item * self.axes, k.pointer("out") + item * channels
            taps = _corners([self._taps(k, place[self.axes - axis], axis) for axis in range(1, self.axes + 1)])
            for lanes in k.across(channels):
                out[lanes] = _mixed(k, image, taps, lanes)

    def _taps(self, k: KernelBuilder, place: Val, axis: int) -> list[_Tap]:
        def tap(pixel: Val, weight: Val) -> _Tap:
            is_inside = (pixel >= 0) & (pixel < k.table("sizes")[axis].to(FLOAT32))
            return _Tap(k.select(is_inside, pixel, 0).to(INT64) * k.table("strides")[axis], weight, is_inside)

        if self.mode == "nearest":
            return [tap(k.intrinsic("rint", place), k.constant(1, FLOAT32))]
        low = k.intrinsic("floor", place)
        return [tap(low, 1 - (place - low)), tap(low + 1, place - low)]


@immutable
class AlignRegions(Kernel):
    index_dtype: np.dtype

    def __str__(self) -> str:
        return "align regions"

    def emit(self, k: KernelBuilder) -> None:
        channels = k.size("channels")
        with k.loop(*k.share(k.size("items"))) as item:
            n, row, column = k.unravel(item, k.sizes("bins1 bins2"))
            number = k.checked_index(k.pointer("images", self.index_dtype)[n], k.table("sizes")[0], wraps=False)
            image, region = k.pointer("x") + number * k.table("strides")[0], k.pointer("regions") + n * 4
            out = k.pointer("out") + item * channels
            for lanes in k.across(channels):
                out[lanes] = 0
            with (
                self._samples(k, region[1], region[3], row, 1) as down,
                self._samples(k, region[0], region[2], column, 2) as across,
            ):
                taps = _corners([down, across])
                for lanes in k.across(channels):
                    out[lanes] += _mixed(k, image, taps, lanes)

    @contextmanager
    def _samples(self, k: KernelBuilder, start: Val, length: Val, bin_: Val, axis: int) -> Iterator[list[_Tap]]:
        """Loops over a bin's samples along one axis, but for those outside the image."""
        size, stride, asked = k.table("sizes")[axis], k.table("strides")[axis], k.size("samples").to(FLOAT32)
        step, edge = length / k.size(f"bins{axis}").to(FLOAT32), size.to(FLOAT32)
        adaptive = k.select(step > 0, k.intrinsic("ceil", step), 0)
        count = k.minimum(k.select(asked > 0, asked, adaptive), MOST_SAMPLES)
        with k.loop(count.to(INT64)) as n:
            place = start + bin_.to(FLOAT32) * step + (n.to(FLOAT32) + 0.5) * step / count
            with k.when((place >= -1) & (place <= edge)):
                place = k.minimum(k.maximum(place, 0), edge - 1)
                low, yes = k.minimum(place.to(INT64), size - 1), k.constant(1, BOOL)
                beyond, high = place - low.to(FLOAT32), k.minimum(low + 1, size - 1)
                yield [_Tap(low * stride, (1 - beyond) / count, yes), _Tap(high * stride, beyond / count, yes)]


def _images(b: Binder, x: Tensor) -> dict[str, Tensor | int | list[int]]:
    x = x if x.strides[-1] == 1 else dense(b, x)
    return {"x": x, "sizes": list(x.shape), "strides": list(x.strides), "channels": x.shape[-1]}


@lowers(Sample)
def sample(b: Binder, op: Sample, x: Tensor, places: Tensor) -> Tensor:
    out, axes, count = b.result(), places.shape[-1], math.prod(places.shape[1:-1])
    items, kernel = x.shape[0] * count, SamplePlaces(op.mode, axes)
    b.launch_over(
        kernel, items, x.shape[-1] + 40, places=dense(b, places), out=out, items=items, count=count, **_images(b, x)
    )
    return out


@lowers(RoiAlign)
def roi_align(b: Binder, op: RoiAlign, x: Tensor, regions: Tensor, images: Tensor) -> Tensor:
    check_not_empty(b, x.shape[:1])
    out = b.result()
    items = math.prod(out.shape[:-1])
    b.launch_over(
        AlignRegions(images.dtype),
        items,
        x.shape[-1] * 4 + 200,
        regions=dense(b, regions),
        images=dense(b, images),
        out=out,
        items=items,
        bins1=op.bins[0],
        bins2=op.bins[1],
        samples=op.samples,
        **_images(b, x),
    )
    return out
