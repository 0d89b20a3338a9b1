"""Derivatives of pooling, resizing and sampling."""

from __future__ import annotations

import functools
import itertools

from oarlock.autodiff.movement import gather_gradient
from oarlock.autodiff.products import rows_of
from oarlock.autodiff.registry import Applied, derivative
from oarlock.autodiff.tape import pull_back
from oarlock.ir import dims
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Value
from oarlock.ir.ops.gradients import BinWinners, MaxPoolGrad, PoolWinners, RegionGrad, ResampleGrad
from oarlock.ir.ops.indexing import GatherElements
from oarlock.ir.ops.pooling import AdaptivePool, Pool
from oarlock.ir.ops.regions import BinPool
from oarlock.ir.ops.resize import Resize
from oarlock.ir.ops.sampling import RoiAlign, Sample
from oarlock.ir.types import INT64


@derivative(Pool, AdaptivePool, Resize)
def _resample(g: GraphBuilder, op: Pool | AdaptivePool | Resize, at: Applied, n: int) -> Value:
    if isinstance(op, Resize) or op.kind == "mean":
        return g.apply(ResampleGrad(op, at.x.shape[1:-1]), at.dy)
    return g.apply(MaxPoolGrad(op), at.x, at.dy)


@derivative(ResampleGrad)
def _resample_gradient(g: GraphBuilder, op: ResampleGrad, at: Applied, n: int) -> Value:
    return g.reshape(g.apply(op.forward, at.dy), at.x.shape)


@derivative(MaxPoolGrad)
def _max_pool_gradient(g: GraphBuilder, op: MaxPoolGrad, at: Applied, n: int) -> Value | None:
    def flattened(image: Value) -> Value:
        return g.reshape(image, (at.x.shape[0], dims.product(image.shape[1:-1]), at.x.shape[-1]))

    if n == 0:
        return None
    winners = flattened(g.apply(PoolWinners(op.forward), at.x))
    picked = g.where(g.elementwise("lt", winners, 0), 0, g.apply(GatherElements(1), flattened(at.dy), winners))
    return g.reshape(picked, at.operands[1].shape)


@derivative(RoiAlign, BinPool)
def _over_regions(g: GraphBuilder, op: RoiAlign | BinPool, at: Applied, n: int) -> Value | None:
    """As in the frameworks, a detector learns nothing from where its regions lie."""
    x, *regions = at.operands
    if n:
        return None
    if isinstance(op, RoiAlign) or op.kind == "mean":
        return g.apply(RegionGrad(op, x.shape), at.dy, *regions)
    winners = g.apply(BinWinners(op), x, *regions)
    return g.reshape(
        gather_gradient(g, g.where(g.elementwise("lt", winners, 0), 0, at.dy), winners, 0, x.size), x.shape
    )


@derivative(RegionGrad)
def _region_gradient(g: GraphBuilder, op: RegionGrad, at: Applied, n: int) -> Value | None:
    return None if n else g.reshape(g.apply(op.forward, at.dy, *at.operands[1:]), at.x.shape)


@derivative(Sample)
def _sample(g: GraphBuilder, op: Sample, at: Applied, n: int) -> Value:
    return pull_back(g, lambda tape, x, places: [_sampled_by_gathers(tape, op, x, places)], at.operands, [at.dy])[n]


def _sampled_by_gathers(g: GraphBuilder, op: Sample, x: Value, places: Value) -> Value:
    batch, *sizes, _ = x.shape
    is_linear = op.mode == "linear"
    coordinates = g.split(places, places.rank - 1, [1] * len(sizes))[::-1]
    shares = []
    for corner in itertools.product(range(1 + is_linear), repeat=len(sizes)):
        row, weight = g.reshape(g.iota(batch), (batch, *[1] * (places.rank - 1))), g.constant(1, x.dtype)
        for place, size, offset in zip(coordinates, sizes, corner):
            first = g.elementwise("floor" if is_linear else "rint", place)
            pixel, fraction = g.add(first, offset), g.sub(place, first)
            inside = g.elementwise("and", g.elementwise("ge", pixel, 0), g.elementwise("lt", pixel, size))
            row = g.add(g.mul(row, size), g.cast(g.where(inside, pixel, 0), INT64))
            nearness = (fraction if offset else g.sub(1, fraction)) if is_linear else 1
            weight = g.where(inside, g.mul(weight, nearness), 0)
        shares.append(g.mul(g.gather(rows_of(g, x), g.squeeze(row, [-1]), 0), weight))
    return functools.reduce(g.add, shares)
