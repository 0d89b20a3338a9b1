"""VGG-16, ResNet-50 and BERT-base with seeded random weights, as lists of layers that both engines can build.

Batch norms are left out, as if folded into the weights: oarlock would fold them, so PyTorch gets the same favour.
"""

import numpy as np


class Network:
    """Each layer is its kind, its result's name, its operands' names and its settings."""

    def __init__(self, **inputs):
        self.inputs, self.weights, self.layers = inputs, {}, []
        self._rng = np.random.default_rng(0)

    def __call__(self, kind, *operands, **settings):
        self.layers.append((kind, f"v{len(self.layers)}", operands, settings))
        return self.layers[-1][1]

    def weight(self, shape, deviation, mean=0):
        name = f"w{len(self.weights)}"
        self.weights[name] = self._rng.standard_normal(shape, np.float32) * np.float32(deviation) + mean
        return name

    def conv(self, x, channels, filters, side, stride=1, gain=2):
        w = self.weight((filters, channels, side, side), (gain / (channels * side * side)) ** 0.5)
        return self("conv", x, w, self.weight(filters, 0.02), stride=stride, pad=side // 2)

    def dense(self, x, width, units, gain=1):
        return self("dense", x, self.weight((width, units), (gain / width) ** 0.5), self.weight(units, 0.02))

    def norm(self, x, width):
        return self("norm", x, self.weight(width, 0.02, 1), self.weight(width, 0.02))


def image():
    return np.random.default_rng(1).standard_normal((1, 3, 224, 224), np.float32)


def vgg16():
    net, x, channels = Network(x=image()), "x", 3
    for filters, count in ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3)):
        for _ in range(count):
            x, channels = net("relu", net.conv(x, channels, filters, 3)), filters
        x = net("max_pool", x, side=2, stride=2, pad=0)
    x = net("reshape", x, shape=[1, -1])
    for width in (512 * 7 * 7, 4096):
        x = net("relu", net.dense(x, width, 4096, gain=2))
    net.dense(x, 4096, 1000)
    return net


def resnet50():
    net, channels = Network(x=image()), 64
    x = net("max_pool", net("relu", net.conv("x", 3, 64, 7, 2)), side=3, stride=2, pad=1)
    for width, count in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(count):
            stride = 2 if block == 0 and width > 64 else 1
            y = net("relu", net.conv(x, channels, width, 1))
            y = net.conv(net("relu", net.conv(y, width, width, 3, stride)), width, 4 * width, 1, gain=0.2)
            shortcut = net.conv(x, channels, 4 * width, 1, stride, gain=1) if block == 0 else x
            x, channels = net("relu", net("add", y, shortcut)), 4 * width
    net.dense(net("reshape", net("mean_pool", x), shape=[1, -1]), channels, 1000)
    return net


def bert(words=30522, tokens=128, width=768):
    net = Network(ids=np.random.default_rng(1).integers(0, words, (1, tokens)))
    x = net("embed", "ids", net.weight((words, width), 0.02))
    x = net.norm(net("add", x, net.weight((1, tokens, width), 0.02)), width)
    for _ in range(12):
        mixed = net("attention", *(net.dense(x, width, width) for _ in range(3)), shape=[1, tokens, 12, width // 12])
        x = net.norm(net("add", net.dense(mixed, width, width), x), width)
        hidden = net("gelu", net.dense(x, width, 4 * width))
        x = net.norm(net("add", net.dense(hidden, 4 * width, width), x), width)
    return net


NETWORKS = {"vgg16": vgg16, "resnet50": resnet50, "bert": bert}
