"""Weights that a file holds as integers or halves, although the ops that read them compute in float32."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from oarlock.errors import FormatError
from oarlock.formats.paddle.program import Operation, Program
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.constants import Stored
from oarlock.ir.graph import Value
from oarlock.ir.ops.narrow import Dequantize
from oarlock.ir.types import FLOAT32, INT8

_ONE = np.ones((), FLOAT32)


def narrow_weights(program: Program, weights: Mapping[str, Stored]) -> dict[str, np.ndarray | None]:
    """Each such weight, with the scale that gives its values if it holds integers."""
    scales = {
        name: _ONE if weight.dtype.kind == "i" else None
        for name, weight in weights.items()
        if weight.dtype != FLOAT32 and program.variables[name].dtype == "float32"
    }
    for op in program.block.walk():
        if "quantization_type" not in op.attributes:
            continue
        for name in (name for names in op.inputs.values() for name in names if name in weights):
            if "quantize_weight_bits" in op.attributes:
                if scales.get(name) is not None:
                    scales[name] = _noted_scale(program, op, name, weights[name].shape)
            elif weights[name].dtype == INT8:  # As `save_int8` leaves it. A later op scales the product.
                scales[name] = _ONE
    return scales


def _noted_scale(program: Program, op: Operation, name: str, shape: tuple[int, ...]) -> np.ndarray:
    """Quantising only the weights adds no op. Their scales are in an attribute of the op that reads them."""
    noted = op.attributes.get(f"{name}_quant_scale")
    if isinstance(noted, list) and all(isinstance(scale, float) for scale in noted):  # With NumPy 2, Paddle saves 0s.
        axis = 0 if "conv" in op.type else len(shape) - 1
        if len(noted) == 1:
            return np.array(noted[0], FLOAT32)
        if shape and len(noted) == shape[axis]:
            return np.array(noted, FLOAT32).reshape([size if n == axis else 1 for n, size in enumerate(shape)])
    raise FormatError(f"{program.label} is damaged: {op.type} ({op.where}) has no scales that fit its weight {name!r}")


def widened(g: GraphBuilder, weight: Value, scale: np.ndarray | None) -> Value:
    return g.cast(weight, FLOAT32) if scale is None else dequantized(g, weight, g.constant(scale))


def dequantized(g: GraphBuilder, integers: Value, scale: Value | None = None) -> Value:
    """Integers as float32, in the form in which the passes still find them."""
    return g.apply(Dequantize(), integers, scale or g.constant(_ONE), g.constant(0, FLOAT32))
