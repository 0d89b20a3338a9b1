"""Chooses the number type of each product, and keeps the values that pass between products narrow."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from oarlock.ir.constants import SMALL, Stored
from oarlock.ir.dims import is_static
from oarlock.ir.graph import Graph, Node, Origin, Value
from oarlock.ir.op import Op
from oarlock.ir.ops.control import Control
from oarlock.ir.ops.elementwise import Cast, Pointwise
from oarlock.ir.ops.indexing import Gather
from oarlock.ir.ops.linear import Conv, ConvFilterGrad, MatMul
from oarlock.ir.ops.movement import Concat, Reshape, Slice, Transpose
from oarlock.ir.ops.narrow import Dequantize, Quantize, Widened
from oarlock.ir.ops.pooling import Pool
from oarlock.ir.strips import strips, thickness_for
from oarlock.ir.types import BFLOAT16, FLOAT16, FLOAT32
from oarlock.passes.log import current_log
from oarlock.passes.patterns import is_per_channel
from oarlock.passes.quantization import is_plain_depthwise, padded, reads_only_pixels, requantized
from oarlock.passes.rewriter import Rewrite, Rewriter, rewrite

FloatType = Literal["fp32", "fp16", "bf16"]

_LEAST_DEPTH = 12  # Of a product that is worth the conversion of its input.
_LEAST_PADDED_DEPTH = 64  # Likewise, if that needs a copy with another channel.
_SMALL_MATRIX = 1 << 16  # Weights. Multiplying one row by so few costs nothing, so they may as well be exact.


@dataclass(frozen=True, eq=False)
class LayerScales:
    """A layer computes sum((q - zero_points) * wq) * weight_scales + biases, where

    q  = round(x / input_scales + zero_points), from 0 to 255, with a number for each input channel;
    wq = round(w * input_scales / weight_scales), from -127 to 127, with a number for each filter.
    """

    input_scales: np.ndarray
    zero_points: np.ndarray
    weight_scales: np.ndarray
    biases: np.ndarray  # They take away the mean of the rounding errors.


@dataclass(frozen=True, eq=False)
class Precision:
    """The number types that a caller asks for. Layers go by the names of the variables that they write."""

    floats: FloatType = "fp32"
    layers: frozenset[str] | None = None  # If given, only these take `floats`.
    integers: Mapping[str, LayerScales] = field(default_factory=dict)

    def applies_to(self, origins: tuple[Origin, ...]) -> bool:
        return self.layers is None or any(origin.name in self.layers for origin in origins)


FULL = Precision()

# Whether a device computes a product faster from float32 weights. It is told if the other way has dot products.
PrefersFloat32 = Callable[[Op, Value, Value, bool], bool]


def suits_bf16_dot(op: Op, w: Value) -> bool:
    """The instruction takes channels in pairs."""
    shape: Any = w.shape
    depth = math.prod(shape[:-1])
    can_pad = getattr(op, "groups", 1) == 1 and depth >= _LEAST_PADDED_DEPTH
    return depth >= _LEAST_DEPTH and (shape[-2] % 2 == 0 or can_pad)


def is_worth_narrowing(w: Value) -> bool:
    """For weights that are only stored narrow."""
    return _count(w) > SMALL


def _count(constant: Value) -> Any:
    return constant.size


def narrow_weights(precision: Precision, has_bf16_dot: bool, prefers_float32: PrefersFloat32) -> list[Rewrite]:
    dtype, can_dot = (BFLOAT16, has_bf16_dot) if precision.floats == "bf16" else (FLOAT16, False)

    @rewrite(Conv, MatMul)
    def narrow_product(g: Rewriter, op: Conv | MatMul, x: Value, w: Value) -> Value | None:
        """product(x, w)  ->  product(bf16(x), bf16(w)) or, without an instruction for that, product(x, narrow(w))"""
        if not (w.is_constant and w.dtype == FLOAT32 and precision.applies_to(g.origins)) or is_plain_depthwise(op, w):
            return None
        is_one_row = all(size == 1 for size in x.shape[1:-1])
        if isinstance(op, MatMul) and math.prod(w.shape[:-2]) != 1:
            return None
        if is_one_row and _count(w) < _SMALL_MATRIX and isinstance(op, Conv):
            return None
        dots = can_dot and suits_bf16_dot(op, w)
        if prefers_float32(op, x, w, dots) or not (dots or is_worth_narrowing(w)):
            return None
        if not dots:
            stored, scale = _narrowed(g, w, dtype)
            return _scaled(g, g.apply(Widened(op), x, stored), scale)
        odd = w.shape[-2] % 2
        return g.apply(Widened(op), padded(g, g.cast(x, dtype), -1, odd), padded(g, g.cast(w, dtype), -2, odd))

    @rewrite(Gather)
    def narrow_table(g: Rewriter, op: Gather, table: Value, indices: Value) -> Value | None:
        """An embedding can be most of a model's memory."""
        if precision.layers is not None or not table.constant or table.dtype != FLOAT32 or table.rank != 2:
            return None
        if _count(table) < _SMALL_MATRIX:
            return None
        stored, scale = _narrowed(g, table, dtype)
        return _scaled(g, g.cast(g.apply(op, stored, indices), FLOAT32), scale)

    return [narrow_product, narrow_table]


@rewrite(Conv, ConvFilterGrad, MatMul)
def narrow_changing_product(g: Rewriter, op: Conv | ConvFilterGrad | MatMul, x: Value, y: Value) -> Value | None:
    """product(x, y)  ->  product(bf16(x), bf16(y)), as in training. The sums, and so the weights, stay float32."""
    if x.is_constant or y.is_constant or x.dtype != FLOAT32:
        return None
    if isinstance(op, MatMul):
        suits = not any(isinstance(size, int) and size < _LEAST_DEPTH for size in (x.shape[-1], y.shape[-1]))
    elif isinstance(op, Conv):
        suits = is_static(y.shape) and y.shape[-2] % 2 == 0 and suits_bf16_dot(op, y)
    else:
        suits = op.groups != x.shape[-1] and x.shape[0] != 1  # It pairs images.
    return g.apply(Widened(op), _as_bfloat16(g, x), _as_bfloat16(g, y)) if suits else None


def _as_bfloat16(g: Rewriter, x: Value) -> Value:
    """It rounds what `x` is a view of, so that the forward and the backward products share one copy."""
    view = x.produced_by(Transpose) or x.produced_by(Reshape) or x.produced_by(Slice)
    return g.apply(view, _as_bfloat16(g, x.operands[0])) if view else g.cast(x, BFLOAT16)


def _narrowed(g: Rewriter, w: Value, dtype: np.dtype) -> tuple[Value, float]:
    """A constant in fewer bits, and what to multiply it by. Halves are moved to the top of their short range."""
    if dtype == BFLOAT16:
        return g.cast(w, dtype), 1.0
    assert w.constant
    exponent = min(max(15 - math.frexp(_largest(w.constant))[1], -120), 120)
    return g.cast(g.mul(w, 2.0**exponent), dtype), 2.0**-exponent


def _scaled(g: Rewriter, x: Value, scale: float) -> Value:
    return x if scale == 1 else g.mul(x, scale)


def _largest(constant: Stored) -> float:
    """The largest finite magnitude."""
    parts = strips(constant, thickness_for(constant)) if len(constant.shape) == 2 else [(0, 0, constant.read())]
    largest = 0.0
    for _, _, part in parts:
        peak = float(np.maximum(part.max(initial=0), -part.min(initial=0)))
        largest = max(largest, peak if math.isfinite(peak) else float(np.abs(part[np.isfinite(part)]).max(initial=0)))
    return largest


@rewrite(Cast, Quantize)
def narrow_early(g: Rewriter, op: Cast | Quantize, x: Value, *parameters: Value) -> Value | None:
    """narrow(move(y))  ->  move(narrow(y)), which moves fewer bytes and lets whatever makes y store it narrow."""
    maker: Any = x.node.op if x.node else None
    if (isinstance(op, Cast) and op.dtype != BFLOAT16) or x.dtype != FLOAT32 or not g.has_one_use(x):
        return None
    if not all(p.is_constant and is_per_channel(p, x) for p in parameters):
        return None
    is_uniform = all(p.size == 1 for p in parameters)
    if isinstance(maker, Reshape | Transpose) and is_uniform:
        return g.apply(maker, g.apply(op, x.operands[0], *(g.reshape(p, ()) for p in parameters)))
    if isinstance(maker, Concat) and (is_uniform or maker.axis != x.rank - 1):
        return g.apply(maker, *(g.apply(op, part, *parameters) for part in x.operands))
    is_max_pool = isinstance(maker, Pool) and maker.kind == "max" and reads_only_pixels(maker, ignores_padding=True)
    if not is_max_pool or maker.window == maker.strides or (parameters and not (parameters[0].array > 0).all()):
        return None  # Windows that do not overlap may be part of the convolution before them.
    g.absorb(x)
    largest = g.apply(Widened(maker), g.apply(op, x.operands[0], *parameters))  # Rounding keeps the order.
    return g.apply(op, largest) if isinstance(op, Cast) else requantized(g, largest, op.dtype)


def widen_in_each_reader(graph: Graph) -> Graph:
    """Lets element-wise ops read the narrow form of a value, so that it is never stored as float32.

    Each reader gets a widening node of its own, which then fuses with it. That is done for dequantised values, and for
    images that a convolution reads as bfloat16. A transformer's residuals stay float32, as they are small.
    """
    readers: dict[Value, list[Node | None]] = defaultdict(list, {value: [None] for value in graph.results})
    for node in graph.nodes:
        if isinstance(node.op, Control):
            node.op = node.op.with_regions(widen_in_each_reader)
        for value in node.inputs:
            readers[value].append(node)

    widenings: dict[Value, tuple[Op, tuple[Value, ...]]] = {}  # How to get each value from its narrow form.
    nodes, log = dict[Node, None](), current_log()
    for node in graph.nodes:
        if node in nodes:
            continue
        if isinstance(node.op, Pointwise) and (wide := [x for x in dict.fromkeys(node.inputs) if x in widenings]):
            own = {x: _node(*widenings[x], x, nodes) for x in wide}
            node.inputs = tuple([own.get(x, x) for x in node.inputs])
            if log is not None:
                log.append(("widen_in_each_reader", node.origins))
        nodes[node] = None
        for value in node.outputs:
            if isinstance(node.op, Dequantize) and len(readers[value]) > 1:
                widenings[value] = node.op, node.inputs
            elif narrowing := _sole_stored_form(readers[value], readers):
                nodes[narrowing] = None  # It moves up, to come before the other readers.
                widenings[value] = Cast(FLOAT32), narrowing.outputs
    return Graph(graph.parameters, list(nodes), graph.results)


def _sole_stored_form(own: list[Node | None], readers: dict[Value, list[Node | None]]) -> Node | None:
    """The cast to bfloat16 among a value's `own` readers, if that could serve all the others."""
    if len(own) < 2 or not all(node and isinstance(node.op, Pointwise) for node in own):
        return None
    for node in own:
        if node and node.op == Cast(BFLOAT16) and node.inputs[0].node:
            products = [
                reader.op.inner for reader in readers[node.outputs[0]] if reader and isinstance(reader.op, Widened)
            ]
            return node if any(isinstance(op, Conv) for op in products) else None
    return None


def _node(op: Op, inputs: tuple[Value, ...], like: Value, nodes: dict[Node, None]) -> Value:
    node = Node(op, inputs, (), like.node.origins if like.node and isinstance(op, Dequantize) else ())
    node.outputs = (Value(like.type, node),)
    nodes[node] = None
    return node.outputs[0]
