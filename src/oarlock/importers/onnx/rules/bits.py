"""Ops on the bits of numbers."""

import math
from typing import Literal

import numpy as np

from oarlock.errors import ShapeError
from oarlock.importers.bits import shifted
from oarlock.importers.onnx.arguments import Context, require
from oarlock.importers.onnx.registry import onnx_op
from oarlock.ir import dims
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.dims import Dim
from oarlock.ir.graph import Value
from oarlock.ir.ops.bits import Bitcast
from oarlock.ir.types import FLOAT32, INT64, UINT8, UINT16, UINT32, is_rounded


@onnx_op("BitShift")
def shift(g: GraphBuilder, x: Value, y: Value, *, direction: Literal["LEFT", "RIGHT"]) -> Value:
    return shifted(g, x, y, direction == "RIGHT")


@onnx_op("BitCast")
def bitcast(g: GraphBuilder, op: Context, x: Value, *, to: np.dtype) -> Value:
    """A bfloat16 is the upper half of the float32 that holds it."""
    if op.is_bfloat16(0):
        x = g.cast(g.div(g.apply(Bitcast(UINT32), x), 2**16), UINT16)
    if is_rounded(to):
        return g.apply(Bitcast(FLOAT32), g.mul(g.cast(g.apply(Bitcast(UINT16), x), UINT32), 2**16))
    return g.apply(Bitcast(to), x)


@onnx_op("Pack")
def pack(
    g: GraphBuilder,
    x: Value,
    *,
    bits: int | None,
    radix: int | None,
    group_size: int | None,
    output_type: np.dtype = UINT8,
    axis: int = -1,
) -> Value:
    radix, group_size, width = _coding(bits, radix, group_size)
    codes = g.cast(g.move_axis(x, axis, -1), INT64)
    require(g, g.elementwise("lt", codes, radix), f"a code must be less than {radix}")
    stream = _digits(g, _numbers(g, codes, radix, group_size), 2, width)
    return g.move_axis(g.cast(_numbers(g, stream, 2, 8 * output_type.itemsize), output_type), -1, axis)


@onnx_op("Unpack")
def unpack(
    g: GraphBuilder,
    x: Value,
    count: Dim,
    *,
    bits: int | None,
    radix: int | None,
    group_size: int | None,
    axis: int = -1,
) -> Value:
    radix, group_size, width = _coding(bits, radix, group_size)
    words, word_bits = g.cast(g.move_axis(x, axis, -1), INT64), 8 * x.dtype.itemsize
    used = dims.ceil_div(count, group_size) * width
    words = g.reshape(words, (*words.shape[:-1], dims.ceil_div(used, word_bits)))  # It must have just enough.
    groups = _numbers(g, g.narrow(_digits(g, words, 2, word_bits), -1, 0, used), 2, width)
    require(g, g.elementwise("lt", groups, radix**group_size), f"a group must be less than {radix**group_size}")
    return g.move_axis(g.cast(g.narrow(_digits(g, groups, radix, group_size), -1, 0, count), UINT8), -1, axis)


def _coding(bits: int | None, radix: int | None, group_size: int | None) -> tuple[int, int, int]:
    """The radix, the codes in a group, and the bits that a group takes."""
    if bits and 1 <= bits <= 8 and radix is group_size is None:
        return 2**bits, 1, bits
    if bits is None and radix and group_size and 2 <= radix <= 256 and 1 <= group_size < 63 / math.log2(radix):
        return radix, group_size, (radix**group_size - 1).bit_length()
    raise ShapeError("it needs either `bits`, from 1 to 8, or a `radix` and a `group_size` whose power fits an int64")


def _numbers(g: GraphBuilder, digits: Value, radix: int, length: int) -> Value:
    """Each run of `length` digits along the last axis as one number, the least significant first."""
    *rows, total = digits.shape
    count = dims.ceil_div(total, length)
    runs = g.reshape(g.pad(digits, [*[(0, 0)] * len(rows), (0, count * length - total)]), (*rows, count, length))
    return g.reduce("sum", g.mul(runs, _powers(g, radix, length)), [-1])


def _digits(g: GraphBuilder, numbers: Value, radix: int, length: int) -> Value:
    """The inverse of `_numbers`."""
    digits = g.elementwise("mod", g.div(g.unsqueeze(numbers, -1), _powers(g, radix, length)), radix)
    return g.reshape(digits, (*numbers.shape[:-1], numbers.shape[-1] * length))


def _powers(g: GraphBuilder, radix: int, count: int) -> Value:
    return g.constant([radix**n for n in range(count)], INT64)
