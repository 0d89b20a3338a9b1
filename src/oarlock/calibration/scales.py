"""Choosing a layer's scales from the inputs that it was seen to get.

Post-training int8 is known to ruin networks of hard-swish and depthwise layers, whose channels differ widely in range
and in mean. So each input channel has a scale and a zero point of its own, the scale is folded into the weights, ranges
are clipped where that costs least, and the mean of the remaining error is taken away.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from oarlock.ir.types import BFLOAT16, FLOAT32, converted
from oarlock.passes.precision import LayerScales

_KEPT_NUMBERS = 1 << 19  # Of each layer's input, over all samples.
_TRIED_FILTERS = 96  # Enough to tell which scales suit the weights.
_SHARINGS = (0.0, 0.25, 0.5, 1.0)  # How far each channel's range is widened toward the widest, as a power.
_CLIPS = (1.15, 0.9, 0.75, 0.6)  # Of the range that was seen. Over 1, it leaves room for larger inputs.
_NARROWEST = 2.0**-10  # Of the widest range. A channel that the samples left asleep may wake up.
_TINY = 1e-18  # Two scales of this size still have a product, and their reciprocals are finite.


class InputStatistics:
    """Each channel's range and mean, and a random share of the rows."""

    def __init__(self, samples: int, rng: np.random.Generator) -> None:
        self._samples, self._rng = samples, rng
        self._lows: list[np.ndarray] = []
        self._highs: list[np.ndarray] = []
        self._rows: list[np.ndarray] = []
        self.row_count, self._sum = 0, np.zeros(())

    def add(self, x: np.ndarray) -> None:
        rows = x.reshape(-1, x.shape[-1]) if x.size else np.empty((0, x.shape[-1]), FLOAT32)
        self._lows.append(rows.min(0, initial=0))  # Zero is always in range, since padding stands for it.
        self._highs.append(rows.max(0, initial=0))
        self.row_count, self._sum = self.row_count + len(rows), self._sum + rows.sum(0, np.float64)
        count = min(len(rows), max(_KEPT_NUMBERS // (self._samples * max(rows.shape[1], 1)), 1))
        self._rows.append(rows[self._rng.choice(len(rows), count, replace=False)])

    @property
    def is_usable(self) -> bool:
        return self.row_count > 0 and bool(np.isfinite(self._sum).all())

    def summary(self) -> _Inputs:
        mean = (self._sum / self.row_count).astype(FLOAT32)
        room = 1 + 4 / self.row_count**0.5  # A few rows show only the middle of a channel's range.
        return _Inputs(np.min(self._lows, 0) * room, np.max(self._highs, 0) * room, mean, np.concatenate(self._rows))


@dataclass(frozen=True)
class _Inputs:
    low: np.ndarray
    high: np.ndarray
    mean: np.ndarray
    rows: np.ndarray


def choose_scales(statistics: InputStatistics, w: np.ndarray) -> tuple[LayerScales, float]:
    """For weights [..., channels, filters]. Also gives bf16's error in this layer, as a share of int8's."""
    inputs, w = statistics.summary(), w.reshape(-1, *w.shape[-2:])
    some = w[..., :: max(w.shape[-1] // _TRIED_FILTERS, 1)]

    def error(choice: tuple[float, float]) -> float:
        scales, zero_points = _input_scales(inputs, *choice)
        rounded = _rounded_weights(some, scales, _weight_scales(some, scales))
        return _mean_square_error(
            inputs, _rounded_inputs(inputs.rows, scales, zero_points), some, rounded, centred=True
        )

    errors = {(sharing, _CLIPS[0]): error((sharing, _CLIPS[0])) for sharing in _SHARINGS}
    sharing, _ = min(errors, key=errors.__getitem__)
    errors |= {(sharing, clip): error((sharing, clip)) for clip in _CLIPS[1:]}
    best = min(errors, key=errors.__getitem__)

    scales, zero_points = _input_scales(inputs, *best)
    weight_scales = _weight_scales(w, scales)
    rounded_mean = inputs.mean + (_rounded_inputs(inputs.rows, scales, zero_points) - inputs.rows).mean(0)
    biases = inputs.mean @ w.sum(0) - rounded_mean @ _rounded_weights(w, scales, weight_scales).sum(0)
    in_bf16 = _mean_square_error(inputs, _as_bf16(inputs.rows), some, _as_bf16(some), centred=False)
    share = float(np.sqrt(in_bf16 / errors[best])) if errors[best] else 1.0
    return LayerScales(scales, zero_points, weight_scales, biases.astype(FLOAT32)), share


def _input_scales(inputs: _Inputs, sharing: float, clip: float) -> tuple[np.ndarray, np.ndarray]:
    """A scale of its own spends all 256 steps on a channel, but leaves the weights of a narrow channel few."""
    seen = (inputs.high - inputs.low).astype(np.float64)
    widest = max(seen.max(), _TINY)
    span = np.maximum(seen, widest * _NARROWEST) ** (1 - sharing) * widest**sharing * clip
    # What is cut or added is shared between the two ends by how far each lies from the mean.
    below = np.divide(inputs.mean - inputs.low, seen, out=np.full(len(seen), 0.5), where=seen > 0)
    low = np.clip(inputs.mean - span * below, -span, 0) * (inputs.low < 0)
    return (span / 255).astype(FLOAT32), np.rint(-low / span * 255).astype(FLOAT32) + 0


def _weight_scales(w: np.ndarray, input_scales: np.ndarray) -> np.ndarray:
    return np.maximum((np.abs(w).max(0) * input_scales[:, None]).max(0) / 127, _TINY**2).astype(FLOAT32)


def _rounded_inputs(rows: np.ndarray, scales: np.ndarray, zero_points: np.ndarray) -> np.ndarray:
    return (np.rint(rows / scales + zero_points).clip(0, 255) - zero_points) * scales


def _rounded_weights(w: np.ndarray, input_scales: np.ndarray, weight_scales: np.ndarray) -> np.ndarray:
    factors = input_scales[:, None] / weight_scales
    return np.rint(w * factors) / factors


def _as_bf16(x: np.ndarray) -> np.ndarray:
    return converted(converted(x, BFLOAT16), FLOAT32)


def _mean_square_error(inputs: _Inputs, rows: np.ndarray, w: np.ndarray, rounded: np.ndarray, centred: bool) -> float:
    """Of a layer's results, if its rounding errors are independent. It is `centred` if a bias takes their mean away."""
    noise, signal = rows - inputs.rows, inputs.rows
    powers = [x.var(0, np.float64) if centred else np.square(x, dtype=np.float64).mean(0) for x in (noise, signal)]
    gains = [np.square(x, dtype=np.float64).sum((0, 2)) for x in (w, rounded - w)]
    return float((powers[0] * gains[0] + powers[1] * gains[1]).sum())
