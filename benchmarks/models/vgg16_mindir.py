"""vgg16_mindir.py OUT: saves VGG-16 with seeded random weights, from MindSpore."""

import sys

import mindspore
import numpy as np
from mindspore import nn
from recording import record

STAGES = [[3, 64, 64], [64, 128, 128], [128, 256, 256, 256], [256, 512, 512, 512], [512, 512, 512, 512]]


def layers():
    start = {"weight_init": "he_uniform", "bias_init": "normal", "has_bias": True}
    for channels in STAGES:
        for n in range(1, len(channels)):
            yield from (nn.Conv2d(channels[n - 1], channels[n], 3, pad_mode="same", **start), nn.ReLU())
        yield nn.MaxPool2d(2, 2)
    yield from (nn.Flatten(), nn.Dense(512 * 7 * 7, 4096, **start), nn.ReLU())
    yield from (nn.Dense(4096, 4096, **start), nn.ReLU(), nn.Dense(4096, 1000, **start))


def main(out):
    mindspore.set_context(mode=mindspore.GRAPH_MODE, device_target="CPU")
    mindspore.set_seed(1)
    net, prefix = nn.SequentialCell(list(layers())), f"{out}/vgg16-mindir"
    image = np.random.default_rng(0).standard_normal((1, 3, 224, 224), "float32")
    record(prefix, [image], [net(mindspore.Tensor(image)).asnumpy()])
    mindspore.export(net, mindspore.Tensor(image), file_name=prefix, file_format="MINDIR")


if __name__ == "__main__":
    main(sys.argv[1])
