"""Folds batch norm, scales and biases into the weights and the one bias of the layer before them."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from oarlock.ir.graph import Value
from oarlock.ir.ops.elementwise import Elementwise
from oarlock.ir.ops.linear import Conv, ConvTranspose, MatMul
from oarlock.ir.ops.movement import Pad
from oarlock.ir.ops.narrow import IntegerProduct
from oarlock.passes.patterns import is_per_channel, made_by, number
from oarlock.passes.rewriter import Rewriter, rewrite


def _is_layer(g: Rewriter, y: Value) -> bool:
    """Whether `y` is a linear function, with constant weights, that nothing else reads."""
    is_linear = y.node is not None and isinstance(y.node.op, Conv | ConvTranspose | MatMul | IntegerProduct)
    return is_linear and y.operands[1].is_constant and y.dtype.kind == "f" and g.has_one_use(y)


def _biased_layer(g: Rewriter, x: Value) -> tuple[Value, Value] | None:
    """`x` as layer + constant."""
    operands = made_by(x, "add")
    if operands and g.has_one_use(x) and _is_layer(g, operands[0]) and _is_channel_constant(operands[1], operands[0]):
        return operands[0], operands[1]
    return None


def _is_channel_constant(c: Value, like: Value) -> bool:
    return c.is_constant and is_per_channel(c, like)


@rewrite(Elementwise)
def fold_scale(g: Rewriter, op: Elementwise, *operands: Value) -> Value | None:
    """(layer(x, w) + b) * s  ->  layer(x, w * s) + b * s"""
    if op.function not in ("mul", "div") or not _is_channel_constant(operands[1], operands[0]):
        return None
    y, bias = _biased_layer(g, operands[0]) or (operands[0], None)
    factors = operands[1]
    if (
        not _is_layer(g, y)
        or not np.isfinite(factors.array).all()
        or (op.function == "div" and not factors.array.all())
    ):
        return None
    assert y.node
    # The last operand is the weights or, for integers, their scale.
    (*unscaled, w), layer, per_filter = y.operands, y.node.op, g.reshape(factors, (-1,))
    if isinstance(layer, ConvTranspose) and factors.size != 1:  # Its results' channels are the filters' inner axis.
        by_group = g.transpose(g.reshape(factors, (layer.groups, -1, 1)), (1, 0, 2))
        spread = g.broadcast(by_group, (w.shape[-2], layer.groups, w.shape[-1] // layer.groups))
        per_filter = g.reshape(spread, w.shape[-2:])
    g.absorb(y, operands[0])
    scaled = g.apply(layer, *unscaled, g.elementwise(op.function, w, per_filter))
    return g.add(scaled, g.elementwise(op.function, bias, factors)) if bias else scaled


@rewrite(Elementwise)
def merge_biases(g: Rewriter, op: Elementwise, *operands: Value) -> Value | None:
    """(layer + b) + c  ->  layer + (b + c)"""
    found = _biased_layer(g, operands[0]) if op.function == "add" else None
    if found is None or not _is_channel_constant(operands[1], operands[0]):
        return None
    g.absorb(operands[0])
    return g.add(found[0], g.add(found[1], operands[1]))


@rewrite(Conv)
def fold_padding(g: Rewriter, op: Conv, x: Value, w: Value) -> Value | None:
    """conv(pad(x))  ->  conv(x), with more padding of its own."""
    pad = x.produced_by(Pad)
    if not pad or pad.mode != "constant" or number(x.operands[1]) != 0 or {pad.pads[0], pad.pads[-1]} != {(0, 0)}:
        return None
    g.absorb(x)
    pads = tuple((a + c, b + d) for (a, b), (c, d) in zip(op.pads, pad.pads[1:-1]))
    return g.apply(replace(op, pads=pads), x.operands[0], w)


REWRITES = [fold_scale, merge_biases, fold_padding]
