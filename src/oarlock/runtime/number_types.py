"""Which number type an instruction computes in, for people to look at."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from oarlock.backends.device import Instance
from oarlock.ir.op import Op
from oarlock.ir.ops.fused import Fused, Piped
from oarlock.ir.ops.indexing import Gather
from oarlock.ir.ops.linear import Convolution, MatMul
from oarlock.ir.ops.narrow import inner_of
from oarlock.ir.types import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, INT8, UINT8, TensorType
from oarlock.passes.quantization import is_plain_depthwise

_NAMES = {FLOAT64: "fp64", FLOAT32: "fp32", FLOAT16: "fp16", BFLOAT16: "bf16", INT8: "int8", UINT8: "int8"}


def number_types(instance: Instance) -> tuple[str, str]:
    """The type of its arithmetic, and that of its weights if they alone are narrow. Of two products, the larger's."""
    stages = list(_stages(instance.op, instance.inputs))
    if products := [stage for stage in stages if isinstance(inner_of(stage[0]), Convolution | MatMul)]:
        op, (x, w, *_) = max(products, key=lambda stage: _flops(*stage))
        if w.dtype == INT8 and is_plain_depthwise(inner_of(op), w):  # type: ignore[arg-type]
            return "fp32", ""  # It has no channels to sum over, so its kernel widens the bytes.
        return _name(x.dtype), _name(w.dtype) if w.dtype.itemsize < x.dtype.itemsize else ""
    op, inputs = stages[0]
    if isinstance(op, Gather) and inputs[0].dtype in (FLOAT16, BFLOAT16) and instance.node.inputs[0].is_constant:
        return "fp32", _name(inputs[0].dtype)
    dtypes = [type_.dtype for type_ in (*instance.outputs, *instance.inputs)]
    if not instance.op.moves_data and any(dtype.kind == "f" or dtype == BFLOAT16 for dtype in dtypes):
        return "fp64" if FLOAT64 in dtypes else "fp32", ""
    return _name(dtypes[0]) if dtypes else "", ""


def _stages(op: Op, inputs: Sequence[TensorType]) -> Iterator[tuple[Op, Sequence[TensorType]]]:
    """The ops that an instruction is made of, without their epilogues, and what each reads."""
    if isinstance(op, Piped):
        own = inputs[: op.arity]
        yield from _stages(op.first, own)
        yield from _stages(op.second, [op.first.infer(*own), *inputs[op.arity :]])
    elif isinstance(op, Fused):
        yield op.core, inputs[: op.arity]
    else:
        yield op, inputs


def _flops(op: Op, inputs: Sequence[TensorType]) -> Any:
    return op.flops(inputs, op.result_types(inputs))


def _name(dtype: np.dtype) -> str:
    return _NAMES.get(dtype, dtype.name)
