"""Random networks, in the layers and patterns that the passes and kernels treat specially."""

import math
import random

import numpy as np

from oarlock.errors import ShapeError
from oarlock.ir import activations
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.dims import Sizes, Symbol
from oarlock.ir.ops.linear import Conv, ConvTranspose
from oarlock.ir.ops.pooling import AdaptivePool, Pool
from oarlock.ir.ops.reduction import Normalize, Softmax
from oarlock.ir.ops.resize import Resize
from oarlock.ir.types import FLOAT32, TensorType
from oarlock.passes.prune import prune

CHANNELS = [1, 2, 3, 5, 8, 12, 15, 16, 17, 24, 31, 32, 33, 48, 64, 65, 72, 96, 130]
SIDES = [1, 2, 3, 4, 5, 7, 8, 9, 13, 14, 16, 17, 23, 28, 33, 40, 57]
ACTIVATIONS = [activations.relu, activations.hard_swish, activations.silu, activations.gelu]
MOST_ELEMENTS = 400_000


class Network:
    """`graph` takes one image. Each of `sizes` gives values to its free sizes, and `story` lists the layers."""

    def __init__(self, seed):
        self.g, self.random, self.numbers = GraphBuilder(), random.Random(seed), np.random.default_rng(seed)
        self.pick, self.story = self.random.choice, []
        choices = [[1, 1, 1, 2, 3], SIDES, SIDES]
        shape = [Symbol(of_input=True) if self.chance(0.5) else self.pick(sizes) for sizes in choices]
        free = {dim: sizes for dim, sizes in zip(shape, choices) if isinstance(dim, Symbol)}
        self.sizes = [{dim: self.pick(sizes) for dim, sizes in free.items()} for _ in range(2 if free else 1)]
        channels = self.pick([3, self.pick(CHANNELS)])
        if self.chance(0.5):
            self.input = x = self.g.parameter(TensorType(FLOAT32, (*shape, channels)))
        else:
            self.input = self.g.parameter(TensorType(FLOAT32, (shape[0], channels, *shape[1:])))
            x = self.g.move_axis(self.input, 1, -1)
        self.images = [x]
        for _ in range(self.random.randint(2, 6)):
            self.grow()
        also = [self.pick(self.images[1:])] if self.chance(0.25) else []
        self.graph = prune(self.g.finish([self.head(self.images[-1]), *also]))

    def grow(self):
        while True:
            layer, x = self.pick(self.LAYERS), self.images[-1] if self.chance(0.9) else self.pick(self.images)
            known = len(self.g.graph.nodes)
            try:
                y = layer(self, x)
                for node in self.g.graph.nodes[known:]:
                    self.check_sizes(node)
            except ShapeError:  # It does not fit this image. Pruning drops what was built of it.
                self.g._made.clear()
                continue
            self.story.append(f"{layer.__name__} -> {self.shapes(y)}")
            self.images.append(y)
            return

    def check_sizes(self, node):
        for sizes in map(Sizes, self.sizes):
            types = [x.type.with_shape(sizes.substitute(x.shape)) for x in node.inputs]
            if any(y.size > MOST_ELEMENTS for y in node.op.with_sizes(sizes).result_types(types)):
                raise ShapeError("too large for a quick test")

    def shapes(self, x):
        return [Sizes(sizes).substitute(x.shape) for sizes in self.sizes]

    def chance(self, probability):
        return self.random.random() < probability

    def weights(self, *shape):
        return self.g.constant(self.numbers.standard_normal(shape) / math.sqrt(math.prod(shape[:-1])), FLOAT32)

    def tail(self, y):
        """A bias or a batch norm, an activation and a residual, each perhaps."""
        g, channels = self.g, y.shape[-1]
        if self.chance(0.3):
            y = g.mul(y, g.constant(self.numbers.uniform(0.5, 1.5, channels), FLOAT32))
        if self.chance(0.8):
            y = g.add(y, self.weights(channels))
        if self.chance(0.6):
            y = self.pick(ACTIVATIONS)(g, y)
        alike = [x for x in self.images if x.shape == y.shape]
        return g.add(y, self.pick(alike)) if alike and self.chance(0.5) else y

    def filters(self, x):
        return x.shape[-1] if self.chance(0.3) else self.pick(CHANNELS)

    def geometry(self, sides):
        """A window, strides, dilations and pads: the usual square ones, or anything."""
        if self.chance(0.7):
            side, stride = self.pick(sides), self.pick([1, 1, 2])
            return (side, side), (stride, stride), (1, 1), ((side // 2, (side - 1) // 2),) * 2
        window, strides, dilations, *pads = (
            (self.pick(values), self.pick(values))
            for values in ([1, *sides], [1, 1, 2, 3], [1, 1, 2], [0, 1, 2], [0, 1, 3])
        )
        return window, strides, dilations, tuple(pads)

    def convolved(self, x, filters, geometry, groups=1):
        window, *sliding = geometry
        return self.g.apply(Conv(*sliding, groups), x, self.weights(*window, x.shape[-1] // groups, filters))

    def same(self, x, filters, side):
        return self.convolved(x, filters, ((side, side), (1, 1), (1, 1), ((side // 2,) * 2,) * 2))

    # Layers

    def conv(self, x):
        return self.tail(self.convolved(x, self.filters(x), self.geometry([2, 3, 3, 5, 7])))

    def conv3x3(self, x):
        return self.tail(self.same(x, self.filters(x), 3))

    def pointwise(self, x):
        return self.tail(self.same(x, self.filters(x), 1))

    def grouped(self, x):
        groups = self.pick([n for n in range(1, x.shape[-1] + 1) if x.shape[-1] % n == 0])
        return self.tail(self.convolved(x, groups * self.pick([1, 2, 3, 8]), self.geometry([1, 3]), groups))

    def depthwise(self, x):
        return self.tail(self.convolved(x, x.shape[-1], self.geometry([3, 3, 5, 7]), x.shape[-1]))

    def separable(self, x):
        return self.pointwise(self.depthwise(x))

    def inverted_residual(self, x):
        y = self.depthwise(self.pointwise(x))
        return self.tail(self.same(self.squeeze_and_excite(y) if self.chance(0.5) else y, x.shape[-1], 1))

    def transposed(self, x):
        (window, strides, dilations, pads), channels = self.geometry([2, 3, 4]), self.pick(CHANNELS[:9])
        if self.chance(0.4):
            window, strides, dilations, pads = (2, 2), (2, 2), (1, 1), ((0, 0), (0, 0))
        spans = zip(x.shape[1:3], window, strides, dilations, pads)
        size = tuple((n - 1) * s + (k - 1) * d + 1 - sum(pad) for n, k, s, d, pad in spans)
        w = self.g.move_axis(self.weights(*window, x.shape[-1], channels), -1, -2)
        return self.tail(self.g.apply(ConvTranspose(strides, dilations, pads, 1, size), x, w))

    def squeeze_and_excite(self, x):
        g = self.g
        means = g.apply(AdaptivePool("mean", (1, 1)), x) if self.chance(0.5) else g.reduce("mean", x, [1, 2], True)
        squeezed = activations.relu(g, self.same(means, self.pick(CHANNELS), 1))
        scaled = g.mul(x, activations.hard_sigmoid(g, self.same(squeezed, x.shape[-1], 1)))
        return g.add(x, scaled) if self.chance(0.3) else scaled

    def pool(self, x):
        kind = self.pick(["max", "mean"])
        if self.chance(0.25):
            return self.g.apply(AdaptivePool(kind, (self.pick(SIDES[:6]), self.pick(SIDES[:6]))), x)
        window, strides, _, pads = self.geometry([2, 3])
        pads = tuple((min(before, k - 1), min(after, k - 1)) for k, (before, after) in zip(window, pads))
        size = Conv(strides, (1, 1), pads, 1).positions(x.shape, window)
        return self.g.apply(Pool(strides, (1, 1), pads, kind, window, size, self.chance(0.5)), x)

    def resized(self, x, size):
        if self.chance(0.5):
            return self.g.apply(Resize("nearest", "origin", size), x)
        mode, align = self.pick(["nearest", "linear", "cubic"]), self.pick(["origin", "centres", "corners"])
        return self.g.apply(Resize(mode, align, size), x)

    def upsample(self, x):
        factor = self.pick([2, 2, 3, 4])
        return self.resized(x, (x.shape[1] * factor, x.shape[2] * factor))

    def top_down(self, x):
        """One level of a feature pyramid."""
        lateral = self.same(self.pick(self.images), x.shape[-1], 1)
        return self.g.add(lateral, self.resized(x, lateral.shape[1:3]))

    def concat(self, x):
        others = [self.pick([self.pick(self.images), self.pointwise(x)]) for _ in range(self.pick([1, 2, 3]))]
        parts = [x, *(y if y.shape[1:3] == x.shape[1:3] else self.resized(y, x.shape[1:3]) for y in others)]
        self.random.shuffle(parts)
        return self.g.concat(parts, -1)

    def concat_in_space(self, x):
        return self.g.concat([self.tail(self.same(x, x.shape[-1], self.pick([1, 3]))), x], self.pick([1, 2]))

    def some_channels(self, x):
        start = self.random.randrange(x.shape[-1])
        return self.g.narrow(x, -1, start, self.random.randint(1, x.shape[-1] - start))

    def rearranged(self, x):
        padded = self.g.pad(x, [(0, 0), (1, 2), (0, 1), (0, 0)], self.pick(["constant", "edge"]))
        return self.pick([padded, self.g.flip(x, [self.pick([1, 2, 3])]), self.g.transpose(x, (0, 2, 1, 3))])

    def dense(self, x):
        return self.tail(self.g.matmul(x, self.weights(x.shape[-1], self.filters(x))))

    def attention(self, x):
        """Along each row."""
        g, width = self.g, self.pick(CHANNELS)
        queries, keys = (g.matmul(x, self.weights(x.shape[-1], width)) for _ in range(2))
        scores = g.mul(g.matmul(queries, keys, transpose_b=True), 0.25 / math.sqrt(width))
        return g.matmul(g.apply(Softmax(3), scores), x)

    def layer_norm(self, x):
        return self.tail(self.g.apply(Normalize((3,), 0.1), x))

    LAYERS = (
        *(conv, conv3x3, pointwise, depthwise, separable, inverted_residual, concat) * 2,
        *(grouped, transposed, squeeze_and_excite, pool, pool, upsample, top_down, concat_in_space),
        *(some_channels, rearranged, dense, attention, layer_norm),
    )

    def head(self, x):
        if self.chance(0.2):
            pooled = self.g.reduce("max", x, [1, 2])
            return self.g.add(self.g.matmul(pooled, self.weights(x.shape[-1], 37)), self.weights(37))
        return self.g.move_axis(x, -1, 1) if self.chance(0.5) else x
