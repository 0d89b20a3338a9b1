"""The algebra of Winograd's minimal filtering: the transforms of pixels, of filters and of products.

The transform of the pixels along a side evaluates polynomials at 0, at pairs ±p and at infinity.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from oarlock.backends.cpu.codegen.builder import Builder
from oarlock.backends.cpu.codegen.values import Val
from oarlock.backends.cpu.kernels.conv.winograd_forms import Form, Side
from oarlock.backends.cpu.kernels.gemm.panels import panel_layout
from oarlock.backends.cpu.launching.builder import LaunchBuilder
from oarlock.backends.cpu.launching.constants import fixed_view, read_constant
from oarlock.backends.lowering.extents import fixed, fixed_shape
from oarlock.backends.lowering.tensor import Tensor

# By the span, the squares of the points p. For 6 these lose a sixth as much precision as the usual 1 and 2.
_SQUARES = {4: (1.0,), 6: (0.5, 2.0)}
_SAMPLED_CHANNELS = 64  # Enough to tell what kind of filter it is.


def _weighted(k: Builder, weights: Sequence[float], terms: Sequence[Val]) -> Val:
    (weight, total), *rest = sorted(zip(weights, terms, strict=True), key=lambda pair: pair[0] != 1)
    total = total if weight == 1 else total * weight
    for weight, term in rest:
        total = total + term if weight == 1 else k.fma(term, weight, total)
    return total


def _with_roots(roots: Sequence[float]) -> list[float]:
    """A polynomial's coefficients, lowest power first."""
    return np.atleast_1d(np.poly(roots))[::-1].tolist()


def transform_pixels(k: Builder, pixels: Sequence[Val]) -> list[Val]:
    """Along one axis."""
    if len(pixels) == 1:
        return list(pixels)
    squares = _SQUARES[len(pixels)]
    result = [_weighted(k, _with_roots(squares), pixels[::2])]
    for square in squares:
        others = _with_roots([other for other in squares if other != square])
        even, odd = _weighted(k, others, pixels[2::2]), _weighted(k, others, pixels[1:-1:2])
        result += [k.fma(odd, sign * math.sqrt(square), even) for sign in (1, -1)]
    return [*result, _weighted(k, _with_roots(squares), pixels[1::2])]


def transform_products(k: Builder, products: Sequence[Val], count: int) -> list[Val]:
    """Back to so many results, along one axis."""
    if len(products) == 1:
        return list(products)
    pairs = list(zip(products[1:-1:2], products[2:-1:2]))
    by_parity = [a + b for a, b in pairs], [a - b for a, b in pairs]
    result = []
    for power in range(count):
        ends = [products[0]] if power == 0 else [products[-1]] if power == count - 1 else []
        weights = [1.0] * len(ends) + [square ** (power / 2) for square in _SQUARES[len(products)]]
        result.append(_weighted(k, weights, ends + by_parity[power % 2]))
    return result


def _filter_transform(side: Side) -> np.ndarray:
    """[span, taps]"""
    if side.span == 1:
        return np.ones((1, 1))
    points = [0.0, *(sign * math.sqrt(square) for square in _SQUARES[side.span] for sign in (1, -1))]
    rows = [p ** np.arange(side.taps) / math.prod(p - q for q in points if q != p) for p in points]
    return np.array([*rows, np.eye(side.taps)[-1]])


@cache
def _group_transforms(form: Form) -> np.ndarray:
    """[groups, positions, all taps]"""
    down, across, length = _filter_transform(form.down), _filter_transform(form.across), form.across.length
    picks = [np.eye(form.across.taps, length, first) for first in range(0, length, form.across.taps)]
    return np.array([np.kron(down, across @ pick) for pick in picks], np.float32)


def transformed_filters(b: LaunchBuilder, w: Tensor, form: Form) -> tuple[Tensor, Tensor, Tensor]:
    """The panels of each position, the plain panels for unsafe tiles, and each input channel's gain."""
    w, transforms, (channels, count) = fixed_view(w), _group_transforms(form), fixed_shape(w.shape[-2:])
    layout, (groups, positions, taps) = panel_layout(b.target, count), transforms.shape
    size, width = channels * fixed(layout.padded), fixed(layout.width)  # Of one tap's panels.
    last_panel, transformed = size - channels * fixed(layout.last_width), positions * groups * size

    def fill(packed: np.ndarray) -> None:
        filters, planes = read_constant(w).reshape(taps, channels, count), packed[:transformed].reshape(positions, -1)
        layout.fill(plain := packed[transformed:-channels], filters.reshape(taps * channels, -1))
        with np.errstate(all="ignore"):
            packed[-channels:] = _gains(filters)
            for start, end in itertools.pairwise([*range(0, last_panel + 1, channels * width), size]):
                panel = plain[taps * start : taps * end].reshape(taps, -1)
                out = planes[:, groups * start : groups * end].reshape(positions, groups, -1).swapaxes(0, 1)
                for first in range(0, end - start, 512):  # Too little to wake NumPy's own threads, which would spin.
                    np.matmul(transforms, panel[:, first : first + 512], out=out[..., first : first + 512])

    whole = b.constants.packed(w, (form, layout), (transformed + taps * size + channels,), fill)
    planes = whole.view((positions, groups * size), (groups * size, 1))
    return planes, whole.narrowed(0, transformed, taps * size), whole.narrowed(0, whole.size - channels, channels)


def _gains(filters: np.ndarray) -> np.ndarray | float:
    """Each input channel's largest weight, from filters [taps, channels, filters].

    A filter that is symmetric or mostly zeros was made by hand, to count neighbours, find edges or pick a channel.
    Programs rely on its exact sums, so then the gains are NaN, which makes every tile unsafe.
    """
    gains = np.maximum(filters.max((0, 2)), -filters.min((0, 2)))
    live = np.flatnonzero(gains > 0)
    sample, pairs = np.abs(filters[:, live[:: len(live) // _SAMPLED_CHANNELS + 1]]), len(filters) // 2
    mirrored = (sample[:pairs] == sample[::-1][:pairs]).sum((0, 1), np.int32)
    return np.nan if filters[..., mirrored > pairs * sample.shape[1] / 3].any() else gains
