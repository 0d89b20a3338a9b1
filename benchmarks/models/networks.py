"""networks.py NAME OUT: saves a full-size network with seeded random weights, for Paddle and as ONNX."""

import sys

import numpy as np
import paddle
from paddle import nn
from paddle.vision import models
from recording import record
from saving import calibrate, write_twin

VISION = {"mobilenetv3": models.mobilenet_v3_large, "resnet50": models.resnet50, "vgg16": models.vgg16}
WORDS, TOKENS, WIDTH = 30522, 128, 768


class BertBase(nn.Layer):
    def __init__(self):
        super().__init__()
        self.words, self.places, self.segments = (nn.Embedding(count, WIDTH) for count in (WORDS, 512, 2))
        self.norm, self.pooler = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WIDTH)
        self.layers = nn.LayerList(nn.TransformerEncoderLayer(WIDTH, 12, 4 * WIDTH, 0.0, "gelu") for _ in range(12))

    def forward(self, ids, segments):
        hidden = self.norm(self.words(ids) + self.places(paddle.arange(TOKENS)) + self.segments(segments))
        padding = paddle.unsqueeze((ids == 0).astype("float32") * -1e4, [1, 2])
        for layer in self.layers:
            hidden = layer(hidden, padding)
        return hidden, self.pooler(hidden[:, 0]).tanh()


def main(name, out):
    paddle.seed(0)
    paddle.set_grad_enabled(False)
    rng, prefix = np.random.default_rng(0), f"{out}/{name}"
    if name == "bert":
        net, inputs = BertBase(), [rng.integers(1, WORDS, (1, TOKENS)), rng.integers(0, 2, (1, TOKENS))]
    else:
        net, inputs = VISION[name](), [rng.standard_normal((1, 3, 224, 224), "float32")]
        calibrate(net, rng.standard_normal((2, 3, 224, 224), "float32"))
    net.eval()
    outputs = net(*map(paddle.to_tensor, inputs))
    record(prefix, inputs, [output.numpy() for output in (outputs if name == "bert" else [outputs])])
    specs = [paddle.static.InputSpec([None, *x.shape[1:]], x.dtype, f"input_{n}") for n, x in enumerate(inputs)]
    paddle.jit.save(net, prefix, specs)
    write_twin(prefix)


if __name__ == "__main__":
    main(*sys.argv[1:])
