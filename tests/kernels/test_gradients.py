"""The kernels that only training needs: gradients of image ops, and random numbers."""

import numpy as np
import pytest

from oarlock.autodiff import pull_back
from oarlock.errors import ShapeError
from oarlock.ir.ops.linear import Conv, ConvFilterGrad
from oarlock.ir.ops.pooling import AdaptivePool, Pool
from oarlock.ir.ops.random import Uniform
from oarlock.ir.ops.resize import Resize
from oarlock.ir.types import FLOAT32, FLOAT64, TensorType


@pytest.mark.parametrize(
    "image, window, filters, groups, strides, dilations, pads",
    [
        ((3, 21, 19, 5), (3, 3), 70, 1, (1, 1), (1, 1), ((1, 1), (1, 1))),
        ((2, 9, 8, 1), (5, 2), 3, 1, (2, 1), (1, 3), ((2, 0), (0, 3))),
        ((2, 6, 7, 33), (1, 1), 16, 1, (2, 2), (1, 1), ((0, 0), (0, 0))),
        ((2, 7, 7, 6), (3, 2), 9, 3, (1, 2), (2, 1), ((1, 2), (1, 0))),
        ((2, 5, 5, 4), (3, 3), 8, 4, (1, 1), (1, 1), ((1, 1), (1, 1))),
        ((3, 30, 21, 83), (3, 3), 83, 83, (1, 1), (1, 1), ((1, 1), (1, 1))),
        ((2, 9, 4, 3), (3, 5), 3, 3, (2, 3), (2, 1), ((2, 1), (4, 3))),
        ((2, 11, 3), (3,), 3, 3, (2,), (1,), ((1, 0),)),
        ((1, 4, 5, 3, 2), (2, 3, 2), 5, 1, (1, 2, 1), (1, 1, 1), ((0, 1), (1, 1), (0, 0))),
        ((0, 4, 4, 2), (3, 3), 2, 1, (1, 1), (1, 1), ((0, 0), (0, 0))),
    ],
)
def test_filter_gradient(bench, image, window, filters, groups, strides, dilations, pads):
    geometry = strides, dilations, pads, groups
    y = Conv(*geometry).infer(TensorType(FLOAT32, image), TensorType(FLOAT32, (*window, image[-1] // groups, filters)))
    bench.check(
        lambda g, x, dy: g.apply(ConvFilterGrad(*geometry, window), x, dy), bench.normal(*image), bench.normal(*y.shape)
    )


def check_gradient(bench, op, x):
    """With a ReLU's gradient as the epilogue."""

    def build(g, x, dy):
        (dx,) = pull_back(g, lambda tape, image: [tape.apply(op, image)], [x], [dy])
        return g.where(g.elementwise("gt", x, -1), dx, 0)

    dy = bench.normal(*op.infer(TensorType(x.dtype, x.shape)).shape)
    bench.check(build, x, dy)
    dy.flat[dy.size // 3] = np.nan  # It must reach only the pixels that this output reads.
    bench.check(build, x, dy)


@pytest.mark.parametrize("kind, counts_padding", [("max", False), ("mean", False), ("mean", True)])
@pytest.mark.parametrize(
    "image, window, strides, dilations, pads, size",
    [
        ((9, 8, 83), (3, 3), (2, 2), (1, 1), ((1, 1), (1, 1)), (5, 5)),
        ((7, 9, 1), (2, 2), (1, 3), (2, 1), ((0, 1), (2, 0)), (6, 4)),
        ((4, 5, 6, 9), (2, 2, 3), (2, 1, 2), (1, 1, 1), ((0, 0), (1, 0), (1, 1)), (2, 5, 3)),
    ],
)
def test_pool_gradient(bench, kind, counts_padding, image, window, strides, dilations, pads, size):
    with_ties = bench.normal(2, *image).round()
    check_gradient(bench, Pool(strides, dilations, pads, kind, window, size, counts_padding), with_ties)


@pytest.mark.parametrize(
    "op",
    [
        AdaptivePool("max", (3, 9)),
        AdaptivePool("mean", (3, 9)),
        Resize("nearest", "origin", (11, 4)),
        Resize("linear", "centres", (11, 4)),
        Resize("cubic", "corners", (11, 4)),
    ],
    ids=str,
)
def test_uneven_resampling_gradient(host, op):
    check_gradient(host, op, host.normal(2, 5, 7, 19))


@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64])
@pytest.mark.parametrize("shape", [(), (3, 7), (50_001,)])
def test_random_numbers_are_exactly_the_reference(bench, dtype, shape):
    bench.check(lambda g, key: g.apply(Uniform(shape, dtype), key), np.array([-5, 2**40]), tolerance=0)


@pytest.mark.parametrize(
    "groups, gradient", [(0, (1, 5, 5, 4)), (3, (1, 5, 5, 6)), (2, (1, 5, 5, 3)), (1, (2, 5, 5, 4))]
)
def test_a_filter_gradient_refuses_operands_that_no_convolution_has(groups, gradient):
    op = ConvFilterGrad((1, 1), (1, 1), ((0, 0), (0, 0)), groups, (1, 1))
    with pytest.raises(ShapeError, match="not the gradient"):
        op.infer(TensorType(FLOAT32, (1, 5, 5, 4)), TensorType(FLOAT32, gradient))
