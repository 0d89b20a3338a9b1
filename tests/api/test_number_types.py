"""The number types in an `OpCost`, for instructions that are not one plain product."""

import numpy as np
import pytest

from oarlock.backends.device import Instance
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.constants import Held
from oarlock.ir.graph import Node
from oarlock.ir.ops.elementwise import Cast, Elementwise
from oarlock.ir.ops.fused import Piped
from oarlock.ir.ops.indexing import Gather
from oarlock.ir.ops.linear import Conv, MatMul
from oarlock.ir.ops.movement import Transpose
from oarlock.ir.ops.narrow import IntegerProduct, Widened
from oarlock.ir.types import BFLOAT16, FLOAT16, FLOAT32, INT8, INT32, INT64, UINT8, TensorType
from oarlock.runtime.number_types import number_types


def of(dtype, *shape):
    return TensorType(dtype, shape)


def integer_conv(groups):
    op = IntegerProduct(Conv(strides=(1, 1), pads=((0, 0), (0, 0)), dilations=(1, 1), groups=groups))
    return op, [of(UINT8, 1, 5, 5, 8), of(INT8, 3, 3, 8 // groups, 8), of(INT32, 8), of(FLOAT32, 8)]


def two_products(columns):
    op = Piped(Widened(MatMul()), 2, Widened(MatMul()))
    return op, [of(BFLOAT16, 4, 16), of(BFLOAT16, 16, 8), of(FLOAT16, 8, columns)]


CASES = {
    "an integer convolution": (*integer_conv(groups=1), ("int8", "")),
    "a depthwise one": (*integer_conv(groups=8), ("fp32", "")),
    "the first product is larger": (*two_products(columns=2), ("bf16", "")),
    "the second is larger": (*two_products(columns=99), ("fp32", "fp16")),
    "a narrow embedding": (Gather(0), [of(FLOAT16, 9, 4), of(INT64, 2)], ("fp32", "fp16")),
    "a conversion": (Cast(BFLOAT16), [of(FLOAT32, 4)], ("fp32", "")),
    "moving narrow data": (Transpose((1, 0)), [of(BFLOAT16, 2, 3)], ("bf16", "")),
    "adding indices": (Elementwise("add"), [of(INT64, 4)] * 2, ("int64", "")),
}


@pytest.mark.parametrize(("op", "inputs", "expected"), CASES.values(), ids=CASES)
def test_an_instruction_has_the_type_of_most_of_its_work(op, inputs, expected):
    g = GraphBuilder()
    node = Node(op, tuple(g.stored(Held(np.zeros(x.shape, x.dtype))) for x in inputs))
    assert number_types(Instance(node, op, inputs, op.result_types(inputs))) == expected
