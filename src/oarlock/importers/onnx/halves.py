"""Half precision, which rules need know nothing of.

float16 is a way to store numbers. An op computes in float32, and hands its result to the next one unrounded, as in
ONNX Runtime. So a half-precision model fuses as a float32 one does. bfloat16 is float32 in the IR, and each result is
rounded to it, as in the other formats.
"""

from __future__ import annotations

from collections.abc import Sequence

from oarlock.formats.onnx.records import Node
from oarlock.formats.onnx.tensors import dtype_of
from oarlock.importers.onnx.arguments import Item
from oarlock.importers.onnx.registry import RULES, full_name
from oarlock.ir.types import is_rounded

_DTYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")

# Their results depend on the very dtype or bits of their operands, or they only hand those on.
_EXACT = frozenset(
    """CastLike QuantizeLinear DequantizeLinear QLinearMatMul Attention LinearAttention Shape Size Optional
    OptionalGetElement SequenceConstruct SequenceInsert SplitToSequence""".split()  # noqa: SIM905
)
_MOVEMENT = frozenset(
    """Identity Reshape Flatten Squeeze Unsqueeze Transpose Expand Tile Concat Split Slice Pad Gather
    GatherElements GatherND TensorScatter DepthToSpace SpaceToDepth""".split()  # noqa: SIM905
)


def is_widened(node: Node, has_unrounded_operand: bool) -> bool:
    """Whether the node takes its float16 operands as float32. A table or a cache stays narrow while it only moves."""
    if node.graphs or full_name(node) not in RULES or any(key in node.attributes for key in _DTYPE_ATTRIBUTES):
        return False
    return has_unrounded_operand if node.op_type in _MOVEMENT else node.op_type not in _EXACT


def leading_operand(node: Node, output: int, inputs: Sequence[Item]) -> int | None:
    """The operand whose dtype a float result has."""
    if any(node.attributes.get(key) for key in _DTYPE_ATTRIBUTES) or (output and node.op_type == "LayerNormalization"):
        return None
    first = {"CastLike": 1, "RMSNormalization": 1, "BatchNormalization": 3 if output else 0}.get(node.op_type, 0)
    floats = (n for n, x in enumerate(inputs) if isinstance(x, list) or (x and x.dtype.kind == "f"))
    return next((n for n in floats if n >= first), None)


def asks_for_bfloat16(node: Node) -> bool:
    """By a dtype's code, or with a tensor of its own."""
    codes = [code for key in _DTYPE_ATTRIBUTES if isinstance(code := node.attributes.get(key), int)]
    return any(is_rounded(dtype_of(code)) for code in codes) or any(map(holds_bfloat16, node.attributes.values()))


def holds_bfloat16(item: object) -> bool:
    return is_rounded(getattr(item, "dtype", None))
