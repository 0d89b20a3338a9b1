"""layers.py OUT: saves models of one large layer each, to set beside the machine's peak."""

import sys

import paddle
from paddle import nn

LAYERS = {
    "matmul-1024x1024x1024": (nn.Linear(1024, 1024), [1024, 1024]),
    "matmul-512x768x3072": (nn.Linear(768, 3072), [512, 768]),
    "conv-1x1-512-to-512-at-56": (nn.Conv2D(512, 512, 1), [1, 512, 56, 56]),
    "conv-3x3-stride-2-256-to-256-at-112": (nn.Conv2D(256, 256, 3, 2, 1), [1, 256, 112, 112]),
    "conv-3x3-256-to-256-at-56": (nn.Conv2D(256, 256, 3, 1, 1), [1, 256, 56, 56]),
    # As inside a network, where no layer has to make its input channels-last first.
    "conv-1x1-512-to-512-at-56-nhwc": (nn.Conv2D(512, 512, 1, data_format="NHWC"), [1, 56, 56, 512]),
    "conv-3x3-stride-2-256-to-256-at-112-nhwc": (nn.Conv2D(256, 256, 3, 2, 1, data_format="NHWC"), [1, 112, 112, 256]),
}

if __name__ == "__main__":
    for name, (layer, shape) in LAYERS.items():
        paddle.jit.save(layer, f"{sys.argv[1]}/{name}", [paddle.static.InputSpec(shape, "float32", "x")])
