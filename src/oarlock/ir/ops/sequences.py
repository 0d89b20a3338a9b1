"""Ops on the offsets of packed sequences, and on tensor arrays whose elements have offsets.

A level of offsets is an int64 vector. One without elements is absent: the tensor has that level on other paths only.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from oarlock.errors import InputError, ShapeError
from oarlock.immutable import immutable
from oarlock.ir.dims import Dim, Shape, Symbol, expressions_in, maximum
from oarlock.ir.lists import Items
from oarlock.ir.op import Op
from oarlock.ir.ops.control import FromList, ListJoin
from oarlock.ir.types import INT64, VARIES, ListType, TensorType
from oarlock.packed import misfit

LIST_OF_OFFSETS = ListType(INT64, (VARIES,))


def check_offsets(offsets: TensorType) -> None:
    if offsets.dtype != INT64 or offsets.rank != 1:
        raise ShapeError(f"offsets must be a vector of int64, but are {offsets}")


def sequence_count(offsets: Dim) -> Dim:
    """Of a level that has so many offsets."""
    return maximum(offsets - 1, 0)


def spans(offsets: np.ndarray) -> list[range]:
    """The rows of each sequence."""
    return list(itertools.starmap(range, itertools.pairwise(offsets.tolist())))


def offsets_for(lengths: Sequence[int] | np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(lengths, dtype=INT64)])


def require_fit(levels: Sequence[np.ndarray], rows: int) -> None:
    if problem := misfit([level.tolist() for level in levels], rows):
        raise InputError(f"it works on packed sequences (LoD), but {problem}")


@immutable
class Fitting(Op):
    """Gives its operands, which are levels of offsets, or fails the run if they do not fit so many `rows`."""

    rows: Dim
    is_foldable: ClassVar[bool] = False  # It may be in a branch that is never taken.

    def infer(self, *levels: TensorType) -> tuple[TensorType, ...]:
        for level in levels:
            check_offsets(level)
        return levels

    def reference(self, *levels: np.ndarray) -> np.ndarray | tuple[np.ndarray, ...]:
        require_fit(levels, self.rows)  # type: ignore[arg-type]
        return levels if len(levels) > 1 else levels[0]


def level_at(levels: Items, index: int) -> np.ndarray:
    """A list of offsets lacks those of the elements that were written without any."""
    level = levels[index] if 0 <= index < len(levels) else None
    return np.zeros(0, INT64) if level is None else level


@immutable
class ListReadOffsets(FromList):
    """One level of one element's offsets."""

    def reference(self, levels: Items, index: np.ndarray) -> np.ndarray:
        return level_at(levels, int(index.item()))


@immutable
class ListUnpack(Op):
    """A list with an element for each sequence of the first level. Each further level gives a list of offsets."""

    def infer(self, x: TensorType, *levels: TensorType) -> tuple[ListType, ...]:
        shape = tuple(size if isinstance(size, int) else VARIES for size in x.shape[1:])
        return ListType(x.dtype, (VARIES, *shape)), *[LIST_OF_OFFSETS] * (len(levels) - 1)

    def reference(self, x: np.ndarray, bounds: np.ndarray, *inner: np.ndarray) -> Items | tuple[Items, ...]:
        lists = []
        for level in inner:
            lists.append(Items(level[span.start : span.stop + 1] - level[span.start] for span in spans(bounds)))
            bounds = level[bounds]
        elements = Items(x[span.start : span.stop] for span in spans(bounds))
        return (elements, *lists) if lists else elements


@immutable
class ListPack(Op):
    """The opposite of `ListUnpack`."""

    shapes: tuple[Shape, ...]  # The results', with new symbols where they depend on the elements.

    @property
    def defines(self) -> tuple[Symbol, ...]:
        return tuple(expressions_in(self.shapes))  # type: ignore[arg-type]

    def infer(self, items: ListType, *inner: ListType) -> tuple[TensorType, ...]:
        return TensorType(items.dtype, self.shapes[0]), *(TensorType(INT64, shape) for shape in self.shapes[1:])

    def reference(self, items: Items, *inner: Items) -> tuple[np.ndarray, ...]:
        x = ListJoin(self.shapes[0], 0, stack=False).reference(items)
        counts, lengths = [], [[np.zeros(0, INT64)] for _ in inner]
        for n, element in enumerate(items):
            assert element is not None
            levels = [level_at(level, n) for level in inner]
            require_fit(levels, len(element))
            counts.append(len(levels[0]) - 1 if levels else len(element))
            for found, level in zip(lengths, levels):
                found.append(np.diff(level))
        return x, offsets_for(counts), *(offsets_for(np.concatenate(found)) for found in lengths)
