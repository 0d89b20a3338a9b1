"""table.py OUT: saves a table recogniser with seeded random weights: SLANet, without its neck."""

import sys

import numpy as np
import paddle
from blocks import LCNet, conv_norm
from paddle import nn
from paddle.nn import functional
from saving import calibrate, picture, randomise, save

SIDE, FEATURES, WIDTH, TAGS, CORNERS, TOKENS = 488, 96, 256, 50, 8, 501


class AttentionCell(nn.Layer):
    """Additive attention over the image, and then a GRU. As in SLANet, the image is projected again in every turn."""

    def __init__(self):
        super().__init__()
        self.keys, self.query = nn.Linear(FEATURES, WIDTH, bias_attr=False), nn.Linear(WIDTH, WIDTH)
        self.score, self.gru = nn.Linear(WIDTH, 1, bias_attr=False), nn.GRUCell(FEATURES + TAGS, WIDTH)

    def forward(self, state, features, tag):
        scores = self.score((self.keys(features) + self.query(state).unsqueeze(1)).tanh())
        seen = paddle.matmul(functional.softmax(scores, 1).transpose([0, 2, 1]), features).squeeze(1)
        return self.gru(paddle.concat([seen, functional.one_hot(tag, TAGS)], 1), state)[1]


class Recogniser(nn.Layer):
    def __init__(self):
        super().__init__()
        self.backbone, self.cell = LCNet(1.0), AttentionCell()
        self.narrow = conv_norm(self.backbone.widths[-1], FEATURES, activation=nn.Hardswish)
        self.tag = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, TAGS))
        self.box = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, CORNERS), nn.Sigmoid())

    def forward(self, image, count):
        features = self.narrow(self.backbone(image)[-1]).flatten(2).transpose([0, 2, 1])
        batch, turns = paddle.shape(image)[0], count[0].astype("int32")
        state, tag = paddle.zeros([batch, WIDTH]), paddle.zeros([batch], "int32")
        tags, boxes = paddle.zeros([batch, turns, TAGS]), paddle.zeros([batch, turns, CORNERS])
        for turn in range(turns):
            state = self.cell(state, features, tag)
            logits = self.tag(state)
            tag = logits.argmax(1, dtype="int32")
            tags[:, turn, :] = logits
            boxes[:, turn, :] = self.box(state)
        return boxes, functional.softmax(tags)


def main(out):
    rng = np.random.default_rng(0)
    net, image = randomise(Recogniser(), rng), picture(rng, SIDE, SIDE)
    calibrate(net, image, np.array([1]))
    save(net, f"{out}/table", {"image": image, "count": np.array([TOKENS])}, {"image": [0]})


if __name__ == "__main__":
    main(sys.argv[1])
