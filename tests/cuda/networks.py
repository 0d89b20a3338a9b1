"""Small graphs that between them use every kernel. Each gives `build` and its input arrays."""

import numpy as np

from oarlock.autodiff import pull_back
from oarlock.ir import activations
from oarlock.ir.ops.elementwise import FUNCTIONS
from oarlock.ir.ops.indexing import GatherND, ScatterElements, ScatterND
from oarlock.ir.ops.linear import Conv, ConvFilterGrad
from oarlock.ir.ops.pooling import Pool
from oarlock.ir.ops.random import Uniform
from oarlock.ir.ops.reduction import ArgReduce, Normalize, Softmax
from oarlock.ir.ops.resize import Resize

SAME = (1, 1), (1, 1), ((1, 1), (1, 1))
HALVING = Pool((2, 2), (1, 1), ((0, 0), (0, 0)), "max", (2, 2), (4, 4))


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def weights(g, *shape):
    return g.constant(normal(*shape) / np.float32(np.sqrt(np.prod(shape[:-1]))))


def convolutions():
    def build(g, x):
        x = activations.relu(g, g.add(g.apply(Conv(*SAME, 1), g.move_axis(x, 1, -1), weights(g, 3, 3, 3, 64)), 0.1))
        x = g.add(g.apply(Conv(*SAME, 64), x, weights(g, 3, 3, 1, 64)), x)
        x = g.concat([x, g.apply(Resize("linear", "centres", (8, 8)), g.apply(HALVING, x))], -1)
        x = g.apply(Conv(*SAME, 1), x, weights(g, 3, 3, 128, 64))
        return g.reduce("mean", x, [1, 2])

    return build, [normal(1, 3, 8, 8)]


def two_convolutions():
    def build(g, x):
        return g.apply(Conv(*SAME, 1), g.apply(Conv(*SAME, 1), x, weights(g, 3, 3, 3, 64)), weights(g, 3, 3, 64, 64))

    return build, [normal(1, 8, 8, 3)]


def transformer():
    def build(g, ids, mask):
        x = g.apply(Normalize((2,), 1e-5), g.gather(g.constant(normal(50, 128)), ids, 0))
        heads = g.transpose(g.reshape(g.matmul(x, weights(g, 128, 128)), (1, -1, 2, 64)), (0, 2, 1, 3))
        scores = g.add(g.mul(g.matmul(heads, heads, transpose_b=True), 0.125), mask)
        mixed = g.transpose(g.matmul(g.apply(Softmax(3), scores), heads), (0, 2, 1, 3))
        return g.apply(Softmax(2), g.matmul(g.reshape(mixed, (1, -1, 128)), weights(g, 128, 128)))

    return build, [np.arange(70)[None] % 50, np.where(normal(1, 1, 1, 70) > 1, np.float32(-1e9), 0).astype("f")]


def largest_tiles():
    def build(g, x):
        y = g.matmul(g.mul(x, x), weights(g, 128, 256))
        heads = g.reshape(y, (1, 4, 128, 128))
        return g.matmul(g.apply(Softmax(3), g.mul(g.matmul(heads, heads, transpose_b=True), 0.01)), heads)

    return build, [normal(256, 128)]


def training():
    def build(g, x, key, places):
        dy = g.apply(Uniform((1, 4, 4, 16)), key)
        (dx,) = pull_back(g, lambda tape, image: [tape.apply(HALVING, image)], [x], [dy])
        rows = g.reshape(g.apply(ConvFilterGrad(*SAME, 1, (3, 3)), x, dx), (-1, 16))
        added = g.apply(ScatterND("add"), rows, places, g.apply(GatherND(), rows, places))
        replaced = g.apply(ScatterElements(0), added, places, g.cast(places, "float32"))
        depthwise = g.apply(ConvFilterGrad(*SAME, 16, (3, 3)), x, dx)
        return replaced, depthwise, g.apply(ArgReduce("max", 1), g.reshape(x, (-1, 16)))

    return build, [normal(1, 8, 8, 16), np.array([3, 1]), np.array([[5], [-2], [5]])]


def every_function(dtype):
    """Long chains, whose numbers mean nothing: they are only to be compiled."""

    def build(g, x):
        y = x
        for name, function in FUNCTIONS.items():
            if x.dtype.kind in function.kinds and (name != "pow" or x.dtype.kind == "f"):
                operands = [g.cast(y, bool), x, y] if name == "where" else [y, x][: function.arity]
                y = g.cast(g.elementwise(name, *operands), dtype)
        return y

    return build, [np.ones(1, dtype)]
