"""conformer.py OUT: saves a small Conformer, from speech of any length to CTC scores, with seeded random weights."""

import sys

import numpy as np
import paddle
from blocks import Attention, perceptron, sinusoids
from paddle import nn
from paddle.nn import functional
from saving import calibrate, randomise, save

FRAMES, BANDS, WIDTH, HEADS, LAYERS, KERNEL, TOKENS, REACH = 300, 80, 144, 4, 6, 15, 500, 1000


class RelativeAttention(Attention):
    """Transformer-XL's: a score has one term for a key's content, and one for its distance from the query."""

    def __init__(self):
        super().__init__(WIDTH, HEADS)
        self.distance = nn.Linear(WIDTH, WIDTH, bias_attr=False)
        self.content_bias, self.distance_bias = (self.create_parameter([HEADS, 1, self.depth]) for _ in range(2))

    def forward(self, x, distances):
        queries, (keys, values) = self.split(self.query(x)), self.project(x)
        by_content = paddle.matmul(queries + self.content_bias, keys, transpose_y=True)
        by_distance = paddle.matmul(
            queries + self.distance_bias, self.split(self.distance(distances)), transpose_y=True
        )
        scores = (by_content + self.by_key(by_distance)) * self.depth**-0.5
        return self.merge(paddle.matmul(functional.softmax(scores), values))

    def by_key(self, scores):
        """From a column for each distance to a column for each key. Padding and reshaping shift the rows."""
        length = paddle.shape(scores)[2]
        padded = paddle.concat([paddle.zeros_like(scores[:, :, :, :1]), scores], -1)
        shifted = padded.reshape([0, HEADS, 2 * length, length])[:, :, 1:]
        return shifted.reshape([0, HEADS, length, 2 * length - 1])[:, :, :, :length]


class Convolution(nn.Layer):
    def __init__(self):
        super().__init__()
        self.norm, self.widen = nn.LayerNorm(WIDTH), nn.Conv1D(WIDTH, 2 * WIDTH, 1)
        depthwise = nn.Conv1D(WIDTH, WIDTH, KERNEL, padding=KERNEL // 2, groups=WIDTH)
        self.rest = nn.Sequential(depthwise, nn.BatchNorm1D(WIDTH), nn.Swish(), nn.Conv1D(WIDTH, WIDTH, 1))

    def forward(self, x):
        return self.rest(functional.glu(self.widen(self.norm(x).transpose([0, 2, 1])), 1)).transpose([0, 2, 1])


class Block(nn.Layer):
    def __init__(self):
        super().__init__()
        self.first, self.second = (
            nn.Sequential(nn.LayerNorm(WIDTH), perceptron(WIDTH, 4 * WIDTH, WIDTH, activation=nn.Swish))
            for _ in range(2)
        )
        self.attention, self.convolution = RelativeAttention(), Convolution()
        self.before_attention, self.last = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)

    def forward(self, x, distances):
        x = x + 0.5 * self.first(x)
        x = x + self.attention(self.before_attention(x), distances)
        x = x + self.convolution(x)
        return self.last(x + 0.5 * self.second(x))


class Conformer(nn.Layer):
    def __init__(self):
        super().__init__()
        self.subsample = nn.Sequential(nn.Conv2D(1, WIDTH, 3, 2), nn.ReLU(), nn.Conv2D(WIDTH, WIDTH, 3, 2), nn.ReLU())
        self.features = WIDTH * (((BANDS - 1) // 2 - 1) // 2)
        self.embed, self.scores = nn.Linear(self.features, WIDTH), nn.Linear(WIDTH, TOKENS)
        self.distances = sinusoids(range(REACH, -REACH - 1, -1), WIDTH)
        self.blocks = nn.LayerList(Block() for _ in range(LAYERS))

    def forward(self, speech):
        x = self.embed(self.subsample(speech.unsqueeze(1)).transpose([0, 2, 1, 3]).reshape([0, 0, self.features]))
        length = paddle.shape(x)[1]
        distances = self.distances[:, REACH + 1 - length : REACH + length]
        for block in self.blocks:
            x = block(x, distances)
        return functional.log_softmax(self.scores(x))


def main(out):
    rng = np.random.default_rng(0)
    net, speech = randomise(Conformer(), rng), rng.standard_normal((1, FRAMES, BANDS), "float32")
    calibrate(net, speech)
    save(net, f"{out}/conformer", {"speech": speech}, {"speech": [0, 1]})


if __name__ == "__main__":
    main(sys.argv[1])
