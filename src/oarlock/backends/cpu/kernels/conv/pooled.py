"""A convolution and the 2x2 max pooling after it, which Winograd's tiles can do as they are stored."""

from __future__ import annotations

from typing import Any

from oarlock.backends.cpu.kernels.common.output import plain_output, result_output
from oarlock.backends.cpu.kernels.common.row_source import store_rows
from oarlock.backends.cpu.kernels.conv.convolution import convolution
from oarlock.backends.cpu.kernels.conv.winograd import launch_winograd
from oarlock.backends.cpu.kernels.conv.winograd_choice import best_form, suits_winograd
from oarlock.backends.cpu.kernels.nn.resampling import pool
from oarlock.backends.cpu.launching.builder import LaunchBuilder
from oarlock.backends.lowering.tensor import Tensor
from oarlock.ir.graph import Node
from oarlock.ir.ops.fused import Fused, core_of, is_narrow
from oarlock.ir.ops.linear import Conv
from oarlock.ir.ops.pooling import Pool


def can_pool(first: Node, second: Node) -> bool:
    op, pool = core_of(first.op), second.op
    if is_narrow(first.op):
        return False
    if not isinstance(op, Conv) or not isinstance(pool, Pool) or not suits_winograd(op, first.inputs[1].shape):
        return False
    if first.inputs[1].shape[:-2] != (3, 3) or op.dilations != (1, 1):  # Only their tiles hold whole squares.
        return False
    return pool == Pool((2, 2), (1, 1), pool.pads, "max", (2, 2), pool.size, pool.counts_padding)


def conv_and_pool(b: LaunchBuilder, op: Any, x: Tensor, w: Tensor, *others: Tensor) -> Tensor:
    first: Any = core_of(op.first)
    shape = (x.shape[0], *first.positions(x.shape, w.shape[:2]), w.shape[3])
    fits = op.second.size == (shape[1] // 2, shape[2] // 2) and not any(before for before, _ in op.second.pads)
    form = best_form(b, first, w, shape)
    output = result_output(b) if form and fits else plain_output(b.empty(shape))
    if isinstance(op.first, Fused):
        output.add_epilogue(b, op.first.epilogue, others, shape)
    if form:
        launch_winograd(b, first, x, w, output, shape, form)
    else:
        store_rows(b, convolution(b, first, x, x.shape, [w], output), output.tensor)
    return output.tensor if form and fits else pool(b, op.second, output.tensor)
