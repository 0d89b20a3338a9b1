"""Which release a development build of Paddle was nearest to. Its ProgramDesc files give their version as 0."""

from __future__ import annotations

from collections.abc import Collection, Mapping

# Ops that no Paddle 1 has, and of which almost every later program uses one.
_OPS_OF_PADDLE_2 = frozenset({
    "matmul_v2", "flatten_contiguous_range", "expand_v2", "top_k_v2", "nearest_interp_v2", "bilinear_interp_v2", "rnn",
})  # fmt: skip


def estimated_version(
    op_versions: Mapping[str, int] | None, op_types: Collection[str], attributes: Collection[str]
) -> tuple[int, int, int]:
    """The newest release whose marks a file has.

    `op_versions` is the table in which an inference model lists every op that its Paddle had revised, used or not.
    """
    table = op_versions or {}
    set_value = table.get("set_value", 0)
    marks = {
        (3, 0): "round" in table,
        (2, 6): set_value >= 4 and "elementwise_max" not in table,
        (2, 5): set_value >= 4,
        (2, 4): "lstsq" in table,
        (2, 3): "transfer_layout" in table,
        (2, 2): set_value >= 3 or "with_quant_attr" in attributes,
        (2, 1): set_value >= 2,
        (2, 0): op_versions is not None or not _OPS_OF_PADDLE_2.isdisjoint(op_types),
        (1, 8): "op_device" in attributes,
    }
    major, minor = next((release for release, is_marked in marks.items() if is_marked), (1, 0))
    return major, minor, 0
