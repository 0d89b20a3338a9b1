"""Random numbers, as a pure function of a key."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.errors import ShapeError
from oarlock.immutable import immutable
from oarlock.ir.dims import Dim, Shape, is_negative
from oarlock.ir.op import Op
from oarlock.ir.types import FLOAT32, FLOAT64, INT64, TensorType

# The constants of the SplitMix64 generator: the step between states, then the shifts and factors that scramble one.
GAMMA = 0x9E3779B97F4A7C15
ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1))


def _scrambled(z: np.ndarray) -> np.ndarray:
    for shift, factor in ROUNDS:
        z = (z ^ (z >> np.uint64(shift))) * np.uint64(factor)
    return z


@immutable
class Uniform(Op):
    """Numbers in [0, 1) from an int64 [seed, counter], which picks a SplitMix64 stream.

    Each element depends only on the key and its own place, so every device and thread count gives the same bits.
    """

    shape: Shape
    dtype: np.dtype = FLOAT32

    @property
    def bits(self) -> int:
        """How many random bits an element has: as many as its dtype holds exactly."""
        return int(np.finfo(self.dtype).nmant) + 1

    def infer(self, key: TensorType) -> TensorType:
        if key != TensorType(INT64, (2,)) or self.dtype not in (FLOAT32, FLOAT64) or any(map(is_negative, self.shape)):
            raise ShapeError(f"cannot draw {self.dtype}{list(self.shape)} with the key {key}")
        return TensorType(self.dtype, self.shape)

    def reference(self, key: np.ndarray) -> np.ndarray:
        shape: Any = self.shape
        seed, counter = key.astype(np.uint64).reshape(2, 1)
        start = _scrambled(_scrambled(seed + np.uint64(GAMMA)) + counter * np.uint64(GAMMA))
        words = _scrambled(start + np.arange(math.prod(shape), dtype=np.uint64) * np.uint64(GAMMA))
        return ((words >> np.uint64(64 - self.bits)).astype(self.dtype) * 2.0**-self.bits).reshape(shape)

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return outputs[0].size
