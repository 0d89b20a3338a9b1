"""The algebra of Winograd's minimal filtering: the transforms of pixels, of filters and of products.

A tile of side m reads m + 2 pixels each way. Its transform evaluates polynomials at 0, at pairs ±p and at infinity.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from oarlock.backends.cpu.codegen.builder import Builder
from oarlock.backends.cpu.codegen.values import Val
from oarlock.backends.cpu.kernels.gemm.panels import panel_layout
from oarlock.backends.cpu.launching.builder import LaunchBuilder
from oarlock.backends.cpu.launching.constants import fixed_view, read_constant
from oarlock.backends.lowering.extents import fixed, fixed_shape
from oarlock.backends.lowering.tensor import Tensor

# By the side, the squares of the points p. For side 4 these lose a sixth as much precision as the usual 1 and 2.
_SQUARES = {2: (1.0,), 4: (0.5, 2.0)}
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
    squares = _SQUARES[len(pixels) - 2]
    result = [_weighted(k, _with_roots(squares), pixels[::2])]
    for square in squares:
        others = _with_roots([other for other in squares if other != square])
        even, odd = _weighted(k, others, pixels[2::2]), _weighted(k, others, pixels[1:-1:2])
        result += [k.fma(odd, sign * math.sqrt(square), even) for sign in (1, -1)]
    return [*result, _weighted(k, _with_roots(squares), pixels[1::2])]


def transform_products(k: Builder, products: Sequence[Val]) -> list[Val]:
    """Back to results, along one axis."""
    side, pairs = len(products) - 2, list(zip(products[1:-1:2], products[2:-1:2]))
    by_parity = [a + b for a, b in pairs], [a - b for a, b in pairs]
    result = []
    for power in range(side):
        ends = [products[0]] if power == 0 else [products[-1]] if power == side - 1 else []
        weights = [1.0] * len(ends) + [square ** (power / 2) for square in _SQUARES[side]]
        result.append(_weighted(k, weights, ends + by_parity[power % 2]))
    return result


@cache
def _filter_transform(side: int) -> np.ndarray:
    """[positions, 9]"""
    points = [0.0, *(sign * math.sqrt(square) for square in _SQUARES[side] for sign in (1, -1))]
    rows = [np.array([1, p, p * p]) / math.prod(p - q for q in points if q != p) for p in points]
    one_axis = np.array([*rows, [0, 0, 1]])
    return np.kron(one_axis, one_axis).astype(np.float32)


def transformed_filters(b: LaunchBuilder, w: Tensor, side: int) -> tuple[Tensor, Tensor, Tensor]:
    """The panels of each position, the plain panels for unsafe tiles, and each input channel's gain."""
    w, transform, (_, _, channels, count) = fixed_view(w), _filter_transform(side), fixed_shape(w.shape)
    layout = panel_layout(b.target, count)
    positions, size, width = len(transform), channels * fixed(layout.padded), fixed(layout.width)
    last_panel = size - channels * fixed(layout.last_width)

    def fill(packed: np.ndarray) -> None:
        filters, planes = read_constant(w).reshape(9, channels, count), packed[:-channels].reshape(positions + 9, size)
        layout.fill(plain := planes[positions:].ravel(), filters.reshape(9 * channels, -1))
        with np.errstate(all="ignore"):
            packed[-channels:] = _gains(filters)
            for start, end in itertools.pairwise([*range(0, last_panel + 1, channels * width), size]):
                taps, out = plain[9 * start : 9 * end].reshape(9, -1), planes[:positions, start:end]
                for first in range(0, end - start, 512):  # Too little to wake NumPy's own threads, which would spin.
                    np.matmul(transform, taps[:, first : first + 512], out=out[:, first : first + 512])

    whole = b.constants.packed(w, ("winograd", side, layout), ((positions + 9) * size + channels,), fill)
    planes, gains = whole.view((positions, size), (size, 1)), whole.narrowed(0, whole.size - channels, channels)
    return planes, whole.narrowed(0, positions * size, 9 * size), gains


def _gains(filters: np.ndarray) -> np.ndarray | float:
    """Each input channel's largest weight, from filters [9, channels, filters].

    A filter that is symmetric or mostly zeros was made by hand, to count neighbours, find edges or pick a channel.
    Programs rely on its exact sums, so then the gains are NaN, which makes every tile unsafe.
    """
    gains = np.maximum(filters.max((0, 2)), -filters.min((0, 2)))
    live = np.flatnonzero(gains > 0)
    sample = np.abs(filters[:, live[:: len(live) // _SAMPLED_CHANNELS + 1]])
    mirrored = (sample[:4] == sample[:4:-1]).sum((0, 1), np.int32)
    return np.nan if filters[..., mirrored > 4 * sample.shape[1] / 3].any() else gains
