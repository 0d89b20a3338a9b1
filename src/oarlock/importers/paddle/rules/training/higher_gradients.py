"""Gradients of gradient ops, as a gradient penalty or a differential equation in the loss needs them."""

import functools
import re
from collections.abc import Sequence
from typing import Any

from oarlock.autodiff.arithmetic import gradient_from_result
from oarlock.autodiff.tape import pull_back, unbroadcast
from oarlock.errors import UnsupportedError
from oarlock.formats.paddle.program import Format
from oarlock.importers.paddle.registry import SIGNATURES, Signature, legacy, paddle_op, pir
from oarlock.importers.paddle.rules import (  # noqa: F401  (their rules must be registered first)
    convolution,
    elementwise,
    pooling,
    products,
    unary,
)
from oarlock.importers.paddle.rules.common import Layout, channel_axis
from oarlock.importers.paddle.rules.training import (  # noqa: F401
    activation_gradients,
    derived_gradients,
    layer_gradients,
    tensor_gradients,
)
from oarlock.importers.paddle.rules.training.deriving import (
    Derived,
    differentiated,
    fallback,
    in_each_format,
    register,
)
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.dims import Dim
from oarlock.ir.graph import Value
from oarlock.ir.types import shapes_differ

# ProgramDesc's slots, as releases before and after 2.4 name them.
_DDX = "DDX|DDInput|grad_x@GRAD|grad_input@GRAD"
_SECOND = (
    f"out_grad=DOut|DOutput|DY|grad_out|fwd_grad_out|grad_y scale=fwd_scale ddx={_DDX} "
    "ddy=DDY|DDFilter|DDScale|grad_y@GRAD|grad_filter@GRAD|grad_scale@GRAD ddz=DDBias|grad_bias@GRAD"
)
_THIRD = (
    "out_grad=grad_out_forward ddx=DDX|grad_x_grad_forward|grad_grad_x ddy=DDY|grad_grad_y "
    "by_x=D_DX|grad_x@GRAD by_y=D_DY|grad_y@GRAD by_out=D_DOut_New|grad_out_new@GRAD|grad_out@GRAD "
    "by_out_grad=D_DDOut|grad_out_grad@GRAD|grad_grad_out@GRAD"
)


def second(names: str, text: str) -> None:
    """Like `derive`, with the ops' own names. `ddx`, `ddy` and `ddz` are the gradients of the first gradients."""
    for format_, name in in_each_format(names):
        type_ = re.sub("_(double|grad)_grad$", "_grad", name)
        first = SIGNATURES[format_].get(type_) or fallback(format_, type_)
        assert first
        _add(format_, name, first, f"{_SECOND} {text}", ["ddx", "ddy", "ddz"], "D")


def third(names: str, text: str) -> None:
    """`by_x` is the gradient of the second gradient by `x`, and so on."""
    for format_, name in in_each_format(names):
        table = SIGNATURES[format_]
        before = table.get(name.replace("triple", "double")) or table[name.replace("triple", "grad")]
        assert isinstance(before.rule, Derived)
        seeds = [f"by_{parameter}" for parameter in dict.fromkeys(before.rule.varied)]
        _add(format_, name, before, f"{_THIRD} {text}", seeds, "D_")


def _add(format_: Format, name: str, before: Signature, text: str, seeds: Sequence[str], prefix: str) -> None:
    """In ProgramDesc, the gradient by the slot `S` goes to `S@GRAD`, or in older releases to `S` after a prefix."""
    words, varied = (part.strip() for part in text.split("->"))
    parameters = differentiated(before, words, seeds, ()).parameters
    patterns = ("{}@GRAD", prefix + "{}", prefix + "{}New") if format_ == "ProgramDesc" else ()
    slots = {p.name: [pattern.format(source) for source in p.sources for pattern in patterns] for p in parameters}
    register(format_, name, differentiated(before, words, seeds, varied.split(), slots if patterns else None))


def _each(stems: str, ending: str = "double_grad") -> str:
    return " ".join(f"{stem}_{ending}" for stem in stems.split())


def _both(old: str, new: str = "") -> str:
    return f"{_each(old, 'grad_grad')} / {_each(new or old)}"


second(_both("celu elu log square"), "x out_grad ddx -> x out_grad")
second(_each("cos sin pow softplus"), "x out_grad ddx -> x out_grad")
second(_both("tanh sigmoid"), "out out_grad ddx -> out out_grad")
second(_both("elementwise_mul matmul matmul_v2 mul", "multiply matmul"), "x y out_grad ddx ddy -> x y out_grad")
second(
    _both("conv2d depthwise_conv2d conv3d", "depthwise_conv2d conv3d"), "x filter out_grad ddx ddy -> x filter out_grad"
)
second("/ conv2d_grad_grad", "x filter out_grad ddx ddy -> x filter out_grad")
second(_both("conv2d_transpose"), "x filter out_grad ddx ddy output_size -> x filter out_grad")
second("instance_norm_double_grad", "x scale _ _ out_grad ddx ddy ddz _=saved_mean|saved_variance -> x scale out_grad")

# These are linear piece by piece, so they are not given what only lends its shape.
second(_both("relu"), f"out ddx out_grad=ddx|{_DDX} -> out_grad")
second(f"{_each('abs')} {_both('leaky_relu', 'abs leaky_relu')}", f"x ddx out_grad=ddx|{_DDX} -> out_grad")
second("clip_double_grad", f"x ddx min max out_grad=ddx|{_DDX} -> out_grad")
second(
    _both("elementwise_add elementwise_sub", "add subtract"), "y out_grad ddx ddy x=DDX|ddx|DOut|out_grad -> out_grad"
)
second(_both("reshape2", "reshape"), f"out_grad ddx x=ddx|{_DDX} -> out_grad")
second("pad3d_double_grad", f"ddx paddings x=ddx|{_DDX} -> out_grad")
second("/ pool2d_double_grad", "x ddx kernel_size -> out_grad")

third(_each("cos sin pow", "triple_grad"), "x out_grad ddx by_x by_out_grad -> x out_grad ddx")
third(_each("tanh sigmoid", "triple_grad"), "out out_grad ddx by_out by_out_grad -> out out_grad ddx")
third(
    "elementwise_mul_triple_grad matmul_v2_triple_grad / multiply_triple_grad matmul_triple_grad",
    "x y out_grad ddx ddy by_x by_y by_out_grad -> x y out_grad ddx ddy",
)


@legacy("pool2d_double_grad", f"x={_DDX} kernel_size=ksize -> grad_out@GRAD")
@functools.wraps(pooling.pool)
def pool_double_grad(g: GraphBuilder, **arguments: Any) -> Value:
    if arguments["pooling_type"] != "avg":
        raise UnsupportedError("it is not told where the largest pixels were, and Paddle cannot run it either")
    return pooling.pool(g, **arguments)


@pir("pad_double_grad", "ddx _")
def pad_double_grad(g: GraphBuilder, ddx: Value, *, paddings: list[Dim]) -> Value:
    return g.pad(ddx, zip(paddings[::2], paddings[1::2], strict=True))


@paddle_op("elementwise_add_triple_grad / add_triple_grad", "ddx=DDX ddy=DDY seed=D_DDOut -> D_DDX D_DDY")
def add_triple_grad(
    g: GraphBuilder, ddx: Value | None, ddy: Value | None, seed: Value, *, axis: int = -1
) -> tuple[Value, ...]:
    def added(tape: GraphBuilder, x: Value, y: Value) -> list[Value]:
        return [tape.add(*elementwise.aligned(tape, x, y, axis))]

    return tuple(pull_back(g, added, [ddx or seed, ddy or seed], [seed]))


@paddle_op(_both("sqrt"), f"dx=DX|grad_x ddx={_DDX} -> Out@GRAD grad_out@GRAD DOut DDOut", power=-1)
@paddle_op(_both("rsqrt"), f"dx=DX|grad_x ddx={_DDX} -> Out@GRAD grad_out@GRAD DOut DDOut", power=3)
def root_double_grad(g: GraphBuilder, out: Value, dx: Value, ddx: Value, *, power: int) -> tuple[Value, ...]:
    """They are given the first gradient, which is proportional to this power of `out`."""
    first = gradient_from_result(g, "rsqrt" if power > 0 else "sqrt", out, ddx)
    assert first
    return (g.div(g.mul(g.mul(dx, ddx), power), out), first) * 2


@legacy("elementwise_div_grad_grad", "dx=DX ddx=DDX ddy=DDY -> Y@GRAD DOut DDOut")
@pir("divide_double_grad")
def divide_double_grad(
    g: GraphBuilder,
    y: Value,
    out: Value,
    out_grad: Value | None,
    dx: Value | None,
    ddx: Value | None,
    ddy: Value | None,
    *,
    axis: int = -1,
) -> tuple[Value, ...]:
    """The first gradients count as functions of `y` and the quotient."""
    _, divisor = elementwise.aligned(g, out, y, axis)
    if out_grad is None:
        if dx is None or shapes_differ(dx.shape, out.shape):
            raise UnsupportedError("it needs the gradient of a dividend that is not broadcast")
        out_grad = g.mul(dx, divisor)
    by_x = g.div(out_grad, divisor)
    by_y = g.reshape(ddy, divisor.shape) if ddy else g.constant(0, y.dtype)
    change = g.div(g.sub(ddx or 0, g.mul(out, by_y)), divisor)
    dy = unbroadcast(g, g.elementwise("neg", g.mul(change, by_x)), divisor.shape)
    return g.reshape(dy, y.shape), g.elementwise("neg", g.mul(by_x, by_y)), change


@paddle_op(
    _both("batch_norm"),
    f"x scale _ _ saved_mean saved_variance out_grad ddx ddy ddz {_SECOND} data_format=data_layout "
    "_=Mean|Variance|momentum -> DX DScale DDY",
)
def batch_norm_double_grad(
    g: GraphBuilder,
    x: Value,
    scale: Value | None,
    saved_mean: Value,
    saved_variance: Value,
    out_grad: Value,
    ddx: Value | None,
    ddy: Value | None,
    ddz: Value | None,
    *,
    epsilon: float = 1e-5,
    data_format: Layout = "NCHW",
    is_test: bool = False,
    use_global_stats: bool = False,
    trainable_statistics: bool = False,
) -> tuple[Value, ...]:
    """The batch's own statistics are worked out again, since they depend on `x`."""
    is_frozen = use_global_stats or (is_test and not trainable_statistics)
    others = [axis for axis in range(x.rank) if axis != channel_axis(x, data_format)]

    def first(tape: GraphBuilder, x: Value, scale: Value, out_grad: Value) -> Sequence[Value]:
        mean, inverse = saved_mean, saved_variance
        if not is_frozen:
            wide = tape.cast(x, mean.dtype)
            centre = tape.reduce("mean", wide, others, keep=True)
            variance = tape.reduce("mean", tape.mul(tape.sub(wide, centre), tape.sub(wide, centre)), others)
            mean, inverse = tape.squeeze(centre, others), tape.elementwise("pow", tape.add(variance, epsilon), -0.5)
        options: dict[str, Any] = {"data_format": data_format, "use_global_stats": is_frozen}
        return layer_gradients.batch_norm_grad(tape, x, scale, mean, inverse, out_grad, **options)

    scale = scale or g.full(saved_mean.shape, 1, saved_mean.dtype)
    return tuple(pull_back(g, first, [x, scale, out_grad], [ddx, ddy, ddz]))
