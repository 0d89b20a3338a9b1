"""Gradients of the layers: biases, normalisation, convolution, pooling, resizing and recurrence."""

from typing import Any

from oarlock.autodiff import pull_back
from oarlock.autodiff.normalization import batch_norm_gradients
from oarlock.autodiff.tape import unbroadcast
from oarlock.importers.formulas import inverse_deviation, moments, vector_norm
from oarlock.importers.mindir.arguments import Dims, Ints, Option, as_tensor, is_channels_last
from oarlock.importers.mindir.registry import RULES, mindir_op
from oarlock.importers.mindir.rules.detection import affine_grid
from oarlock.importers.mindir.rules.linear import lstm
from oarlock.importers.mindir.rules.normalization import channel_axis, layer_norm, per_channel
from oarlock.importers.mindir.rules.training.deriving import derive, transposed
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Value


@mindir_op("BiasAddGrad")
def bias_grad(g: GraphBuilder, dy: Value, format: Option = "NCHW") -> Value:
    return g.reduce("sum", dy, [axis for axis in range(dy.rank) if axis != channel_axis(dy, format)])


@mindir_op("BatchNormGrad")
def batch_norm_grad(
    g: GraphBuilder,
    dy: Value,
    x: Value,
    gamma: Value,
    mean: Any,
    variance: Any,
    reserve: Any,
    is_training: bool = False,
    epsilon: float = 1e-5,
    format: Option = "NCHW",
) -> tuple[Value, ...]:
    """Each device keeps a batch's statistics in its own form, so they are made again. The forward pass shares them."""
    axis = channel_axis(x, format)
    if is_training:
        mean, variance = moments(g, g.cast(x, gamma.dtype), (other for other in range(x.rank) if other != axis))
    inverse = g.reshape(inverse_deviation(g, as_tensor(g, variance), epsilon), gamma.shape)
    return batch_norm_gradients(g, x, dy, axis, gamma, as_tensor(g, mean), inverse, is_fixed=not is_training)


@mindir_op("BatchNormGradExt")
def batch_norm_grad_ext(
    g: GraphBuilder,
    dy: Value,
    x: Value,
    gamma: Value | None,
    mean: Any,
    variance: Any,
    saved_mean: Any,
    saved_inverse: Any,
    training: bool = False,
    eps: float = 1e-5,
    output_mask: Any = (),
) -> tuple[Value, ...]:
    return batch_norm_grad(g, dy, x, gamma or g.full(x.shape[1:2], 1, x.dtype), mean, variance, None, training, eps)


@mindir_op("LayerNormGrad LayerNormGradV3")
def layer_norm_grad(
    g: GraphBuilder,
    x: Value,
    dy: Value,
    variance: Any,
    mean: Any,
    gamma: Value,
    begin_norm_axis: int = 1,
    begin_params_axis: int = 1,
    epsilon: float = 1e-12,
) -> tuple[Value, ...]:
    def forward(tape: GraphBuilder, x: Value, gamma: Value, beta: Value) -> tuple[Value]:
        return layer_norm(tape, x, gamma, beta, begin_norm_axis, epsilon=epsilon)

    return tuple(pull_back(g, forward, [x, gamma, gamma], [dy]))


def _by_rows(g: GraphBuilder, x: Value, dy: Value, mean: Value, inverse: Value) -> tuple[Value, Value]:
    """`x` normalised, and its gradient, given each row's statistics. A row here is like a batch norm's channel."""
    rows, inverse = g.reshape(x, (1, mean.size, x.size // mean.size)), g.reshape(inverse, [mean.size])
    normal = g.mul(g.sub(rows, per_channel(g, mean, rows)), per_channel(g, inverse, rows))
    dx, *_ = batch_norm_gradients(g, rows, dy, 1, None, mean, inverse, is_fixed=False)
    return g.reshape(normal, x.shape), g.reshape(dx, x.shape)


@mindir_op("GroupNormGrad")
def group_norm_grad(
    g: GraphBuilder, dy: Value, x: Value, mean: Value, inverse: Value, gamma: Value, groups: int, *wanted: Any
) -> tuple[Value, ...]:
    normal, dx = _by_rows(g, x, g.mul(dy, per_channel(g, gamma, x)), mean, inverse)
    return dx, bias_grad(g, g.mul(dy, normal)), bias_grad(g, dy)


@mindir_op("LayerNormGradExt")
def layer_norm_grad_ext(
    g: GraphBuilder, dy: Value, x: Value, shape: Dims, mean: Value, inverse: Value, gamma: Value | None, *others: Any
) -> tuple[Value, ...]:
    normal, dx = _by_rows(g, x, g.mul(dy, g.cast(gamma, dy.dtype)) if gamma else dy, mean, inverse)
    return dx, unbroadcast(g, g.mul(dy, normal), shape), unbroadcast(g, dy, shape)


@mindir_op("RmsNormGrad")
def rms_norm_grad(g: GraphBuilder, dy: Value, x: Value, inverse: Value, gamma: Value) -> tuple[Value, Value]:
    """`inverse` is of the root mean square."""
    dy, wide, scale = (g.cast(z, inverse.dtype) for z in (dy, x, gamma))
    normal, scaled = g.mul(wide, inverse), g.mul(dy, scale)
    along = g.reduce("mean", g.mul(scaled, normal), range(-gamma.rank, 0), keep=True)
    dx = g.mul(g.sub(scaled, g.mul(normal, along)), inverse)
    return g.cast(dx, x.dtype), unbroadcast(g, g.mul(dy, normal), gamma.shape)


@mindir_op("L2NormalizeGrad")
def l2_normalize_grad(
    g: GraphBuilder, x: Value, y: Value, dy: Value, axis: Ints = (0,), epsilon: float = 1e-4
) -> Value:
    """Here epsilon bounds the norm, where the forward operator bounds its square."""
    along = g.reduce("sum", g.mul(y, dy), axis, keep=True)
    return g.div(g.sub(dy, g.mul(y, along)), g.maximum(vector_norm(g, x, 2, axis, keep=True), epsilon))


derive("LRNGrad", "LRN", "dy x _ -> x")

derive("Conv2DBackpropFilter", "Conv2D", "dy x w.shape -> w")
derive("ConvolutionGrad", "Convolution", "dy x w bias -> x w bias")
derive("Conv3DBackpropFilter", "Conv3D", "x dy w.shape -> w", ignores="filter_size")
derive("Conv3DBackpropInput", "Conv3D", "w dy x.shape -> x", ignores="input_size")

derive("MaxPoolGrad", "MaxPool", "x _ dy -> x")
derive("MaxPool3DGrad", "MaxPool3D", "x _ dy -> x")
derive("MaxPoolGradWithArgmaxV2 MaxPoolGradWithIndices", "MaxPoolWithArgmaxV2", "x dy _ -> x")
derive("MaxPool3DGradWithArgmax", "MaxPool3DWithArgmax", "x dy _ -> x")
derive("MaxPoolGradWithMask", "MaxPoolWithMask", "x dy _ -> x")
derive("AvgPool2DGrad", "AvgPool2D", "dy x -> x")
derive("AvgPoolGrad", "AvgPool", "x _ dy -> x")
derive("AvgPool3DGrad", "AvgPool3D", "x.shape dy -> x", ignores="origin_input_shape")
derive("AdaptiveAvgPool2DGrad", "AdaptiveAvgPool2D", "dy x.shape -> x", sized="output_size")
derive("AdaptiveAvgPool2DGradExt", "AdaptiveAvgPool2D", "dy x -> x", sized="output_size")
derive("AdaptiveAvgPool3DGrad", "AdaptiveAvgPool3D", "dy x.shape -> x", sized="output_size")
derive("AdaptiveMaxPool2DGrad", "AdaptiveMaxPool2D", "dy x _ -> x", sized="output_size")

derive("ResizeBilinearGrad", "ResizeBilinear", "dy x -> x", sized="size")
derive("ResizeBicubicGrad", "ResizeBicubic", "dy x -> x", sized="size")
derive("ResizeLinear1DGrad", "ResizeLinear1D", "dy x -> x", sized="size")
derive("UpsampleNearest1DGrad UpsampleNearest2DGrad UpsampleNearest3DGrad", "UpsampleNearest2D", "dy x.shape -> x")
derive("UpsampleLinear1DGrad UpsampleBilinear2DGrad UpsampleTrilinear3DGrad", "UpsampleBilinear2D", "dy x.shape -> x")
derive("UpsampleBicubic2DGrad", "UpsampleBicubic2D", "dy x.shape -> x")
derive("ROIAlignGrad", "ROIAlign", "dy rois x.shape -> x", ignores="xdiff_shape")
derive("GridSampler2DGrad GridSampler3DGrad", "GridSampler2D", "dy x grid -> x grid")


@mindir_op("AffineGridGrad")
def affine_grid_grad(g: GraphBuilder, dy: Value, size: Dims, align_corners: bool = False) -> Value:
    shape = dy.shape[0], dy.rank - 2, dy.rank - 1
    return transposed(g, lambda tape, theta: affine_grid(tape, theta, size, align_corners), shape, dy)


@mindir_op("ResizeNearestNeighborGrad ResizeNearestNeighborV2Grad")
def nearest_grad(
    g: GraphBuilder,
    dy: Value,
    size: Dims,
    align_corners: bool = False,
    half_pixel_centers: bool = False,
    format: Option = "NCHW",
) -> Value:
    """`size` is that of the image before it was resized."""
    last = is_channels_last(format)
    shape, new = ((dy.shape[0], *size, dy.shape[3]), dy.shape[1:3]) if last else ((*dy.shape[:2], *size), dy.shape[2:])
    resize = RULES["ResizeNearestNeighbor"].function
    return transposed(g, lambda tape, x: resize(tape, x, new, align_corners, half_pixel_centers, format), shape, dy)


@mindir_op("LSTMGrad", ignores="dropout")
def lstm_grad(
    g: GraphBuilder,
    x: Value,
    h: Value,
    c: Value,
    w: Value,
    y: Any,
    last_h: Any,
    last_c: Any,
    dy: Value,
    dh: Value,
    dc: Value,
    reserve: Any,
    input_size: int,
    hidden_size: int,
    num_layers: int = 1,
    has_bias: bool = True,
    bidirectional: bool = False,
    proj_size: int = 0,
) -> tuple[Value, ...]:
    def forward(tape: GraphBuilder, x: Value, h: Value, c: Value, w: Value) -> tuple[Value, ...]:
        return lstm(tape, x, h, c, w, input_size, hidden_size, num_layers, has_bias, bidirectional, proj_size)

    return tuple(pull_back(g, forward, [x, h, c, w], [dy, dh, dc]))
