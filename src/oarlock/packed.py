"""Packed sequences, which Paddle calls LoD tensors: rows end to end, and the offsets at which sequences start."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from oarlock.errors import InputError

OFFSETS = "@offsets"
MOST_LEVELS = 8


class Packed(np.ndarray):
    """An array whose rows are sequences, end to end. Sequence `n` is `values[offsets[n]:offsets[n + 1]]`.

    `offsets` is a list, or for nested sequences a list of lists: each level groups the sequences of the next, and the
    last groups the rows. A run checks that they fit. An array that is computed from this one has no offsets.
    """

    _levels: tuple[tuple[int, ...], ...] = ()

    def __new__(cls, values: Any, offsets: Any) -> Packed:
        try:
            packed = np.asarray(values).view(cls)
        except (ValueError, TypeError) as error:
            raise InputError(f"packed values must be one array, with the sequences end to end: {error}") from None
        packed._levels = as_levels(offsets)
        return packed

    @property
    def values(self) -> np.ndarray:
        """The same memory, as a plain array."""
        return self.view(np.ndarray)

    @property
    def offsets(self) -> list[Any]:
        return list(self._levels[0]) if len(self._levels) == 1 else self.levels

    @property
    def levels(self) -> list[list[int]]:
        """The offsets as a list of lists, even if there is one level."""
        return [list(level) for level in self._levels]

    def copy(self, order: Any = "C") -> Packed:
        return Packed(self.values.copy(order), self._levels)

    def __copy__(self) -> Packed:
        return self.copy()

    def __deepcopy__(self, memo: object) -> Packed:
        return self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        return Packed, (self.values, self._levels)

    def __getitem__(self, key: Any) -> Any:
        return self.values[key]

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array) if array.ndim else array[()]

    def __repr__(self) -> str:
        return f"Packed({self.values!r}, offsets={self.offsets})" if self._levels else repr(self.values)


def as_levels(offsets: Any) -> tuple[tuple[int, ...], ...]:
    """From one list or array of whole numbers, or from a list of those."""
    try:
        items = _listed(offsets)
        is_nested = not items or np.ndim(items[0]) > 0
        return tuple(tuple(map(operator.index, _listed(level))) for level in (items if is_nested else [items]))
    except (TypeError, ValueError):
        raise InputError(f"offsets must be a list of whole numbers, or a list of those, not {offsets!r:.80}") from None


def _listed(items: Any) -> list[Any]:
    return list(items.tolist() if isinstance(items, np.ndarray) else items)


def misfit(levels: Sequence[Sequence[int]], rows: int) -> str:
    """What is wrong with these offsets for so many rows, or nothing."""
    if len(levels) > MOST_LEVELS:
        return f"there are {len(levels)} levels of offsets, and the limit is {MOST_LEVELS}"
    end, unit = rows, "rows"
    for n, level in reversed(list(enumerate(levels))):
        subject = f"the offsets of level {n}" if len(levels) > 1 else "the offsets"
        if not level:
            return f"{subject} are missing"
        if level[0] != 0:
            return f"{subject} must start at 0, not {level[0]}" + ", and are not lengths" * (sum(level) == end)
        if any(map(operator.gt, level, level[1:])):
            before, after = next(pair for pair in itertools.pairwise(level) if pair[0] > pair[1])
            return f"{subject} must never fall, but {after} follows {before}"
        if level[-1] != end:
            return f"{subject} end at {level[-1]}, but there are {end} {unit}"
        end, unit = len(level) - 1, f"sequences in level {n}"
    return ""


def offsets_name(name: str, level: int) -> str:
    """Where arrays go by name, each level of offsets is one more: `x@offsets`, then `x@offsets1` and so on."""
    return f"{name}{OFFSETS}{level or ''}"


def unpacked(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Plain arrays, with each level of offsets under a name of its own."""
    plain: dict[str, np.ndarray] = {}
    for name, array in arrays.items():
        plain[name] = np.asarray(array)
        for n, level in enumerate(array.levels if isinstance(array, Packed) else ()):
            plain[offsets_name(name, n)] = np.array(level, np.int64)
    return plain


def repacked(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """The opposite of `unpacked`."""
    left = dict(arrays)
    for name, values in arrays.items():
        keys = list(itertools.takewhile(left.__contains__, (offsets_name(name, n) for n in itertools.count())))
        if keys and isinstance(values, Packed) and values.levels:
            raise InputError(f"the offsets of {name!r} are given twice")
        if keys:
            try:
                left[name] = Packed(values, [left.pop(key) for key in keys])
            except InputError as error:
                raise InputError(f"input {name!r}: {error}") from None
    return left
