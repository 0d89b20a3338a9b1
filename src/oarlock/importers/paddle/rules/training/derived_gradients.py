"""The gradient ops that follow from their forward rules, but lack something of the forward op's. See `deriving`."""

from oarlock.importers.paddle.rules import (  # noqa: F401  (their rules must be registered first)
    einsum,
    images,
    indexing,
    normalization,
    products,
    reductions,
    shaping,
    slicing,
    transformers,
    triangles,
)
from oarlock.importers.paddle.rules.training.deriving import derive

# They lack an attribute or an operand on which no gradient depends.
derive("/ sum", "x out_grad axis -> x")
derive("/ expand", "x out_grad shape -> x")
derive("/ diag", "x out_grad -> x")
derive("/ bilinear", "x y weight out_grad -> x y weight bias")
derive("/ flash_attn", "q k v _ _ _ attn_mask out_grad -> q k v")
derive("/ rms_norm", "x bias residual norm_weight norm_bias _ out_grad -> x norm_weight norm_bias")

# Another tensor of the same shape stands in for an operand.
derive("einsum", "x _ out_grad x=x_shape _=InnerCache|Operands -> x")
derive("meshgrid /", "out_grad=outputs_grad -> x")
derive("affine_channel /", "scale=Scale bias=Scale _=Bias -> x scale bias")
derive("shuffle_channel channel_shuffle temporal_shift", "out_grad x=out_grad -> x")
derive("tril_triu / tril triu", "out_grad x=out_grad -> x")
derive("fill_diagonal", "out_grad x=out_grad -> x")
derive("set_value / set_value_with_tensor", "update out_grad starts ends steps x=out_grad -> x update")
derive("scatter_nd_add", "index updates out_grad x=out_grad -> x updates")
derive("index_add", "index add_value out_grad x=out_grad -> x add_value")
