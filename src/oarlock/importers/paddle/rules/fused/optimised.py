"""Fused ops, as Paddle's own optimiser saves them. Each is taken apart again, for the passes to fuse in their way."""

from collections.abc import Sequence
from typing import Literal

from oarlock.importers.paddle.lod import LodTensor
from oarlock.importers.paddle.registry import paddle_op
from oarlock.importers.paddle.rules.common import Layout
from oarlock.importers.paddle.rules.convolution import Padding, conv, conv_transpose
from oarlock.importers.paddle.rules.elementwise import aligned
from oarlock.importers.paddle.rules.products import flattening_matmul
from oarlock.importers.paddle.rules.shaping import flatten_to_matrix, reshape, squeeze, unsqueeze
from oarlock.ir import activations
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.dims import Dim
from oarlock.ir.graph import Value

Activation = Literal[
    "", "identity", "none", "abs", "sqrt", "tanh", "sigmoid", "relu", "leaky_relu", "relu6", "clip", "gelu", "gelu_erf",
    "gelu_tanh", "hard_sigmoid", "hard_swish", "swish", "mish",
]  # fmt: skip

_INT8_SCALES = "_=scale_x|scale_y|scale_in|scale_in_eltwise|scale_weights|scale_out"  # Idle without `quantize` ops.
_PADDING = 4  # The rows and columns that the optimiser adds to a dense layer's weights, to spread them over a cache.


def activated(g: GraphBuilder, x: Value, name: Activation, alpha: float = 0, beta: float = 0) -> Value:
    """`alpha` and `beta` are as oneDNN has them."""
    match name:
        case "abs" | "sqrt" | "tanh" | "sigmoid":
            return g.elementwise(name, x)
        case "relu":
            return activations.relu(g, x)
        case "leaky_relu":
            return activations.leaky_relu(g, x, alpha)
        case "relu6":  # Before oneDNN 3, `alpha` is the upper bound.
            return g.clip(x, 0, beta or alpha)
        case "clip":
            return g.clip(x, alpha, beta)
        case "gelu" | "gelu_erf" | "gelu_tanh":
            return activations.gelu(g, x, approximate=name == "gelu_tanh")
        case "hard_sigmoid":
            return activations.hard_sigmoid(g, x, alpha, beta)
        case "hard_swish":  # Before oneDNN 3, it has no parameters.
            return g.mul(x, activations.hard_sigmoid(g, x, alpha, beta)) if beta else activations.hard_swish(g, x)
        case "swish":
            return g.mul(x, g.elementwise("sigmoid", _scaled(g, x, alpha)))
        case "mish":
            return activations.mish(g, x)
    return x


def _plus(g: GraphBuilder, x: Value, term: Value | None) -> Value:
    return g.add(x, term) if term else x


def _scaled(g: GraphBuilder, x: Value, factor: float) -> Value:
    return x if factor == 1 else g.mul(x, factor)


def _reshaped(g: GraphBuilder, x: Value, shape: Sequence[Dim]) -> Value:
    return reshape(g, x, list(shape)) if shape else x


@paddle_op(
    "fused_conv2d fused_conv3d",
    f"x=Input residual=ResidualData {_INT8_SCALES} _=fuse_residual_connection -> Output",
)
@paddle_op(
    "conv2d_fusion fused_conv2d_add_act / fused_conv2d_add_act",
    "x=Input residual=ResidualData fuse_activation=activation -> Output",
    fuse_activation="relu",
)
def fused_conv(
    g: GraphBuilder,
    x: Value,
    filter: Value,
    bias: Value | None,
    residual: Value | None,
    *,
    strides: Sequence[int] = (),
    paddings: Sequence[int] = (),
    padding_algorithm: Padding = "EXPLICIT",
    dilations: Sequence[int] = (),
    groups: int = 1,
    data_format: Layout = "NCHW",
    fuse_activation: Activation = "",
    fuse_alpha: float = 0,
    fuse_beta: float = 0,
    fuse_relu: bool = False,
    split_channels: Sequence[Literal[0]] = (),
) -> Value:
    y = conv(
        g, x, filter, bias=bias, strides=strides, paddings=paddings, padding_algorithm=padding_algorithm,
        dilations=dilations, groups=groups, data_format=data_format,
    )  # fmt: skip
    return activated(g, _plus(g, y, residual), fuse_activation or ("relu" if fuse_relu else ""), fuse_alpha, fuse_beta)


@paddle_op("conv2d_transpose_bias", "x filter bias output_size x=Input -> Output")
def fused_conv_transpose(
    g: GraphBuilder,
    x: Value,
    filter: Value,
    bias: Value | None,
    *,
    output_size: Sequence[Dim] = (),
    output_padding: Sequence[int] = (),
    strides: Sequence[int] = (),
    paddings: Sequence[int] = (),
    padding_algorithm: Padding = "EXPLICIT",
    dilations: Sequence[int] = (),
    groups: int = 1,
    data_format: Layout = "NCHW",
    fuse_activation: Activation = "",
    fuse_alpha: float = 0,
    fuse_beta: float = 0,
    fuse_relu: bool = False,
) -> Value:
    y = conv_transpose(
        g, x, filter, bias=bias, output_size=output_size, output_padding=output_padding, strides=strides,
        paddings=paddings, padding_algorithm=padding_algorithm, dilations=dilations, groups=groups,
        data_format=data_format,
    )  # fmt: skip
    return activated(g, y, fuse_activation or ("relu" if fuse_relu else ""), fuse_alpha, fuse_beta)


@paddle_op("fused_fc / fused_fc gemm_epilogue", "input w bias _=fuse_residual_connection")
def fused_dense(
    g: GraphBuilder,
    input: Value,
    w: Value,
    bias: Value | None,
    residual_data: Value | None = None,
    *,
    in_num_col_dims: int = 1,
    activation_type: Activation = "",
    padding_weights: bool = False,
    fuse_activation: Activation = "",
    fuse_alpha: float = 0,
    fuse_beta: float = 0,
    fused_output_scale: float = 1,
    fused_reshape2_shape: Sequence[Dim] = (),
) -> Value:
    if padding_weights:
        w = g.slice(w, {axis: (0, size - _PADDING, 1) for axis, size in enumerate(w.shape)})
    y = _plus(g, flattening_matmul(g, input, w, x_num_col_dims=in_num_col_dims), bias and g.reshape(bias, [-1]))
    y = activated(g, activated(g, _plus(g, y, residual_data), activation_type), fuse_activation, fuse_alpha, fuse_beta)
    return _reshaped(g, _scaled(g, y, fused_output_scale), fused_reshape2_shape)


@paddle_op("fusion_repeated_fc_relu", "-> ReluOut Out")
def dense_layers(g: GraphBuilder, x: LodTensor, w: list[Value], bias: list[Value]) -> tuple[list[Value], LodTensor]:
    layers = [x.values]
    for weights, offsets in zip(w, bias, strict=True):
        layers.append(fused_dense(g, layers[-1], weights, offsets, activation_type="relu"))
    return layers[1:-1], LodTensor(layers[-1], x.lod)


@paddle_op("fused_gemm_epilogue")
def fused_linear(
    g: GraphBuilder,
    x: Value,
    y: Value,
    bias: Value,
    *,
    trans_x: bool = False,
    trans_y: bool = False,
    activation: Literal["none", "relu", "gelu"] = "none",
) -> Value:
    """The GPU's library has only the approximate GELU."""
    product = g.add(g.matmul(x, y, trans_x, trans_y), bias)
    return activated(g, product, "gelu_tanh" if activation == "gelu" else activation)


@paddle_op(
    "fused_matmul",
    f"trans_x=trans_x|transpose_X trans_y=trans_y|transpose_Y alpha=matmul_alpha {_INT8_SCALES} "
    "x_shape=fused_reshape_X|fused_reshape_x x_order=fused_transpose_X|fused_transpose_x "
    "y_shape=fused_reshape_Y|fused_reshape_y y_order=fused_transpose_Y|fused_transpose_y "
    "shape=fused_reshape_Out|fused_reshape_out order=fused_transpose_Out|fused_transpose_out",
)
def fused_matmul(
    g: GraphBuilder,
    x: Value,
    y: Value,
    residual_data: Value | None,
    *,
    trans_x: bool = False,
    trans_y: bool = False,
    alpha: float = 1,
    x_shape: Sequence[Dim] = (),
    x_order: Sequence[int] = (),
    y_shape: Sequence[Dim] = (),
    y_order: Sequence[int] = (),
    shape: Sequence[Dim] = (),
    order: Sequence[int] = (),
    fuse_activation: Activation = "",
    fuse_alpha: float = 0,
    fuse_beta: float = 0,
    fused_output_scale: float = 1,
    head_number: Literal[1] = 1,
) -> Value:
    """Each operand may be reshaped and then transposed, and the result transposed and then reshaped."""
    x = g.transpose(_reshaped(g, x, x_shape), x_order) if x_order else x
    y = g.transpose(_reshaped(g, y, y_shape), y_order) if y_order else y
    z = _plus(g, _scaled(g, g.matmul(x, y, trans_x, trans_y), alpha), residual_data)
    z = _scaled(g, activated(g, z, fuse_activation, fuse_alpha, fuse_beta), fused_output_scale)
    return _reshaped(g, g.transpose(z, order), shape) if order else z


@paddle_op("fusion_squared_mat_sub", "-> SquaredX SquaredY SquaredXY Out")
def pairwise_products(g: GraphBuilder, x: Value, y: Value, *, scalar: float = 1) -> tuple[Value, ...]:
    """A factorisation machine's second-order term."""
    squared_x, squared_y, squared_product = (g.mul(z, z) for z in (x, y, g.matmul(x, y)))
    return squared_x, squared_y, squared_product, g.mul(g.sub(squared_product, g.matmul(squared_x, squared_y)), scalar)


@paddle_op("fused_elementwise_add", _INT8_SCALES, function="add")
@paddle_op("fused_elementwise_sub", _INT8_SCALES, function="sub")
@paddle_op("fused_elementwise_mul", _INT8_SCALES, function="mul")
@paddle_op("fused_elementwise_div", _INT8_SCALES, function="div")
def fused_binary(
    g: GraphBuilder,
    x: Value,
    y: Value,
    *,
    function: str,
    axis: int = -1,
    fuse_activation: Activation = "",
    fuse_alpha: float = 0,
    fuse_beta: float = 0,
    fused_output_scale: float = 1,
    fused_unsqueeze2_axes: Sequence[int] = (),
) -> Value:
    z = activated(g, g.elementwise(function, *aligned(g, x, y, axis)), fuse_activation, fuse_alpha, fuse_beta)
    return unsqueeze(g, _scaled(g, z, fused_output_scale), list(fused_unsqueeze2_axes))


@paddle_op("fused_softplus", "_=threshold")
def fused_softplus(
    g: GraphBuilder,
    x: Value,
    *,
    beta: float = 1,
    fuse_activation: Activation = "",
    fuse_alpha: float = 0,
    fuse_beta: float = 0,
) -> Value:
    """oneDNN has no threshold."""
    y = _scaled(g, activations.softplus(g, _scaled(g, x, beta)), 1 / beta)
    return activated(g, y, fuse_activation, fuse_alpha, fuse_beta)


@paddle_op("fused_transpose", "_=data_format")
def fused_transpose(
    g: GraphBuilder,
    x: Value,
    *,
    axis: list[int],
    fused_squeeze2_axes: Sequence[int] = (),
    fused_unsqueeze2_axes: Sequence[int] = (),
    fused_reshape2_shape: Sequence[Dim] = (),
    scale: Literal[1] = 1,
    shift: Literal[0] = 0,
    output_data_type: Literal["", "fp32"] = "",
) -> Value:
    y = g.transpose(squeeze(g, x, list(fused_squeeze2_axes)) if fused_squeeze2_axes else x, axis)
    return _reshaped(g, unsqueeze(g, y, list(fused_unsqueeze2_axes)), fused_reshape2_shape)


@paddle_op("fusion_transpose_flatten_concat")
def joined_rows(
    g: GraphBuilder, x: list[Value], *, trans_axis: list[int], flatten_axis: int, concat_axis: int
) -> Value:
    return g.concat([flatten_to_matrix(g, g.transpose(part, trans_axis), axis=flatten_axis) for part in x], concat_axis)
