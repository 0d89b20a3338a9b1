"""Finding an op's kernel. The families that few models need are imported when one does."""

from __future__ import annotations

from functools import cache

from oarlock.backends.cpu.kernels import attention, conv, map, matmul, pipes, reduce, rows, sampling  # noqa: F401
from oarlock.backends.cpu.kernels.registry import LOWERINGS
from oarlock.ir.graph import Node
from oarlock.ir.ops.fused import core_of


def has_kernel(node: Node) -> bool:
    if type(core_of(node.op)) not in LOWERINGS:
        _load_others()
    return LOWERINGS.has_kernel(node)


def takes_epilogue(node: Node) -> bool:
    return has_kernel(node) and LOWERINGS.takes_epilogue(node)


@cache
def _load_others() -> None:
    from oarlock.backends.cpu.kernels import (  # noqa: F401
        filter_gradient,
        indexing,
        random,
        ranking,
        recurrent,
        sampling_gradients,
        sequences,
        suppression,
        warping,
    )
