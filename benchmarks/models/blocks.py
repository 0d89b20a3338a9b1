"""Layers that several of the networks share."""

import numpy as np
import paddle
from paddle import nn
from paddle.nn import functional


def conv_norm(given, made, size=1, stride=1, activation=nn.ReLU, dilation=1, groups=1, **options):
    options = {"padding": dilation * (size // 2), "bias_attr": False} | options
    conv = nn.Conv2D(given, made, size, stride, dilation=dilation, groups=groups, **options)
    return nn.Sequential(conv, nn.BatchNorm2D(made), *([activation()] if activation else []))


def perceptron(*widths, activation=nn.ReLU):
    layers = [layer for pair in zip(widths, widths[1:]) for layer in (nn.Linear(*pair), activation())]  # noqa: RUF007
    return nn.Sequential(*layers[:-1])


def sinusoids(positions, width):
    angles = np.outer(positions, 1e4 ** (-np.arange(0, width, 2) / width))
    return paddle.to_tensor(np.stack([np.sin(angles), np.cos(angles)], -1).reshape(1, -1, width), "float32")


class Attention(nn.Layer):
    """Keys and values are projected apart from the rest, so that a decoder can keep them."""

    def __init__(self, width, heads):
        super().__init__()
        self.heads, self.depth = heads, width // heads
        self.query, self.key, self.value, self.output = (nn.Linear(width, width) for _ in range(4))

    def split(self, x):
        return x.reshape([0, 0, self.heads, self.depth]).transpose([0, 2, 1, 3])

    def merge(self, x):
        return self.output(x.transpose([0, 2, 1, 3]).reshape([0, 0, self.heads * self.depth]))

    def project(self, x):
        return self.split(self.key(x)), self.split(self.value(x))

    def attend(self, x, keys, values, mask=None):
        scores = paddle.matmul(self.split(self.query(x)) * self.depth**-0.5, keys, transpose_y=True)
        return self.merge(paddle.matmul(functional.softmax(scores if mask is None else scores + mask), values))

    def forward(self, x, positions=None):
        placed = x if positions is None else x + positions
        return self.attend(placed, self.split(self.key(placed)), self.split(self.value(x)))


class SqueezeExcite(nn.Layer):
    def __init__(self, width):
        super().__init__()
        narrow, widen = nn.Conv2D(width, width // 4, 1), nn.Conv2D(width // 4, width, 1)
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2D(1), narrow, nn.ReLU(), widen, nn.Hardsigmoid())

    def forward(self, x):
        return x * self.gate(x)


def separable(given, made, size, stride=1, excite=False):
    depthwise = conv_norm(given, given, size, stride, nn.Hardswish, groups=given)
    pointwise = conv_norm(given, made, activation=nn.Hardswish)
    return nn.Sequential(depthwise, *([SqueezeExcite(given)] if excite else []), pointwise)


class LCNet(nn.Layer):
    """PP-LCNet. It gives the features at strides 8, 16 and 32, whose channels are `widths`."""

    def __init__(self, scale):
        super().__init__()
        a, b, c, d, e, f = (max(8, int(scale * 2**n + 4) // 8 * 8) for n in range(4, 10))
        stem = conv_norm(3, a, 3, 2, nn.Hardswish), separable(a, b, 3), separable(b, c, 3, 2), separable(c, c, 3)
        self.fine = nn.Sequential(*stem, separable(c, d, 3, 2), separable(d, d, 3))
        self.middle = nn.Sequential(separable(d, e, 3, 2), *(separable(e, e, 5) for _ in range(5)))
        self.coarse = nn.Sequential(separable(e, f, 5, 2, excite=True), separable(f, f, 5, excite=True))
        self.widths = d, e, f

    def forward(self, image):
        fine = self.fine(image)
        middle = self.middle(fine)
        return fine, middle, self.coarse(middle)


class PathAggregation(nn.Layer):
    """Mixes three levels of features, from the coarsest down and then up again. The arguments make its layers."""

    def __init__(self, lateral, mix, halve):
        super().__init__()
        self.laterals, self.halves = nn.LayerList([lateral(), lateral()]), nn.LayerList([halve(), halve()])
        self.mixes, self.double = nn.LayerList(mix() for _ in range(4)), nn.Upsample(scale_factor=2.0)

    def forward(self, fine, middle, coarse):
        coarse = self.laterals[0](coarse)
        middle = self.laterals[1](self.mixes[0](paddle.concat([self.double(coarse), middle], 1)))
        fine = self.mixes[1](paddle.concat([self.double(middle), fine], 1))
        middle = self.mixes[2](paddle.concat([self.halves[0](fine), middle], 1))
        return fine, middle, self.mixes[3](paddle.concat([self.halves[1](middle), coarse], 1))


def cell_centres(side):
    """The x and y of each cell of a square map, in rows."""
    return np.stack(np.meshgrid(np.arange(side), np.arange(side)), -1).reshape(-1, 2) + 0.5
