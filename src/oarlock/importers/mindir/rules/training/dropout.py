"""Dropout, which is in a file only if the network was exported in training mode."""

from collections.abc import Mapping
from typing import Any

from oarlock.errors import ShapeError
from oarlock.importers.mindir.registry import mindir_op
from oarlock.importers.mindir.rules.random import draws
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Value
from oarlock.ir.types import BOOL


def _keeps_all(arguments: Mapping[str, Any]) -> bool:
    return bool(arguments.get("keep_prob") == 1)


@mindir_op("DropoutGrad")
def masked(g: GraphBuilder, x: Value, mask: Value, keep_prob: float = 0.5) -> Value:
    """Dropout with a known mask, which is its own gradient too."""
    if not 0 <= keep_prob <= 1:
        raise ShapeError(f"the probability {keep_prob} is not between 0 and 1")
    return g.where(g.cast(mask, BOOL), g.mul(x, 1 / (keep_prob or 1)), 0)


def _register(name: str, shared_axes: int) -> None:
    @mindir_op(name, inert=_keeps_all)
    def dropout(
        g: GraphBuilder, x: Value, keep_prob: float = 0.5, Seed0: int = 0, Seed1: int = 0, *, random_state: Any
    ) -> tuple[Value, Value]:
        """The result, and its mask. The last `shared_axes` are kept or dropped together."""
        if keep_prob == 1:
            return x, g.full(x.shape, True, BOOL)
        shape = *x.shape[: x.rank - shared_axes], *[1] * shared_axes
        kept = draws(g, random_state, Seed0, Seed1).kept(shape, 1 - keep_prob)
        return masked(g, x, kept, keep_prob), g.broadcast(kept, x.shape)


_register("Dropout", 0)
_register("Dropout2D", 2)
_register("Dropout3D", 3)
