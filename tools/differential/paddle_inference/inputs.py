"""The tensors that a recipe starts from: a program's inputs, with their values for each run, and its weights."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from tools.differential.paddle_inference import releases

# Each free dimension's least and greatest size. Z is also zero in the last run.
FREE = {"N": (1, 3), "T": (2, 5), "H": (4, 7), "W": (4, 7), "Z": (1, 3), "BIG": (9, 40), "HUGE": (30, 150)}

if TYPE_CHECKING:
    Draw = Callable[[np.random.Generator, tuple[int, ...]], Any]


class Inputs:
    """Declares inputs in the current program, or specs in eager mode. Asking twice gives the same tensor."""

    def __init__(self, seed: int, runs: int) -> None:
        self._seed, self._tensors = seed, {}
        self._sizes = [
            {name: int(self.rng(name, run).integers(low, high + 1)) for name, (low, high) in FREE.items()}
            for run in range(runs)
        ]
        if releases.VERSION >= (2, 6):  # Earlier releases give no sound results for empty tensors.
            self._sizes[-1]["Z"] = 0
        self.feeds: list[dict[str, np.ndarray]] = [{} for _ in range(runs)]

    @property
    def tensors(self) -> list[Any]:
        return list(self._tensors.values())

    def rng(self, *key: Any) -> np.random.Generator:
        return np.random.default_rng([self._seed, zlib.crc32(repr(key).encode())])

    def x(self, *shape: Any, dtype: str = "float32", low: float = -4, high: float = 4, twin: int = 0) -> Any:
        """Numbers in [low, high). Floats are distinct, so that sorting has one answer, and short, to compress well."""

        def draw(rng: np.random.Generator, sizes: tuple[int, ...]) -> Any:
            if dtype == "bool":
                return rng.random(sizes) < 0.5
            if "int" in dtype:
                return rng.integers(max(low, np.iinfo(dtype).min), high, sizes)
            levels = 1024 << (int(np.prod(sizes)) // 512).bit_length()
            return low + (rng.choice(levels, sizes, replace=False) + 0.5) * (high - low) / levels

        return self._declare((low, high, twin), shape, dtype, draw)

    def y(self, *shape: Any, **options: Any) -> Any:
        """Like `x`, with other values."""
        return self.x(*shape, twin=1, **options)

    def positive(self, *shape: Any, **options: Any) -> Any:
        return self.x(*shape, low=1, high=5, **options)

    def unit(self, *shape: Any, **options: Any) -> Any:
        return self.x(*shape, low=0, high=1, **options)

    def mask(self, *shape: Any) -> Any:
        return self.x(*shape, dtype="bool")

    def index(self, high: int, *shape: Any, dtype: str = "int64", low: int = 0) -> Any:
        return self.x(*shape, dtype=dtype, low=low, high=high)

    def distinct(self, high: int, *shape: Any, dtype: str = "int64") -> Any:
        """Indices below `high`, none of them twice."""
        return self._declare(("distinct", high), shape, dtype, lambda rng, n: rng.choice(high, n, replace=False))

    def boxes(self, *shape: Any, side: float = 1) -> Any:
        """Corners x1, y1, x2, y2, along one more axis, of boxes that often overlap."""

        def draw(rng: np.random.Generator, sizes: tuple[int, ...]) -> Any:
            return (rng.integers(0, 400, sizes) + np.array([0, 0, 500, 500])) * side / 1024

        return self._declare(("boxes", side), (*shape, 4), "float32", draw)

    def fed(self, value: Any, dtype: str = "int32") -> Any:
        """An input that holds `value` in every run, which the program cannot know."""
        return self._declare(("fed", repr(value)), np.shape(value), dtype, lambda *_: value)

    def _declare(self, kind: tuple, shape: tuple, dtype: str, draw: Draw) -> Any:
        if not shape and not releases.HAS_SCALARS:
            shape = (1,)
        key = kind, shape, dtype
        if key not in self._tensors:
            name = f"in{len(self._tensors)}"
            declare = releases.static.InputSpec if releases.is_eager() else releases.static.data
            self._tensors[key] = declare(name=name, shape=[-1 if n in FREE else n for n in shape], dtype=dtype)
            for run, (feed, sizes) in enumerate(zip(self.feeds, self._sizes)):
                drawn = draw(self.rng(key, run), tuple(sizes.get(n, n) for n in shape))
                feed[name] = np.array(drawn, dtype, ndmin=len(shape))
        return self._tensors[key]


def weight(rng: np.random.Generator, *shape: int, dtype: str = "float32", low: float = -1, high: float = 1) -> Any:
    values = np.array(low + (rng.integers(0, 64, shape) + 0.5) * (high - low) / 64, dtype)
    return releases.parameter(values)
