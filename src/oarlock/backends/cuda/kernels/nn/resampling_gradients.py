"""Gradients of pooling and resizing. Each pixel collects from the outputs that read it, so no two tasks write to it."""

from __future__ import annotations

import math

import numpy as np

from oarlock.backends.cuda.codegen.maths import full, is_nan, where
from oarlock.backends.cuda.codegen.values import in_range
from oarlock.backends.cuda.kernels.common.output import Output
from oarlock.backends.cuda.kernels.nn.resampling import Resampler, weighted_sum, window_positions
from oarlock.backends.cuda.kernels.registry import lowers
from oarlock.backends.cuda.launching.builder import LaunchBuilder
from oarlock.backends.lowering.extents import Extents, fixed_shape
from oarlock.backends.lowering.tensor import Tensor
from oarlock.ir.ops.gradients import MaxPoolGrad, ResampleGrad, window_pixels
from oarlock.ir.types import INT64


def _nonzeros(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A matrix of [output positions, input positions], as a table of positions and a table of weights."""
    positions = np.argsort(matrix == 0, 1, kind="stable")[:, : max(np.count_nonzero(matrix, 1).max(), 1)]
    weights = np.take_along_axis(matrix, positions, 1)
    return np.where(weights != 0, positions, -1), weights


@lowers(ResampleGrad, takes_epilogue=True)
def resample_gradient(b: LaunchBuilder, op: ResampleGrad, dy: Tensor) -> Tensor:
    positions, weights = zip(*(_nonzeros(op.weights(axis).T) for axis in range(len(op.size))))
    return weighted_sum(b, "resample_gradient", dy, positions, weights)


@lowers(MaxPoolGrad, takes_epilogue=True)
def max_pool_gradient(b: LaunchBuilder, op: MaxPoolGrad, x: Tensor, dy: Tensor) -> Tensor:
    """A pixel gets the gradient of each window whose largest it is."""
    winners, output = _find_winners(b, op, x, dy.shape), Output(b)
    image = fixed_shape(x.shape[1:-1])
    windows = [_nonzeros(window_pixels(op.forward, axis, length).T)[0] for axis, length in enumerate(image)]
    r = Resampler(b, "pool_gradient", x.shape)
    total = r.k.variable("total", full(r.tile_shape, 0))
    with r.taps(windows) as window:
        has_won = r.k.load("winner", winners, *window.at).equals(r.pixel.value)
        total.value += where(has_won, r.k.load("dy", dy, *window.at), 0.0)
    return r.finish(output, total.value)


def _find_winners(b: LaunchBuilder, op: MaxPoolGrad, x: Tensor, shape: Extents) -> Tensor:
    """Each window's first largest pixel, counted through the whole batch. NaN beats every number."""
    winners, r = b.empty(shape, INT64), Resampler(b, "pool_winners", shape)
    k = r.k
    best = k.variable("best", full(r.tile_shape, -math.inf))
    winner = k.variable("winner", full(r.tile_shape, -1, INT64))
    with r.taps(window_positions(op.forward, x.shape[1:-1])) as tap:
        candidate, pixel = k.load("x", x, *tap.at), tap.at[0].value.to(INT64)
        for position, length in zip(tap.at[1:], x.shape[1:-1]):
            pixel = pixel * k.integer("length", length) + position.value
        is_better = ((candidate > best.value) | is_nan(candidate)) & best.value.equals(best.value)
        wins = k.let("wins", in_range(*tap.at) & ((winner.value < 0) | is_better))
        best.value = where(wins, candidate, best.value)
        winner.value = where(wins, pixel, winner.value)
    k.store("out", winners, winner.value, r.pixel.over(len(shape) - 1), r.channel)
    b.launch(k)
    return winners
