"""The ops of quantisation-aware training and of post-training quantisation.

Paddle's scale is the largest magnitude, which becomes the integer `top`: 127 for 8 bits. Between its ops the integers
travel as floats. Its kernels read neither a zero point nor `qmin`.

In ProgramDesc, `wiring` drops the state that an op leaves alone outside training, and adds the `last_*` operands.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from oarlock.errors import ShapeError, UnsupportedError
from oarlock.importers.paddle.frame import Context
from oarlock.importers.paddle.narrow_weights import dequantized
from oarlock.importers.paddle.registry import legacy, paddle_op, pir
from oarlock.importers.paddle.rules.common import along, scalar
from oarlock.ir import dims
from oarlock.ir.builder import GraphBuilder, normal_axis
from oarlock.ir.graph import Value
from oarlock.ir.ops.elementwise import Cast
from oarlock.ir.ops.narrow import Dequantize, Quantize
from oarlock.ir.types import FLOAT32, INT8, INT32, INT64

Rounding = Literal[0, 1]
_TO_EVEN: Rounding = 0  # From -top - 1 to top.
_AWAY: Rounding = 1  # From -top to top.

_WHOLE_TENSOR = -1  # In place of the axis of the channels.
_MOST_BITS = 16
_FLOAT8_TOPS = (448, 57344)
_MOVING_RATE = 0.9
_AVERAGE = "-> Out OutScale OutState OutAccum"
_FORWARD_ATTRIBUTES = "_=round_type|quant_axis|moving_rate"

Averaged = tuple[Value, Value, Value]  # A scale, and the decayed count and sum of which it is the quotient.


def _is_test(attributes: Mapping[str, Any]) -> bool:
    return bool(attributes.get("is_test"))


# The pair that `onnx_format=True` and `paddle.quantization` write


@legacy("quantize_linear", "_=ZeroPoint|qmin -> Y OutState OutAccum OutScale")
@pir("quantize_linear", "x scale _ in_accum in_state _=qmin -> _ in_state in_accum scale", inert=_is_test)
def quantize_linear(
    g: GraphBuilder,
    op: Context,
    x: Value,
    scale: Value,
    in_accum: Value | None,
    in_state: Value | None,
    *,
    quant_axis: int = 0,
    bit_length: int = 8,
    qmax: int | None = None,
    round_type: Rounding | None = None,
    is_test: bool = True,
    only_observer: bool = False,
    moving_rate: float = _MOVING_RATE,
) -> tuple[Value | None, ...]:
    state = accum = None
    if round_type is None:
        round_type = _AWAY if op.version < (2, 3, 1) else _TO_EVEN
    if not is_test and (quant_axis >= 0 or op.version < (2, 4)):
        scale = _largest(g, x, quant_axis)
    elif not is_test:
        rate = moving_rate if op.version < (3, 0) else _MOVING_RATE
        scale, state, accum = _averaged(g, x, in_accum, in_state, rate)
    if not only_observer:
        if qmax in _FLOAT8_TOPS:
            raise UnsupportedError("it rounds to 8-bit floats, which are not supported; quantise the model to integers")
        x = _quantize(g, x, scale, _top(bit_length, qmax), round_type, quant_axis)
    return (x,) if is_test else (x, state, accum, scale)


@legacy("dequantize_linear", "_=ZeroPoint|InAccum|InState|qmin|round_type|moving_rate -> Y")
@pir("dequantize_linear", "x scale _ _ _ _=qmin|round_type -> _")
def dequantize_linear(
    g: GraphBuilder,
    x: Value,
    scale: Value,
    *,
    quant_axis: int = 0,
    bit_length: int = 8,
    qmax: int | None = None,
    only_observer: bool = False,
) -> Value:
    return x if only_observer else _dequantize(g, x, scale, _top(bit_length, qmax), quant_axis)


# Quantisers that measure their scale on every run


@paddle_op("fake_quantize_abs_max", "-> Out OutScale", restores=False)
@paddle_op("fake_quantize_dequantize_abs_max", "-> Out OutScale", restores=True)
@paddle_op("fake_channel_wise_quantize_dequantize_abs_max", "-> Out OutScale", restores=True, quant_axis=0)
def by_largest(
    g: GraphBuilder,
    x: Value,
    *,
    restores: bool,
    bit_length: int = 8,
    round_type: Rounding = _AWAY,
    quant_axis: int = _WHOLE_TENSOR,
) -> tuple[Value, Value]:
    scale = _largest(g, x, quant_axis)
    return _fake(g, x, scale, restores, bit_length, round_type, quant_axis), scale


@paddle_op("fake_channel_wise_quantize_abs_max", "-> Out OutScale")
def by_largest_of_channels(
    g: GraphBuilder,
    x: Value,
    *,
    last_scale: Value | None = None,
    bit_length: int = 8,
    round_type: Rounding = _AWAY,
    quant_axis: int = 0,
    is_test: bool = False,
) -> tuple[Value, Value]:
    """Outside training, it uses the scale that its result already holds."""
    scale = last_scale if is_test else _largest(g, x, quant_axis)
    if scale is None:
        raise UnsupportedError("with is_test it uses the scales of an earlier run, which the file does not hold")
    return _fake(g, x, scale, False, bit_length, round_type, quant_axis), scale


# Quantisers that learn their scale in training


@legacy("fake_quantize_moving_average_abs_max", _AVERAGE, restores=False)
@legacy("fake_quantize_dequantize_moving_average_abs_max", _AVERAGE, restores=True)
@pir("fake_quantize_moving_average_abs_max", "-> _ in_scale", inert=_is_test, restores=False)
@pir("fake_quantize_dequantize_moving_average_abs_max", "-> _ in_scale", inert=_is_test, restores=True)
def by_moving_average(
    g: GraphBuilder,
    x: Value,
    in_scale: Value,
    in_accum: Value | None,
    in_state: Value | None,
    *,
    restores: bool,
    moving_rate: float = _MOVING_RATE,
    bit_length: int = 8,
    round_type: Rounding = _AWAY,
    is_test: bool = False,
) -> tuple[Value, ...]:
    learnt = (in_scale,) if is_test else _averaged(g, x, in_accum, in_state, moving_rate)
    return _fake(g, x, learnt[0], restores, bit_length, round_type), *learnt


@legacy("moving_average_abs_max_scale", _AVERAGE)
@pir("moving_average_abs_max_scale", "-> _ _ in_state in_accum", inert=_is_test)
def observe_moving_average(
    g: GraphBuilder,
    x: Value,
    in_accum: Value | None,
    in_state: Value | None,
    *,
    moving_rate: float = _MOVING_RATE,
    is_test: bool = False,
) -> tuple[Value, ...]:
    return (x,) if is_test else (x, *_averaged(g, x, in_accum, in_state, moving_rate))


@legacy("fake_quantize_range_abs_max", "-> Out OutScale OutScales")
@pir("fake_quantize_range_abs_max", "-> _ in_scale", inert=_is_test)
def by_largest_in_window(
    g: GraphBuilder,
    x: Value,
    in_scale: Value,
    iter: Value | None,
    *,
    last_scales: Value | None = None,
    window_size: int = 10000,
    bit_length: int = 8,
    round_type: Rounding = _AWAY,
    is_test: bool = False,
) -> tuple[Value, ...]:
    """`last_scales` is a ring of the last steps' largest magnitudes."""
    if is_test:
        return _fake(g, x, in_scale, False, bit_length, round_type), in_scale
    if iter is None or last_scales is None:
        raise UnsupportedError(
            "in training it needs a count of steps and the last steps' scales, which it is not given"
        )
    step, places = scalar(g, iter, INT64), g.iota(last_scales.size)
    is_replaced = g.elementwise("eq", places, g.elementwise("mod", step, window_size))
    largest, last = _largest(g, x), g.reshape(in_scale, [1])
    leaving = g.reduce("sum", g.where(is_replaced, last_scales, 0), [0], keep=True)
    scales = g.where(is_replaced, largest, last_scales)
    is_filled = g.elementwise("lt", places, g.clip(step, 1, window_size))
    was_largest = g.elementwise("lt", g.elementwise("abs", g.sub(leaving, last)), 1e-6)
    otherwise = g.where(was_largest, _largest(g, g.where(is_filled, scales, 0)), last)
    scale = g.where(g.elementwise("lt", last, largest), largest, otherwise)
    return _fake(g, x, scale, False, bit_length, round_type), scale, scales


@legacy("fake_quantize_dequantize_grad stright_throuth_estimator_grad", f"{_FORWARD_ATTRIBUTES} -> X@GRAD")
@paddle_op(
    "straight_through_estimator_grad fake_quantize_dequantize_abs_max_grad"
    " fake_channel_wise_quantize_dequantize_abs_max_grad fake_quantize_dequantize_moving_average_abs_max_grad",
    f"{_FORWARD_ATTRIBUTES} -> X@GRAD",
)
def straight_through(g: GraphBuilder, out_grad: Value) -> Value:
    return out_grad


# Dequantisers


@paddle_op("fake_dequantize_max_abs dequantize_abs_max")
def dequantize_tensor(g: GraphBuilder, x: Value, scale: Value, *, max_range: float) -> Value:
    return _dequantize(g, x, scale, max_range)


@paddle_op("fake_channel_wise_dequantize_max_abs")
def dequantize_channels(
    g: GraphBuilder,
    x: Value,
    scales: list[Value],
    *,
    quant_bits: Sequence[int] = (8,),
    quant_axis: int = 0,
    x_num_col_dims: int = 1,
) -> Value:
    """With one scale, `x` is a weight. With two it is a product, and they are its weights' and its input's."""
    if len(scales) == 1:
        return _dequantize(g, x, scales[0], _top(quant_bits[0]), quant_axis)
    of_weights, of_input = scales
    scaled = g.mul(g.mul(x, _spread(g, of_weights, x, x_num_col_dims)), _spread(g, of_input, x))
    return g.div(scaled, _top(quant_bits[0]) * _top(quant_bits[1]))


@paddle_op("dequantize_log", "x table table=Dict")
def dequantize_log(g: GraphBuilder, x: Value, table: Value) -> Value:
    """A byte's low seven bits choose a magnitude, and its high bit is the sign."""
    if x.dtype != INT8:
        raise ShapeError(f"expected int8, but got {x.type}")
    codes = g.cast(x, INT32)
    magnitudes = g.gather(g.reshape(table, [-1]), g.elementwise("and", codes, 127), 0, wraps=False)
    return g.where(g.elementwise("lt", codes, 0), g.elementwise("neg", magnitudes), magnitudes)


# The arithmetic


def _top(bits: int, qmax: int | None = None) -> int:
    if qmax is not None:
        return qmax
    if not 1 <= bits <= _MOST_BITS:
        raise UnsupportedError(f"it quantises to {bits} bits, and Paddle allows 1 to {_MOST_BITS}")
    return 2 ** (bits - 1) - 1


def _spread(g: GraphBuilder, scale: Value, x: Value, axis: int = _WHOLE_TENSOR) -> Value:
    """`scale` shaped to broadcast against `x`. For a whole tensor, only its first element counts."""
    if axis < 0:
        return g.reshape(g.narrow(g.reshape(scale, [-1]), 0, 0, 1), ())
    if dims.differ(scale.size, x.shape[normal_axis(axis, x.rank)]):
        raise ShapeError(f"it has {scale.size} scales for axis {axis} of {x.type}")
    return along(g, scale, axis, x.rank)


def _largest(g: GraphBuilder, x: Value, axis: int = _WHOLE_TENSOR) -> Value:
    """The largest magnitude of the tensor, or of each channel, as a vector."""
    return g.reshape(g.reduce("max", g.elementwise("abs", x), [n for n in range(x.rank) if n != axis]), [-1])


def _averaged(g: GraphBuilder, x: Value, accum: Value | None, state: Value | None, rate: float) -> Averaged:
    if accum is None or state is None:
        raise UnsupportedError("in training it needs InAccum and InState; export the model in evaluation mode")
    state = g.add(g.mul(state, rate), 1)
    accum = g.add(g.mul(accum, rate), scalar(g, _largest(g, x), accum.dtype))
    return g.div(accum, state), state, accum


def _fake(
    g: GraphBuilder, x: Value, scale: Value, restores: bool, bits: int, rounding: Rounding, axis: int = _WHOLE_TENSOR
) -> Value:
    steps = _quantize(g, x, scale, _top(bits), rounding, axis)
    return _dequantize(g, steps, g.cast(scale, x.dtype), _top(bits), axis) if restores else steps


def _quantize(g: GraphBuilder, x: Value, scale: Value, top: int, rounding: Rounding, axis: int) -> Value:
    """x * (top * (1 / scale)), rounded, as floats."""
    if not 0 <= top < 2 ** (_MOST_BITS - 1):
        raise UnsupportedError(f"its largest integer is {top}, which does not fit {_MOST_BITS} bits")
    scale = _spread(g, g.cast(scale, FLOAT32), x, axis)
    is_zero = g.elementwise("le", scale, 1e-30)
    factor = g.mul(g.div(1, g.where(is_zero, g.add(scale, 1e-6), scale)), top)
    dtype = INT8 if top <= np.iinfo(INT8).max else INT32
    if rounding == _TO_EVEN:
        op = Quantize(dtype, -top - 1, top)
    else:  # Paddle clips to the scale first, so a scale of 0 leaves nothing.
        op, factor = Quantize(dtype, -top, top, "away"), g.where(is_zero, 0, factor)
    return g.cast(dequantized(g, g.apply(op, g.cast(x, FLOAT32), factor, g.constant(0, FLOAT32))), x.dtype)


def _dequantize(g: GraphBuilder, x: Value, scale: Value, top: float, axis: int = _WHOLE_TENSOR) -> Value:
    """x * scale / top, in the scale's dtype."""
    scale = _spread(g, scale, x, axis)
    if scale.dtype == FLOAT32 and (integers := _integers_in(g, x)):
        return dequantized(g, integers, g.div(scale, top))
    return g.div(g.mul(g.cast(x, scale.dtype), scale), top)


def _integers_in(g: GraphBuilder, x: Value) -> Value | None:
    """`x` as a tensor of integers, if it is known to hold only whole numbers."""
    if x.dtype.kind in "iu":
        return x
    if x.produced_by(Dequantize):
        integers, scale, zero_point = x.operands
        return integers if _is_all(scale, 1) and _is_all(zero_point, 0) else None
    if x.produced_by(Cast) and x.operands[0].dtype == INT8:
        return x.operands[0]
    if x.is_constant:
        floats = x.array
        with np.errstate(invalid="ignore"):
            return g.cast(x, INT8) if np.array_equal(floats.astype(INT8), floats) else None
    return None


def _is_all(x: Value, number: float) -> bool:
    return x.is_constant and bool((x.array == number).all())
