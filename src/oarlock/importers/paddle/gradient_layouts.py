"""What PIR's gradient ops take and give, since a file does not say.

In the layout of `foo_grad`, `a`, `b` and so on are the operands of `foo`, each `_` is one of its results, and `A`, `B`
and so on are its results' gradients. After the arrow come the operands whose gradients the op gives.
An op is listed only if it has all of the operands and attributes of `foo`.

`tools/write_gradient_layouts.py` writes this file.
"""

LAYOUTS = {
    "a A -> a": (
        "abs acos acosh add_position_encoding angle as_strided asin asinh atan atanh broadcast_tensors celu cos cosh "
        "diagonal digamma erf fft_r2c fold frame gammaln gelu hardshrink hardswish hardtanh i0 identity_loss "
        "index_select_strided l1_norm leaky_relu lgamma log log10 log1p log2 logit logsigmoid mean_all meshgrid mish "
        "multi_dot overlap_add partial_concat partial_sum polygamma pow renorm repeat_interleave sin sinh softplus "
        "softshrink softsign square squared_l2_norm stack stanh svdvals swish tan tanh_shrink thresholded_relu trace "
        "trans_layout unfold view_dtype"
    ),
    "_ a A -> a": "argsort",
    "a A b -> a": "affine_grid concat cumsum mean pad pad3d roll squeeze tile unsqueeze",
    "a _ A -> a": (
        "amax amin cummax cummin cumprod det elu fractional_max_pool2d fractional_max_pool3d i0e i1 i1e kthvalue "
        "logcumsumexp logsumexp lp_pool2d matrix_power max_pool2d_with_index max_pool3d_with_index maxout mode norm "
        "p_norm pool3d sequence_pool sequence_softmax silu slogdet soft_relu"
    ),
    "a b A -> a": (
        "bce_loss cvm gather_nd hinge_loss im2sequence index_elementwise_get index_sample index_select kldiv_loss "
        "log_loss lookup_table masked_select multiplex reduce_as repeat_interleave_with_tensor_index sequence_expand "
        "stft take_along_axis"
    ),
    "a b A -> b": "embedding_with_scaled_gradient gammaincc",
    "a A b c -> a": "clip slice",
    "a _ A b -> a": "frobenius_norm max min pool2d prod topk",
    "a _ _ A -> a": "lrn lu max_pool2d_v2 median nanmedian",
    "a b A -> a b": (
        "add atan2 bmm complex conv2d conv3d conv3d_transpose copysign correlation cross depthwise_conv2d dot "
        "elementwise_pow fmax fmin fused_seqpool_cvm grid_sample heaviside kron legacy_matmul matmul "
        "matmul_with_flatten maximum minimum multiply mv prelu remainder row_conv subtract swiglu"
    ),
    "a b A c -> a": "gather",
    "a b _ A -> a": "unpool3d",
    "a b _ B -> a": "margin_cross_entropy",
    "a b c A -> a": "moe_combine_no_weight psroi_pool roi_align sigmoid_cross_entropy_with_logits spectral_norm",
    "a A b c d -> a": "strided_slice",
    "a _ _ A B -> a": "qr",
    "a b A c -> a b": "conv2d_transpose depthwise_conv2d_transpose",
    "a b _ A -> a b": "cholesky_solve dist divide fused_rms_norm_ext solve triangular_solve",
    "a b _ A c -> a": "unpool",
    "a b _ _ A -> a": "segment_pool",
    "a b c A -> a b": "moe_combine",
    "a b c A -> a c": "index_elementwise_put_with_tensor index_put masked_fill",
    "a b c A -> b c": "where",
    "a b c _ A -> a": "nll_loss roi_pool",
    "a b c d A -> a": "bicubic_interp bilinear_interp linear_interp nearest_interp trilinear_interp weight_only_linear",
    "a b _ _ A -> a b": "fused_elemwise_activation fused_elemwise_add_activation",
    "a b c A -> a b c": "addmm affine_channel baddbmm batch_fc moe_combine_auto sequence_conv",
    "a b c _ A -> a b": "lerp lu_solve",
    "a b c _ A -> a c": "put_along_axis",
    "a b c _ _ B -> c": "rank_attention",
    "a b c d A -> a b": "send_uv",
    "a _ _ _ A C B -> a": "svd",
    "a b _ _ _ B C -> a": "lu_unpack",
    "a b c _ A -> a b c": "match_matrix_tensor",
    "a b c _ _ A -> a b c": "instance_norm layer_norm",
    "a b c d A -> a b c d": "deformable_conv",
    "a b c _ _ _ A -> a b c": "group_norm",
    "a b c _ _ d A -> a b c": "flashmask_attention_v2",
    "a b c d _ _ A -> a b c d": "yolo_loss",
    "a b c d _ _ C -> a b c d": "gru_unit",
    "a c b e f d _ A -> a c d": "hsigmoid_loss",
    "a b c d _ _ _ _ D -> a b c d": "gru",
    "a b d c _ _ e f g h A -> a d c": "nce",
    "a b c d e _ _ _ _ A -> a b c d e": "fused_bias_dropout_residual_layer_norm lstm",
    "a b c d e f g h i j k l _ _ _ _ _ _ _ _ I -> a b c d e f g i j k l": "fused_gate_attention",
}  # fmt: skip
