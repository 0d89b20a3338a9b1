"""Finding an op's kernel. The families that few models need are imported when one does."""

from __future__ import annotations

from functools import cache

from oarlock.backends.cpu.kernels import pipes  # noqa: F401
from oarlock.backends.cpu.kernels.gemm import matmul  # noqa: F401
from oarlock.backends.cpu.kernels.nn import attention  # noqa: F401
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
    from oarlock.backends.cpu.kernels.conv import filter_gradient  # noqa: F401
    from oarlock.backends.cpu.kernels.detection import suppression, warping  # noqa: F401
    from oarlock.backends.cpu.kernels.nn import planes, recurrent, resampling_gradients, viterbi  # noqa: F401
    from oarlock.backends.cpu.kernels.tensor import beams, creation, indexing, ranking  # noqa: F401
