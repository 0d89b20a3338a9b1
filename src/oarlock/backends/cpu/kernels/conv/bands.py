"""Pipelines of light convolutions, run a band of lines at a time, so that what passes between them stays in cache."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from oarlock.backends.cpu.kernels.common.output import Output, plain_output, result_output
from oarlock.backends.cpu.kernels.common.row_source import RowSource, store_rows
from oarlock.backends.cpu.kernels.conv.convolution import convolution
from oarlock.backends.cpu.kernels.conv.depthwise import is_depthwise, ring_lines
from oarlock.backends.cpu.kernels.conv.mapped_rows import mapped_rows
from oarlock.backends.cpu.kernels.conv.winograd_choice import suits_winograd
from oarlock.backends.cpu.launching.builder import LaunchBuilder
from oarlock.backends.lowering.extents import Extents, broadcast_extents, ceil_div, current, fixed, round_up
from oarlock.backends.lowering.tensor import Tensor
from oarlock.ir.dims import is_static
from oarlock.ir.graph import Node
from oarlock.ir.ops.fused import Chain, Fused, Piped, core_of
from oarlock.ir.ops.linear import Conv
from oarlock.ir.types import FLOAT32

_POINTWISE = Conv((1, 1), (1, 1), ((0, 0), (0, 0)), 1)
_MOST_WEIGHTS = 32768  # Words, in the layers that feed another. Each band reads them all.
_BYTES_PER_CYCLE = 8  # What it costs to pass a tensor through memory.
_TASKS_PER_THREAD = 2
_FEWEST_LINES = 4  # For each thread. A product can share out single rows, unless they come in lines.


def can_follow(first: Node, second: Node) -> bool:
    """Whether `first` can make bands, and the convolution `second` can take them."""
    conv: Any = core_of(second.op)
    filters = second.inputs[1].shape
    is_pointwise = conv == _POINTWISE and filters[:2] == (1, 1)
    if isinstance(first.op, Chain):
        return is_pointwise
    if not (is_pointwise or is_depthwise(conv, filters)):
        return False
    weights = 0
    for op, operands in _stages(first.op, first.inputs[1:]):
        core = core_of(op)
        if isinstance(core, Chain):
            continue
        if not isinstance(core, Conv) or len(shape := operands[0].shape) != 4 or not is_static(shape):
            return False
        if not is_depthwise(core, shape) and (
            core.groups > 1 or (suits_winograd(core, shape) and operands[0].dtype == FLOAT32)
        ):
            return False
        weights += math.prod(shape) * operands[0].dtype.itemsize // 4
    return weights <= _MOST_WEIGHTS


def _stages(op: Any, others: Sequence[Any]) -> list[tuple[Any, Sequence[Any]]]:
    """Each op of a pipe, with its operands but the first."""
    if not isinstance(op, Piped):
        return [(op, others)]
    return [*_stages(op.first, others[: op.arity - 1]), (op.second, others[op.arity - 1 :])]


@dataclass(slots=True)
class _Stage:
    op: Any
    operands: Sequence[Tensor]
    image: Extents
    result: Extents
    is_stored: bool = True

    @property
    def arity(self) -> int:
        """How many of the operands are the convolution's own. The rest are its epilogue's."""
        return self.op.arity - 1 if isinstance(self.op, Fused) else len(self.operands)

    @property
    def dtype(self) -> np.dtype:
        chain = self.op.epilogue if isinstance(self.op, Fused) else self.op
        return chain.dtype if isinstance(chain, Chain) else FLOAT32

    @property
    def is_depthwise(self) -> bool:
        core = core_of(self.op)
        return isinstance(core, Conv) and is_depthwise(core, self.operands[0].shape)

    def cycles(self, lanes: int) -> float:
        """For each pixel."""
        products = 0 if isinstance(self.op, Chain) else math.prod(current(self.operands[0].shape[:-1]))
        return ceil_div(current(self.result[3]), lanes) * (products / 2 + 8)


def in_bands(b: LaunchBuilder, op: Piped, first: Tensor, *others: Tensor) -> Tensor:
    stages: list[_Stage] = []
    for part, operands in _stages(op, others):
        image = stages[-1].result if stages else first.shape
        stages.append(_Stage(part, operands, image, _result_shape(core_of(part), image, operands)))
    _choose_cuts(b, stages)

    x: Tensor | RowSource = first
    read = [first]  # By the launch that is being put together.
    for stage in stages:
        if stage is stages[-1]:
            b.epilogue = (stage.op.epilogue, stage.operands[stage.arity :]) if isinstance(stage.op, Fused) else None
            output = result_output(b, *read, stage.operands[0])
        else:
            output = _inner_output(b, stage)
        if isinstance(stage.op, Chain):
            x = mapped_rows(b, stage.op, [first, *stage.operands], output)
        else:
            x = convolution(b, core_of(stage.op), x, stage.image, stage.operands[: stage.arity], output)
        read += stage.operands
        if stage.is_stored:
            store_rows(b, x, output.tensor)
            x, read = output.tensor, []
    return output.tensor


def _result_shape(op: Any, image: Extents, operands: Sequence[Tensor]) -> Any:
    if isinstance(op, Chain):
        return broadcast_extents(image, *[x.shape for x in operands])
    return image[0], *op.positions(image, operands[0].shape[:2]), operands[0].shape[3]


def _inner_output(b: LaunchBuilder, stage: _Stage) -> Output:
    output = plain_output(b.empty(stage.result, stage.dtype))
    if not stage.is_stored:
        output.is_stored, output.stride = False, round_up(stage.result[3], b.target.lanes)
    if isinstance(stage.op, Fused):
        output.add_epilogue(b, stage.op.epilogue, stage.operands[stage.arity :], stage.result)
    return output


def _choose_cuts(b: LaunchBuilder, stages: Sequence[_Stage]) -> None:
    """Marks the results that are better made whole: where bands would overlap too much, or outgrow the cache."""
    seams, half_l2 = b.threads * _TASKS_PER_THREAD - 1 if b.threads > 1 else 0, b.target.l2_bytes // 2
    # Going back from the last stage: the lines that both tasks at a seam make, and the bytes that the rings hold.
    overlap, held, lines = 0, 0, math.prod(current(stages[-1].result[:2]))
    for stage, reader in zip(stages[-2::-1], stages[:0:-1]):
        images, height, width, channels = current(stage.result)
        nbytes = images * height * width * channels * stage.dtype.itemsize
        if reader.is_depthwise:
            conv: Any = core_of(reader.op)
            rows = fixed(reader.operands[0].shape[0])
            overlap = overlap * conv.strides[0] + max((rows - 1) * conv.dilations[0] + 1 - conv.strides[0], 0)
            held += ring_lines(conv, rows) * width * channels * stage.dtype.itemsize
            could_gain = nbytes > half_l2 > held  # Of one core, which is all that a run has among many callers.
        else:
            could_gain = not stage.is_depthwise or lines >= _FEWEST_LINES * b.threads
        repeated = overlap * seams * width * stage.cycles(b.target.lanes)
        stage.is_stored = not could_gain or repeated > nbytes / _BYTES_PER_CYCLE
        if stage.is_stored:
            overlap, held, lines = 0, 0, images * height
