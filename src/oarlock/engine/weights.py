"""The weight store: each form of each weight is in memory once, for as long as any executable uses it."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from oarlock.engine.memory import in_lines, zeroed_pages
from oarlock.jobs import run_jobs
from oarlock.locks import ForkSafeLock

Fill = Callable[[np.ndarray], None]

_WORTH_A_THREAD = 1 << 22  # Bytes.
_MOST_FILLERS = 4  # Each holds a weight or two in passing.


@dataclass(frozen=True, eq=False)
class Packing:
    """How to make one form of a weight. The `fills` write it into zeroed memory, and may run side by side."""

    key: Hashable  # Names the weight's version and the layout. With None, the result is not shared.
    shape: tuple[int, ...]
    dtype: np.dtype
    fills: Sequence[Fill]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class WeightStore:
    """It holds its arrays weakly, and only ever whole ones: a packing that fails leaves nothing behind."""

    def __init__(self) -> None:
        self._arrays: weakref.WeakValueDictionary[Hashable, np.ndarray] = weakref.WeakValueDictionary()
        self._lock = ForkSafeLock()  # Held while packing, so that two first runs do not both do it.

    def packed(self, packings: Sequence[Packing], threads: int) -> list[np.ndarray]:
        """The new ones lie side by side, in this order, so that a layer can prefetch the next one's."""
        if not packings:
            return []
        with self._lock.current:
            arrays = {packing: self._arrays.get(packing.key) for packing in packings}
            missing = [packing for packing, array in arrays.items() if array is None]
            made = dict(zip(missing, _side_by_side(missing)))
            fillers = min(threads, _MOST_FILLERS, sum(packing.nbytes for packing in missing) // _WORTH_A_THREAD)
            run_jobs((partial(fill, array) for packing, array in made.items() for fill in packing.fills), fillers)
            self._arrays.update({packing.key: array for packing, array in made.items() if packing.key is not None})
        return [made[packing] if array is None else array for packing, array in arrays.items()]

    def as_it_is(self, key: Hashable, read: Callable[[], np.ndarray]) -> np.ndarray:
        """For a large weight that needs no packing, such as an embedding, and is not worth copying."""
        with self._lock.current:
            if (array := self._arrays.get(key)) is None:
                array = self._arrays[key] = read()
            return array


def _side_by_side(packings: Sequence[Packing]) -> list[np.ndarray]:
    slab, arrays = zeroed_pages(sum(in_lines(packing.nbytes) for packing in packings)), []
    for packing in packings:
        arrays.append(np.ndarray(packing.shape, packing.dtype, slab))
        slab = slab[in_lines(packing.nbytes) :]
    return arrays


WEIGHTS = WeightStore()
