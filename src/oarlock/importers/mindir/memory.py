"""Tensors as MindSpore sees them: places that an assignment or an in-place operator may change.

A function's values are cells, Python values, symbolic sizes and tuples of these. Rules see only what cells hold.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

from oarlock.errors import UnsupportedError
from oarlock.importers.mindir.arguments import flattened
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Value
from oarlock.ir.ops.indexing import ScatterND

_clock = itertools.count()


def now() -> int:
    """A moment, for telling the cells that were made before a branch or a loop from those made inside it."""
    return next(_clock)


class Cell:
    """One tensor. `first` gives what it holds until it is written, and is not called before that is needed."""

    def __init__(self, first: Callable[[GraphBuilder], Value]) -> None:
        self.first, self.born = first, now()
        self.whole = self  # The cell that owns the memory.
        self.aliases: set[Cell] = set()  # Cells that are this one on some paths through the run, but not on all.

    def may_be(self, other: Cell) -> None:
        self.aliases.add(other)
        other.aliases.add(self)


class View(Cell):
    """Some elements of another cell, which `look` picks out."""

    def __init__(self, base: Cell, look: Callable[[GraphBuilder, Value], Value]) -> None:
        super().__init__(lambda g: look(g, base.first(g)))
        self.base, self.look, self.whole = base, look, base.whole


def in_cells(item: Any) -> Any:
    """`item`, with a new cell for each tensor in it."""
    if isinstance(item, tuple):
        return tuple(map(in_cells, item))
    return Cell(lambda g: item) if isinstance(item, Value) else item


class Memory(dict[Cell, Value | None]):
    """What each cell that has been written holds, or `None` if that cannot be told."""

    def read(self, g: GraphBuilder, item: Any) -> Any:
        """`item`, with the contents of each cell in place of it."""
        if isinstance(item, tuple):
            return tuple([self.read(g, part) for part in item])
        if isinstance(item, View):
            return item.look(g, self.read(g, item.base))
        if not isinstance(item, Cell):
            return item
        if (value := self[item] if item in self else item.first(g)) is None:
            raise UnsupportedError(
                "it reads a tensor that an in-place operator has changed on some paths through a branch or a loop, "
                "under another name. Write `a = a + b` for `a += b`."
            )
        return value

    def snapshot(self, g: GraphBuilder, item: Any) -> Callable[[], Any]:
        """Reads `item` later, as it is now."""
        wholes = (part.whole for part in flattened(item) if isinstance(part, Cell))
        then = Memory({cell: self[cell] for cell in wholes if cell in self})
        return lambda: then.read(g, item)

    def write(self, g: GraphBuilder, cell: Cell, value: Value) -> None:
        """A cell keeps its dtype and its shape."""
        old = self.read(g, cell)
        value = g.cast(value, old.dtype)
        value = g.reshape(value, old.shape) if value.size == old.size else g.broadcast(value, old.shape)
        if not isinstance(cell, View):
            self.update(dict.fromkeys(cell.aliases) | {cell: value})
            return
        whole = self.read(g, cell.base)
        places = cell.look(g, g.reshape(g.iota(whole.size), whole.shape))
        flat = (g.reshape(whole, [whole.size]), g.reshape(places, [old.size, 1]), g.reshape(value, [old.size]))
        self.write(g, cell.base, g.apply(ScatterND(), *flat))
