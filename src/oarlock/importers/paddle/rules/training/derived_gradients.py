"""The gradient ops that follow from their forward rules. `deriving` says how to read this table."""

from oarlock.importers.paddle.rules import (  # noqa: F401  (their rules must be registered first)
    activations,
    convolution,
    einsum,
    elementwise,
    images,
    indexing,
    matrices,
    normalization,
    pooling,
    products,
    reductions,
    resizing,
    sampling,
    shaping,
    slicing,
    triangles,
    unary,
)
from oarlock.importers.paddle.rules.training.deriving import derive

# Element by element
derive("abs log log1p log2 log10 erf logit pow square", "x out_grad -> x")
derive("sin cos tan asin acos atan sinh cosh asinh acosh atanh", "x out_grad -> x")
derive("thresholded_relu gelu softsign stanh tanh_shrink swish", "x out_grad -> x")
derive("hard_swish hard_shrink brelu / hardswish hardshrink hardtanh", "x out_grad -> x")
derive("silu", "x _ out_grad -> x")
derive("prelu", "x alpha out_grad -> x alpha")
derive("/ swiglu", "x y out_grad -> x y")
derive("elementwise_add elementwise_sub elementwise_mul / add subtract multiply", "x y out_grad -> x y")
derive("elementwise_pow elementwise_mod / elementwise_pow remainder", "x y out_grad -> x y")
derive("elementwise_heaviside / heaviside", "x y out_grad -> x y")
derive("elementwise_div / divide", "x y _ out_grad -> x y")
derive("atan2", "x y out_grad -> x:X1 y:X2")
derive("lerp", "x y weight _ out_grad -> x y")
derive("where", "condition x y out_grad -> x y")
derive("/ masked_fill", "x mask value out_grad -> x value")

# Along axes
derive("reduce_sum reduce_mean / sum mean", "x out_grad axis -> x")
derive("reduce_prod frobenius_norm / prod frobenius_norm", "x _ out_grad axis -> x")
derive("mean squared_l2_norm l1_norm / mean_all squared_l2_norm l1_norm", "x out_grad -> x")
derive("cumsum", "x out_grad axis -> x")
derive("cumprod", "x _ out_grad -> x")

# Products
derive("matmul matmul_v2 bmm mul / matmul legacy_matmul bmm matmul_with_flatten", "x y out_grad -> x y")
derive("dot kron cross", "x y out_grad -> x y")
derive("multi_dot", "x out_grad -> x")
derive("mv", "x y out_grad -> x y:Vec")
derive("addmm / addmm baddbmm", "input x y out_grad -> input x y")
derive("bilinear_tensor_product / bilinear", "x y weight out_grad -> x y weight bias")
derive("einsum", "x _ out_grad x=x_shape _=InnerCache|Operands -> x:Operands")

# Images
derive("conv2d depthwise_conv2d conv3d", "x filter out_grad _=Bias -> x:Input filter")
derive("conv2d_transpose depthwise_conv2d_transpose", "x filter out_grad output_size -> x:Input filter")
derive("conv3d_transpose", "x filter out_grad -> x:Input filter")
derive("pool2d pool3d", "x _ out_grad kernel_size -> x")
derive("/ lp_pool2d", "x _ out_grad -> x")
derive("unpool unpool3d", "x indices _ out_grad output_size -> x")
derive("max_pool2d_with_index max_pool3d_with_index", "x _ out_grad -> x")
derive(
    "nearest_interp linear_interp bilinear_interp trilinear_interp bicubic_interp",
    "x out_size size_tensor scale out_grad -> x",
)
derive("nearest_interp_v2 linear_interp_v2 bilinear_interp_v2 trilinear_interp_v2 bicubic_interp_v2 /", "-> x")
derive("grid_sampler / grid_sample", "x grid out_grad -> x grid")
derive("affine_grid", "theta out_grad output_shape out_grad=output_grad -> theta")
derive("pad2d pad3d / pad3d", "x out_grad paddings -> x")
derive("unfold fold", "x out_grad -> x")
derive("shuffle_channel channel_shuffle temporal_shift", "out_grad x=out_grad -> x")

# Normalisation
derive("layer_norm", "x scale bias _ _ out_grad -> x scale bias")
derive("group_norm", "x scale bias _ _ _ out_grad -> x scale bias")
derive("instance_norm", "x scale bias _ _ out_grad -> x scale bias")
derive("affine_channel", "x scale bias out_grad scale=Scale bias=Scale _=Bias -> x scale bias")
derive("lrn", "x _ _ out_grad -> x")
derive("norm", "x _ out_grad -> x")

# Shapes
derive("concat", "x out_grad axis -> x")
derive("broadcast_tensors meshgrid", "x out_grad out_grad=outputs_grad -> x")
derive("expand_v2 / expand", "x out_grad shape -> x")
derive("expand tile / tile", "x out_grad repeats -> x")
derive("expand_as /", "-> x")
derive("roll", "x out_grad shifts -> x")
derive("tril_triu / tril triu", "out_grad x=out_grad -> x")
derive("diag_v2 / diag", "x out_grad -> x")
derive("diagonal trace", "input out_grad -> input")

# Slices and indices
derive("slice", "input out_grad starts ends -> input")
derive("strided_slice", "input out_grad starts ends strides -> input")
derive(
    "set_value / set_value_with_tensor", "update out_grad starts ends steps x=out_grad -> x:Input update:ValueTensor"
)
derive("gather", "x index out_grad axis -> x")
derive("gather_nd index_select index_sample", "x index out_grad -> x")
derive("take_along_axis", "x index out_grad -> x:Input")
derive("masked_select", "x mask out_grad -> x")
derive("multiplex", "x ids out_grad -> x")
derive("repeat_interleave", "x out_grad -> x")
derive("/ repeat_interleave_with_tensor_index", "x each out_grad -> x")
derive("scatter", "ids updates out_grad x=out_grad -> x updates")
derive("scatter_nd_add", "index updates out_grad x=out_grad -> x updates")
derive("index_add", "index add_value out_grad x=out_grad -> x add_value")
derive("index_put", "x indices value out_grad -> x:x value:value")
