"""Training in bfloat16: products whose operands both change, and the gradients of those products."""

from dataclasses import replace

import numpy as np
import pytest

from oarlock.autodiff import pull_back
from oarlock.backends.cpu.codegen.target import host_target
from oarlock.ir.ops.linear import Conv, MatMul
from oarlock.ir.types import BFLOAT16, FLOAT32, TensorType
from oarlock.passes.precision import FULL, Precision
from tests.cpu.test_narrow import exact_in
from tests.kernels.harness import Bench


class Training(Bench):
    def device(self, threads):
        return super().device(threads).for_training()


@pytest.fixture(params=["fp32", "bf16"])
def training(request):
    bench = Training(replace(host_target(), bf16_dot=host_target().bf16_dot or "plain"))
    bench.precision = Precision(request.param)
    return bench


def check_with_gradients(bench, op, *shapes, free=()):
    """The number types of its products."""

    def build(g, x, w, dy):
        return [g.apply(op, x, w), *pull_back(g, lambda tape, *operands: [tape.apply(op, *operands)], [x, w], [dy])]

    result = op.infer(*(TensorType(FLOAT32, shape) for shape in shapes))
    ops = bench.check(
        build, *(exact_in(BFLOAT16, bench.normal(*shape)) for shape in (*shapes, result.shape)), free=free
    )
    return {op.number_type for op in ops if op.name.startswith(("MatMul", "Conv"))}


@pytest.mark.parametrize(
    "left, right",
    [((64, 32), (32, 80)), ((51, 33), (33, 17)), ((3, 13, 600), (600, 531)), ((2, 3, 15, 12), (2, 1, 12, 21))],
)
def test_matmul(training, left, right):
    assert check_with_gradients(training, MatMul(), left, right) == {training.precision.floats}


@pytest.mark.parametrize("rows", [0, 1, 2, 7])
def test_any_number_of_rows(training, rows):
    training.check(
        lambda g, x, dy: g.matmul(x, dy, transpose_a=True),
        *(exact_in(BFLOAT16, training.normal(rows, columns)) for columns in (20, 30)),
        free=[(0, 0), (1, 0)],
    )


@pytest.mark.parametrize(
    "image, filters, groups, strides, dilations, pads",
    [
        ((4, 8, 7, 16), (3, 3, 16, 70), 1, (1, 1), (1, 1), ((1, 1), (1, 1))),
        ((3, 9, 8, 34), (3, 2, 34, 18), 1, (2, 2), (1, 1), ((1, 2), (0, 1))),
        ((2, 3, 2, 24), (1, 1, 24, 16), 1, (1, 1), (1, 1), ((0, 0), (0, 0))),
        ((5, 7, 7, 12), (3, 3, 4, 18), 3, (1, 1), (2, 1), ((2, 2), (1, 0))),
        ((2, 31, 20), (5, 20, 12), 1, (1,), (3,), ((6, 6),)),
    ],
)
def test_conv(training, image, filters, groups, strides, dilations, pads):
    types = check_with_gradients(training, Conv(strides, dilations, pads, groups), image, filters)
    assert types == {training.precision.floats}


@pytest.mark.parametrize("channels, filters, groups", [(3, (7, 7, 3, 9), 1), (8, (3, 3, 1, 8), 8)])
def test_convs_that_stay_wide(training, channels, filters, groups):
    conv = Conv((2, 2), (1, 1), ((1, 1), (1, 1)), groups)
    assert "fp32" in check_with_gradients(training, conv, (3, 12, 11, channels), filters)


@pytest.mark.parametrize("precision", [FULL, Precision("fp16"), Precision("bf16", frozenset({"layer"}))])
def test_other_precisions_train_in_float32(training, precision):
    training.precision, x = precision, training.normal(40, 40)
    (got,), _ = training.run(lambda g, x, w: g.matmul(x, w), x, np.eye(40, dtype=FLOAT32))
    np.testing.assert_array_equal(got, x)
