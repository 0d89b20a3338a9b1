"""Roughly what a layer costs in each number type, for choosing among them."""

from __future__ import annotations

import math
from typing import Any

from oarlock.backends.cpu.codegen.target import Target
from oarlock.backends.cpu.kernels.conv.winograd_choice import suits_winograd, winograd_cycles
from oarlock.ir.graph import Node
from oarlock.ir.ops.linear import Conv, ConvTranspose
from oarlock.ir.types import TensorType
from oarlock.passes.precision import is_worth_narrowing, suits_bf16_dot
from oarlock.passes.quantization import is_plain_depthwise

_BYTES_PER_CYCLE = 8  # Of weights, from memory.
_INT8_SPEEDUPS = {"vnni": 3.8, "sdot": 3.8, "pmaddwd": 1.3}
_BF16_SPEEDUP = 1.9


def cycles_by_type(target: Target, layer: Node, x: TensorType) -> dict[str, float]:
    """For an input of real sizes. Types that this CPU has no kernel for are left out."""
    op, w = layer.op, layer.inputs[1]
    shape: Any = w.shape
    image: Any = x.shape
    rows = math.prod(image[:-1]) / (math.prod(op.strides) if isinstance(op, Conv) else 1)
    products = rows * math.prod(shape) / (2 * target.lanes)

    def cycles(speedup: float, weight_bytes: int) -> float:
        narrowing = math.prod(image) / (2 * target.lanes) if speedup > 1 else 0
        arithmetic, streaming = products / speedup + narrowing, math.prod(shape) * weight_bytes / _BYTES_PER_CYCLE
        return max(arithmetic, streaming) + min(arithmetic, streaming) / 4

    found = {"fp32": cycles(1, 4)}
    if is_plain_depthwise(op, w):
        return found
    if isinstance(op, Conv) and suits_winograd(op, shape):
        found["fp32"] = min(found["fp32"], winograd_cycles(target, op, shape, image[:-1]))
    if (dots := bool(target.bf16_dot) and suits_bf16_dot(op, w)) or is_worth_narrowing(w):
        found["bf16"] = cycles(_BF16_SPEEDUP if dots else 1, 2)
    if target.int8_dot and not isinstance(op, ConvTranspose):
        found["int8"] = cycles(_INT8_SPEEDUPS[target.int8_dot], 1)
    return found
