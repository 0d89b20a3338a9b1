"""The pairs of ops that run as one instruction, so that the value between them need never be whole."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from oarlock.backends.cpu.kernels.conv import bands, pooled
from oarlock.backends.cpu.kernels.registry import lowers
from oarlock.backends.cpu.kernels.tensor import reduce
from oarlock.backends.cpu.launching.builder import LaunchBuilder
from oarlock.backends.lowering.registry import on_anything
from oarlock.backends.lowering.tensor import Tensor
from oarlock.ir.graph import Node
from oarlock.ir.op import Op
from oarlock.ir.ops.fused import Piped, core_of, is_narrow, may_stretch
from oarlock.ir.ops.linear import Conv
from oarlock.ir.ops.pooling import Pool
from oarlock.ir.ops.reduction import Reduce
from oarlock.ir.types import FLOAT32

# By the second op: whether it can follow a node, and the lowering of the pair.
_PIPES: dict[type[Op], tuple[Callable[[Node, Node], bool], Callable[..., Tensor]]] = {
    Conv: (bands.can_follow, bands.in_bands),
    Pool: (pooled.can_pool, pooled.conv_and_pool),
    Reduce: (reduce.can_reduce_chain, reduce.reduce_chain),
}


def can_pipe(first: Node, second: Node) -> bool:
    pipe = _PIPES.get(type(core_of(second.op)))
    fits = second.inputs[0].dtype == FLOAT32 or (isinstance(core_of(second.op), Conv) and is_narrow(second.op))
    return bool(pipe and fits and pipe[0](first, second)) and not (may_stretch(first) or may_stretch(second))


@lowers(Piped, accepts=on_anything)
def piped(b: LaunchBuilder, op: Any, *operands: Tensor) -> Tensor:
    return _PIPES[type(core_of(op.second))][1](b, op, *operands)
