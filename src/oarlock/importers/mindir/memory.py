"""Tensors as MindSpore sees them: places that an assignment or an in-place operator may change.

A function's values are cells, Python values, symbolic sizes and tuples of these. Rules see only what cells hold.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

from oarlock.errors import UnsupportedError
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Value
from oarlock.ir.ops.indexing import ScatterND

_clock = itertools.count()


def now() -> int:
    """A moment, for telling the cells that were made before a branch or a loop from those made inside it."""
    return next(_clock)


class Cell:
    """One tensor. `first` gives what it holds until it is written, and is not called before that is needed."""

    def __init__(self, first: Callable[[GraphBuilder], Value], *, is_shared: bool = False) -> None:
        self.first, self.born = first, now()
        self.is_shared = is_shared  # Which other cell it stands for depends on the path that the run took.


class View(Cell):
    """Some elements of another cell, which `look` picks out."""

    def __init__(self, base: Cell, look: Callable[[GraphBuilder, Value], Value]) -> None:
        super().__init__(lambda g: look(g, base.first(g)))
        self.base, self.look = base, look


def in_cells(item: Any, is_shared: bool = False) -> Any:
    """`item`, with a new cell for each tensor in it."""
    if isinstance(item, tuple):
        return tuple(map(in_cells, item))
    return Cell(lambda g: item, is_shared=is_shared) if isinstance(item, Value) else item


class Memory(dict[Cell, Value]):
    """What each cell that has been written holds."""

    def read(self, g: GraphBuilder, item: Any) -> Any:
        """`item`, with the contents of each cell in place of it."""
        if isinstance(item, tuple):
            return tuple([self.read(g, part) for part in item])
        if isinstance(item, View):
            return item.look(g, self.read(g, item.base))
        if isinstance(item, Cell):
            return self[item] if item in self else item.first(g)
        return item

    def write(self, g: GraphBuilder, cell: Cell, value: Value) -> None:
        """A cell keeps its dtype and its shape."""
        if cell.is_shared:
            raise UnsupportedError("it writes in place to a tensor that a branch or a loop chose; write to a copy")
        old = self.read(g, cell)
        value = g.cast(value, old.dtype)
        value = g.reshape(value, old.shape) if value.size == old.size else g.broadcast(value, old.shape)
        if not isinstance(cell, View):
            self[cell] = value
            return
        whole = self.read(g, cell.base)
        places = cell.look(g, g.reshape(g.iota(whole.size), whole.shape))
        flat = (g.reshape(whole, [whole.size]), g.reshape(places, [old.size, 1]), g.reshape(value, [old.size]))
        self.write(g, cell.base, g.apply(ScatterND(), *flat))
