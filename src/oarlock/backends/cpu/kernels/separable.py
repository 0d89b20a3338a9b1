"""A depthwise convolution and the pointwise one after it, band by band, so that what lies between stays in cache."""

from __future__ import annotations

import math
from typing import Any

from oarlock.backends.cpu.execution.binder import Binder
from oarlock.backends.cpu.kernels.conv import pack_filters
from oarlock.backends.cpu.kernels.depthwise import depthwise_producer, is_depthwise
from oarlock.backends.cpu.kernels.gemm import launch_gemm
from oarlock.backends.cpu.kernels.panels import panel_layout
from oarlock.backends.cpu.kernels.registry import lowers
from oarlock.backends.cpu.kernels.sink import Epilogue, bind_epilogue, result_sink
from oarlock.backends.lowering.tensor import Tensor
from oarlock.ir.dims import product
from oarlock.ir.graph import Node
from oarlock.ir.ops.fused import Fused, Piped, core_of, may_stretch
from oarlock.ir.ops.linear import Conv
from oarlock.ir.types import FLOAT32

_POINTWISE = Conv((1, 1), (1, 1), ((0, 0), (0, 0)), 1)
_FEWEST_PIXELS = 400  # A smaller image stays in cache anyway, and has too few lines to share among threads.


def is_separable(first: Node, second: Node) -> bool:
    depthwise = core_of(first.op)
    if not isinstance(depthwise, Conv) or not is_depthwise(depthwise, *first.inputs[:2]):
        return False
    pixels = product(first.outputs[0].shape[1:3])
    return (
        core_of(second.op) == _POINTWISE
        and second.inputs[1].shape[:2] == (1, 1)
        and first.outputs[0].dtype == FLOAT32
        and (not isinstance(pixels, int) or pixels >= _FEWEST_PIXELS)
        and not (may_stretch(first) or may_stretch(second))
    )


@lowers(Piped)
def separable(b: Binder, op: Any, *operands: Tensor) -> Tensor:
    (x, filters, *first_others), (w, *second_others) = operands[: op.arity], operands[op.arity :]
    if isinstance(op.second, Fused):
        b.epilogue = op.second.epilogue, second_others
    sink = result_sink(b, *operands[: op.arity], w)
    *pixels, columns = sink.tensor.shape
    between = (*pixels, x.shape[3])
    epilogue = (
        bind_epilogue(b, op.first.epilogue, first_others, between) if isinstance(op.first, Fused) else (Epilogue(), {})
    )
    depthwise: Any = core_of(op.first)
    rows = depthwise_producer(b, depthwise, x, filters, between[1:3], *epilogue)
    launch_gemm(b, rows, pack_filters(b, w, 1), panel_layout(b.target, columns), math.prod(pixels), x.shape[3], sink)
    return sink.tensor
