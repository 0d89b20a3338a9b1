"""How offsets pass through the ops that know nothing of sequences. Only a program that has offsets imports this.

Paddle decides it op by op, and any op that is not named here gives results without offsets.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from oarlock.importers.paddle import carrying, ragged
from oarlock.importers.paddle.lod import NO_LOD, Carried, Lod, LodTensor
from oarlock.importers.paddle.matching import MatchedOp
from oarlock.importers.paddle.registry import SIGNATURES
from oarlock.ir import dims, flow
from oarlock.ir.builder import GraphBuilder, normal_axis
from oarlock.ir.dims import Dim, Symbol
from oarlock.ir.graph import Value
from oarlock.ir.ops.sequences import ListReadOffsets
from oarlock.ir.types import INT32

# The first result has the first operand's offsets, whether or not they fit it.
_ALWAYS = """
    acos acosh add_position_encoding addmm affine_channel affine_grid asin asinh assign atan atanh batch_norm bce_loss
    bilinear_tensor_product bincount bitwise_and bitwise_not bitwise_or bitwise_xor bmm brelu cast ceil celu clip
    clip_by_norm conv_shift cos cos_sim cosh crop crop_tensor cross cross_entropy cross_entropy2 cumsum cvm data_norm
    dequantize_abs_max dequantize_linear dequantize_log determinant dropout elementwise_add elementwise_div
    elementwise_floordiv elementwise_fmax elementwise_fmin elementwise_max elementwise_min elementwise_mod
    elementwise_mul elementwise_pow elementwise_sub elu equal erf exp expm1 fake_channel_wise_dequantize_max_abs
    fake_channel_wise_quantize_abs_max fake_channel_wise_quantize_dequantize_abs_max fake_dequantize_max_abs
    fake_quantize_abs_max fake_quantize_dequantize_abs_max fake_quantize_dequantize_moving_average_abs_max
    fake_quantize_moving_average_abs_max fake_quantize_range_abs_max fc fill_any fill_any_like fill_zeros_like flip
    floor fused_elementwise_add fused_elementwise_div fused_elementwise_mul fused_elementwise_sub fused_fc
    fused_matmul fused_softplus gather_nd gelu greater_equal greater_than grid_sampler group_norm hard_shrink
    hard_sigmoid hard_swish histogram huber_loss increment index_add index_put index_select instance_norm inverse
    iou_similarity label_smooth layer_norm leaky_relu lerp less_equal less_than log log10 log1p log2 log_loss
    log_softmax logical_and logical_not logical_or logical_xor logit logsigmoid lookup_table lookup_table_v2 lrn
    matmul memcpy memcpy_d2h memcpy_h2d minus mish moving_average_abs_max_scale mul mv not_equal one_hot one_hot_v2
    pad2d pad3d pad_constant_like partial_concat partial_sum pool2d pool3d pow prelu print put_along_axis
    quantize_linear reciprocal relu relu6 repeat_interleave rnn_memory_helper roll round rsqrt scale scatter_nd_add
    selu shard_index share_data sigmoid sigmoid_cross_entropy_with_logits sign silu sin sinh soft_relu softmax
    softplus softshrink softsign solve sqrt square squared_l2_distance stack stanh strided_slice sum swish tan tanh
    tanh_shrink temporal_shift thresholded_relu tril_triu trunc unbind
"""
# So has the second result.
_TWICE = "argsort box_decoder_and_assign cummax cummin kthvalue mode softmax_with_cross_entropy top_k top_k_v2"
# Only while the number of rows stays the same.
_WITH_ROWS = """
    bilinear_interp bilinear_interp_v2 expand expand_v2 flatten flatten2 flatten_contiguous_range nearest_interp
    nearest_interp_v2 pad reshape squeeze squeeze2 tile unsqueeze unsqueeze2
"""
# Only if they work along other axes than the rows.
_ALONG_AXES = "slice split"
_REDUCTIONS = "reduce_all reduce_any reduce_max reduce_mean reduce_min reduce_prod reduce_sum"
# These and the reductions, only before Paddle 2.6.
_FORMERLY = "abs conv2d conv3d depthwise_conv2d matmul_v2"
_FIRST_SHARING_LESS = (2, 6)
_FIRST_SHARING_MORE = (2, 3)  # With `reshape2`, whatever becomes of the rows, and with `gather` and `scatter`.

# Paddle 2 gives these ops the number of each image's boxes. Without that, they go by the boxes' offsets.
_COUNTED = {
    **dict.fromkeys(["roi_align", "roi_pool", "psroi_pool", "prroi_pool"], ("rois", "rois_num")),
    **dict.fromkeys(["multiclass_nms", "multiclass_nms2", "multiclass_nms3"], ("boxes", "rois_num")),
    "distribute_fpn_proposals": ("fpn_rois", "rois_num"),
    "collect_fpn_proposals": ("rois", "counts"),
}


@dataclass
class Call:
    """An op that is about to run, and one or more of whose operands have offsets."""

    g: GraphBuilder
    op: MatchedOp
    version: tuple[int, ...]
    arguments: dict[str, Any]
    operands: dict[str, list[Carried]]  # By the rule's parameter, in the rule's order.

    @cached_property
    def type(self) -> str:
        """An op of PIR goes by the one of ProgramDesc that has its rule."""
        legacy, signature = SIGNATURES["ProgramDesc"], self.op.signature
        twins = (x for x in (*_POLICIES, *_COUNTED) if signature and x in legacy and legacy[x].rule is signature.rule)
        return self.op.origin.type if legacy.get(self.op.origin.type) is signature else next(twins, "")

    @property
    def first(self) -> Carried:
        return next(iter(self.operands.values()))[0]

    def lod_of(self, parameter: str) -> Lod:
        return self.operands[parameter][0][1] if parameter in self.operands else NO_LOD

    def run(self, rule: Callable[..., Any]) -> Any:
        """The rule's results. A few ops whose rules take plain tensors do look at the offsets."""
        if self.type in _COUNTED:
            self._count_boxes(*_COUNTED[self.type])
        elif self.type == "fill_constant_batch_size_like" and not self.arguments["input_dim_idx"]:
            self._count_sequences()
        elif self.type == "add_position_encoding" and self.arguments["x"].rank == 2:
            return self._encode_positions(rule)
        return rule(self.g, **self.arguments)

    def _encode_positions(self, rule: Callable[..., Any]) -> Value:
        """The encoding of one sequence of zeros, as long as the longest, serves them all."""
        g, x = self.g, ragged.fitted(self.g, LodTensor(self.arguments["x"], self.lod_of("x")))
        shape = 1, ragged.read_longest(g, ragged.lengths_of(g, x.offsets)), x.values.shape[1]
        waves = g.squeeze(rule(g, **self.arguments | {"x": g.full(shape, 0, x.values.dtype)}), [0])
        placed = g.gather(waves, ragged.positions_of(g, x.offsets, x.rows), 0)
        return g.add(g.mul(x.values, self.arguments["alpha"]), placed)

    def _count_sequences(self) -> None:
        """The size of a packed batch is the number of its sequences."""
        x, levels = self.arguments["input"], self.lod_of("input").levels
        count = dims.if_negative(levels[-1].size - 1, x.shape[0], ragged.count_of(levels[-1]))
        self.arguments["input"] = self.g.full([count], 0, x.dtype)

    def _count_boxes(self, boxes: str, counts: str) -> None:
        if self.arguments[counts] or not all(lod.levels for _, lod in self.operands[boxes]):
            return
        offsets = [ragged.fitted(self.g, LodTensor(x, lod)).offsets for x, lod in self.operands[boxes] if x]
        if images := self.arguments.get("x"):
            problem = "the boxes' offsets must have one sequence for each image"
            ragged.require_equal(self.g, ragged.count_of(offsets[0]), images.shape[0], problem)
        found = [self.g.cast(ragged.lengths_of(self.g, level), INT32) for level in offsets]
        self.arguments[counts] = found if isinstance(self.arguments[boxes], list) else found[0]

    def lod_for(self, number: int, result: Value) -> Lod:
        """The offsets of a result, by its number in the rule's order."""
        shares = self.type in _POLICIES and number < 1 + (self.type in _TWICE.split())
        return _POLICIES[self.type](self, result) if shares else NO_LOD


Policy = Callable[[Call, Value], Lod]


def _always(call: Call, result: Value) -> Lod:
    return call.first[1]


def _with_rows(call: Call, result: Value) -> Lod:
    x, lod = call.first
    if not (x and x.rank and result.rank and lod.levels):
        return NO_LOD
    before, after = x.shape[0], result.shape[0]
    if before == after:
        return lod
    is_reshaped = x.size == result.size and dims.differ(dims.product(x.shape[1:]), dims.product(result.shape[1:]))
    if is_reshaped or dims.differ(before, after):
        return NO_LOD
    return _absent_if_negative(call.g, lod.levels, dims.minimum(before - after, after - before))


def _absent_if_negative(g: GraphBuilder, levels: Sequence[Value], test: Dim) -> Lod:
    return Lod(tuple(g.narrow(level, 0, 0, dims.if_negative(test, 0, level.size)) for level in levels))


def _along_axes(call: Call, result: Value) -> Lod:
    (x, lod), given = call.first, call.arguments.get("axes", call.arguments.get("axis"))
    axes = given if isinstance(given, list | tuple) else [given or 0]
    spares_rows = x and axes and not call.arguments.get("reduce_all") and not {0, -x.rank} & set(axes)
    return lod if spares_rows else NO_LOD


def _formerly(policy: Policy) -> Policy:
    return lambda call, result: policy(call, result) if call.version < _FIRST_SHARING_LESS else NO_LOD


def _reshape(call: Call, result: Value) -> Lod:
    return (_with_rows if call.version < _FIRST_SHARING_MORE else _always)(call, result)


def _latterly(call: Call, result: Value) -> Lod:
    return NO_LOD if call.version < _FIRST_SHARING_MORE else _always(call, result)


def _concat(call: Call, result: Value) -> Lod:
    """Along the rows, the parts' sequences follow one another."""
    parts = call.operands["x"]
    if normal_axis(call.arguments["axis"], result.rank):
        return call.first[1]
    if len({len(lod.levels) for _, lod in parts}) > 1:
        return NO_LOD
    levels = ragged.end_to_end(call.g, [lod.levels for _, lod in parts])
    if all(x and x.shape[:1] == (lod.rows,) for x, lod in parts):
        return Lod(tuple(levels), result.shape[0])
    absences = sum(dims.minimum(lod.levels[0].size - 1, 0) for _, lod in parts)
    return _absent_if_negative(call.g, levels, absences)


def _box_coder(call: Call, result: Value) -> Lod:
    has_prior_rows = call.arguments["code_type"] == "decode_center_size" and call.arguments["axis"] == 1
    return call.lod_of("prior_box" if has_prior_rows else "target_box")


def _write_to_array(call: Call, result: Value) -> Lod:
    g, x, index = call.g, call.arguments["x"], call.arguments["i"]
    depth = max(len(call.lod_of(name).levels) for name in ("array", "x"))
    lists = carrying.with_depth(g, result, call.lod_of("array"), depth)
    levels = carrying.with_depth(g, x, call.lod_of("x"), depth)
    return Lod(tuple(flow.list_write(g, items, index, level) for items, level in zip(lists, levels)))


def _read_from_array(call: Call, result: Value) -> Lod:
    g, index = call.g, call.arguments["i"]
    return Lod(tuple(g.apply(ListReadOffsets((Symbol(),)), items, index) for items in call.lod_of("array").levels))


_POLICIES: dict[str, Policy] = {
    **dict.fromkeys([*_ALWAYS.split(), *_TWICE.split()], _always),
    **dict.fromkeys(_WITH_ROWS.split(), _with_rows),
    **dict.fromkeys(_ALONG_AXES.split(), _along_axes),
    **dict.fromkeys(_REDUCTIONS.split(), _formerly(_along_axes)),
    **dict.fromkeys(_FORMERLY.split(), _formerly(_always)),
    **dict.fromkeys(["gather", "scatter"], _latterly),
    "reshape2": _reshape,
    "concat": _concat,
    "box_coder": _box_coder,
    "where": lambda call, _: call.lod_of("x"),
    "index_sample": lambda call, _: call.lod_of("index"),
    "write_to_array": _write_to_array,
    "read_from_array": _read_from_array,
}
