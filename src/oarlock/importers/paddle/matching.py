"""Matches each op to its rule, once, and works out which variables it reads and writes."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from oarlock.formats.paddle.program import OMITTED, Block, Format, Operation, Slots
from oarlock.importers.paddle.registry import Signature
from oarlock.importers.source import RANDOM_STATE
from oarlock.ir.graph import Origin

Lookup = Callable[[Format, str], Signature | None]  # Gives the rule for a type of op.

# Notes for other tools, and choices of device, library or algorithm.
_HARMLESS = frozenset({
    "struct_name", "stop_gradient", "persistable", "trainable", "name", "place", "place_type", "force_cpu", "is_test",
    "use_cudnn", "use_mkldnn", "use_onednn", "mkldnn_data_type", "onednn_data_type", "use_quantizer", "use_addto",
    "workspace_size_MB", "exhaustive_search", "force_fp32_output", "x_data_format", "y_data_format", "is_inplace",
    "Scale_in", "Scale_in_eltwise", "Scale_out", "Scale_weights", "Scale_x", "Scale_y", "inplace", "origin_id",
    "fuse_alpha", "fuse_beta", "fuse_brelu_threshold", "fuse_activation_scale", "grad_merge_cond_name", "pipeline_flag",
    "op_role", "op_namescope", "op_callstack", "op_dist_attr", "chunk_id", "sym_shape_str",
    "@ALL_KERNELS_MUST_COMPUTE_RUNTIME_SHAPE@", "@ENABLE_CACHE_RUNTIME_CONTEXT@",
})  # fmt: skip
_FUSION = ("fuse_", "fused_")  # Set by Paddle's own optimiser, and harmless while off.

# The ranges and widths that quantisation tools note on ops, which still compute in floats. See also `narrow_weights`.
_QUANTISATION_NOTES = re.compile(
    r"support_int8|skip_quant|quantization_type|bit_length|(quantize_weight|weight|activation)_bits"
    r"|out_threshold|\w+\d_threshold|.+_quant_scale|.+\.(min|max)"
)

_REFUSED = (
    (
        r"attention_lstm|fused_embedding_fc_lstm|multi_gru|fus\w+_seqpool_cvm\w*",
        "Paddle's optimiser fused it from ops on packed sequences (LoD); load the model that it was made from",
    ),
    (
        r"match_matrix_tensor|var_conv_2d|pyramid_hash|locality_aware_nms",
        "it is one of the few ops on packed sequences (LoD) that are not supported",
    ),
    (
        r"bipartite_match|(rpn_|retinanet_)?target_assign|mine_hard_examples|generate_\w+_labels|detection_map",
        "it matches boxes to packed (LoD) ground truth, for training or scoring; export the model for inference",
    ),
    (
        r"(de|re)?quantize(_xpu)?",
        "it belongs to a model converted for oneDNN or a device; load the one it was made from",
    ),
    (r"weight_(de)?quantize|weight_only_linear|llm_int8_linear", "its weights are laid out for one kind of GPU"),
    (r".*fp8.*", "8-bit floats are not supported"),
)


@dataclass(slots=True)
class MatchedOp:
    """An op of the file with its rule, ready to be lowered."""

    origin: Origin
    signature: Signature | None
    problem: str = ""  # Why it cannot be lowered, if there is more to say than that it has no rule.
    inputs: Slots = field(default_factory=dict)  # By the rule's parameter.
    attributes: dict[str, Any] = field(default_factory=dict)  # Likewise.
    results: list[tuple[str, ...]] = field(default_factory=list)  # In the rule's order.
    shape_note: tuple[str, str] | None = None  # Its `XShape`, and its `X`.
    bodies: tuple[Body, ...] = ()
    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()


@dataclass(slots=True)
class Body:
    block: Block
    ops: list[MatchedOp]
    reads: tuple[str, ...]  # Outer variables only.
    writes: tuple[str, ...]


def match_rules(block: Block, format_: Format, find: Lookup) -> Body:
    """The caller supplies `find`, because the rules that it loads import this module."""
    ops = [_matched(op, format_, find) for op in block.operations]
    reads = dict.fromkeys([*(name for op in ops for name in op.reads), *block.results])
    writes = dict.fromkeys(name for op in ops for name in op.writes)
    return Body(block, ops, *(tuple(name for name in used if name not in block.locals) for used in (reads, writes)))


def _matched(op: Operation, format_: Format, find: Lookup) -> MatchedOp:
    written = [name for names in op.outputs.values() for name in names if name]
    origin = Origin(op.type, f"{op.where}, which writes {written[0]!r}" if written else op.where, *written[:1])
    bodies = tuple(match_rules(block, format_, find) for block in op.blocks)
    matched = MatchedOp(origin, find(format_, op.type), bodies=bodies)
    draws = False
    if signature := matched.signature:
        inert = signature.inert is not None and signature.inert(op.attributes)
        draws = signature.draws and not inert
        _match_parameters(matched, signature, op, format_)
        _match_results(matched, signature, op, format_, inert)
    else:
        matched.problem = next((reason for pattern, reason in _REFUSED if re.fullmatch(pattern, op.type)), "")
        matched.inputs, matched.results = op.inputs, [tuple(written)]
    reads = [name for names in matched.inputs.values() for name in names]
    writes = [name for names in matched.results for name in names]
    for body in matched.bodies:
        reads += body.reads
        writes += body.writes
    if draws:
        writes.append(RANDOM_STATE)
    if matched.shape_note:
        writes.append(matched.shape_note[0])
    matched.reads, matched.writes = (tuple(filter(None, dict.fromkeys(names))) for names in (reads, writes))
    return matched


def _match_parameters(matched: MatchedOp, signature: Signature, op: Operation, format_: Format) -> None:
    if format_ == "PIR":
        names = dict(enumerate(signature.operands))
        slots = {names.get(int(slot), f"number {slot}"): variables for slot, variables in op.inputs.items()}
    else:
        slots = {slot if slot in signature.known else _snake_case(slot): names for slot, names in op.inputs.items()}
        slots = {slot: names for slot, names in slots.items() if names != (OMITTED,)}
    for parameter in signature.parameters:
        for source in parameter.sources:
            if source in slots:
                matched.inputs[parameter.name] = slots[source]
                break
            if source in op.attributes:
                matched.attributes[parameter.name] = op.attributes[source]
                break
    unknown = [f"the input {slot!r}" for slot in slots if slot not in signature.known]
    unknown += [
        f"the attribute {name}={op.attributes[name]!r:.60}"
        for name in sorted(op.attributes.keys() - signature.known - _HARMLESS)
        if not _is_idle(name, op.attributes[name])
    ]
    if unknown:
        matched.problem = f"it has {' and '.join(unknown)}"


def _is_idle(name: str, value: Any) -> bool:
    """Whether an attribute that the op's rule does not know leaves the result as it is."""
    if name == "fused_output_scale":
        return value == 1
    return (name.startswith(_FUSION) and not value) or _QUANTISATION_NOTES.fullmatch(name) is not None


def _match_results(matched: MatchedOp, signature: Signature, op: Operation, format_: Format, inert: bool) -> None:
    if format_ == "PIR":
        matched.results = list(op.outputs.values())
    else:
        loosely = {_snake_case(slot): names for slot, names in op.outputs.items()}  # Newer ops write `out` for `Out`.
        matched.results = [op.outputs.get(slot) or loosely.get(_snake_case(slot), ()) for slot in signature.results]
        if "XShape" in op.outputs and "X" in op.inputs and "XShape" not in signature.results:
            matched.shape_note = op.outputs["XShape"][0], op.inputs["X"][0]
    if inert:  # Its first result may well overwrite its first operand, as any op's may.
        operands = set(op.inputs.values())
        matched.results[1:] = [() if names in operands else names for names in matched.results[1:]]


@lru_cache(maxsize=1024)
def _snake_case(slot: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|@", "_", slot).lower()
