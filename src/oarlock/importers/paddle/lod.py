"""A tensor's offsets (LoD) while a program is lowered. They are ordinary integer tensors beside its values."""

from __future__ import annotations

from typing import TypeAlias

from oarlock.immutable import immutable
from oarlock.ir.dims import Dim
from oarlock.ir.graph import Value


@immutable
class Lod:
    """Each level groups the sequences of the next, and the last groups rows. A tensor array has a list for each level.

    A level without elements is absent in that run, as when only one side of a branch gives it.
    """

    levels: tuple[Value, ...] = ()
    rows: Dim | None = None  # If it is set, every level is present, and they are known to fit so many rows.


NO_LOD = Lod()

Carried: TypeAlias = tuple[Value | None, Lod]  # All that a variable holds.


@immutable
class LodTensor:
    """A tensor with whatever offsets it has. They have not been checked."""

    values: Value
    lod: Lod = NO_LOD


@immutable
class Sequences(LodTensor):
    """A tensor that has offsets, which fit it."""

    @staticmethod
    def of(values: Value, *levels: Value) -> Sequences:
        """The caller vouches for the offsets."""
        return Sequences(values, Lod(levels, values.shape[0]))

    @property
    def offsets(self) -> Value:
        """The level that groups rows."""
        return self.lod.levels[-1]

    @property
    def rows(self) -> Dim:
        return self.values.shape[0]

    def with_values(self, values: Value) -> Sequences:
        """Another tensor with as many rows."""
        return Sequences.of(values, *self.lod.levels)
