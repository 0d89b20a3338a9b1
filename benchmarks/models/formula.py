"""formula.py OUT: saves a formula recogniser with seeded random weights, whose decoder is PP-FormulaNet-S's size.

The loop has what PaddleOCR's export leaves in one: caches that start empty, masks and positions made from shapes, `if`s
on those shapes, a projection that is the same in every turn, and a break. The encoder is small, so the loop counts.
"""

import sys

import numpy as np
import paddle
from blocks import Attention, conv_norm, perceptron
from paddle import nn
from saving import calibrate, picture, randomise, save

SIDE, FEATURES = 384, 2048
WORDS, WIDTH, HEADS, LAYERS, POSITIONS, TOKENS = 50_000, 384, 16, 2, 1536, 128
START, PAD, END = 0, 1, 2
HIDDEN = -1e30


class Block(nn.Layer):
    def __init__(self):
        super().__init__()
        self.own, self.cross = Attention(WIDTH, HEADS), Attention(WIDTH, HEADS)
        self.before_own, self.before_cross = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.dense = nn.Sequential(nn.LayerNorm(WIDTH), perceptron(WIDTH, 4 * WIDTH, WIDTH, activation=nn.GELU))

    def forward(self, x, mask, memory, past):
        normed = self.before_own(x)
        keys, values = [paddle.concat(pair, 2) for pair in zip(past[:2], self.own.project(normed))]
        x = x + self.own.attend(normed, keys, values, mask)
        if paddle.shape(past[2])[2] == paddle.shape(memory)[1]:
            memory_keys, memory_values = past[2], past[3]
        else:
            memory_keys, memory_values = self.cross.project(memory)
        x = x + self.cross.attend(self.before_cross(x), memory_keys, memory_values)
        return x + self.dense(x), (keys, values, memory_keys, memory_values)


def attention_mask(visible, new, old):
    """What to add to the scores of `new` tokens that follow `old` ones."""
    batch = paddle.shape(visible)[0]
    mask = (1 - visible.unsqueeze([1, 2]).expand([batch, 1, new, old + new])) * HIDDEN
    if new > 1:
        is_later = paddle.arange(old + new).unsqueeze(0) > paddle.arange(old, old + new).unsqueeze(1)
        mask = mask + is_later.astype("float32") * HIDDEN
    return mask


def empty_cache(batch):
    cache = paddle.zeros([batch, HEADS, 0, WIDTH // HEADS])
    cache.desc.set_shape([-1, HEADS, -1, WIDTH // HEADS])
    return cache


class Recogniser(nn.Layer):
    def __init__(self):
        super().__init__()
        halvings = [
            conv_norm(given, made, 3, 2) for given, made in [(1, 16), (16, 32), (32, 64), (64, 128), (128, 256)]
        ]
        self.encoder, self.narrow = nn.Sequential(*halvings, conv_norm(256, FEATURES)), nn.Linear(FEATURES, WIDTH)
        self.words, self.positions = nn.Embedding(WORDS, WIDTH), nn.Embedding(POSITIONS + 2, WIDTH)
        self.norm, self.blocks = nn.LayerNorm(WIDTH), nn.LayerList(Block() for _ in range(LAYERS))
        self.logits = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WORDS, bias_attr=False))
        self.only_end = paddle.to_tensor(np.where(np.arange(WORDS) == END, 0, HIDDEN)[None], "float32")

    def decode(self, token, visible, features, past):
        new, old = paddle.shape(token)[1], paddle.shape(past[0])[2]
        mask, memory = attention_mask(visible, new, old), self.narrow(features)
        x, cache = self.norm(self.words(token) + self.positions(paddle.arange(old, old + new) + 2)), ()
        for n, block in enumerate(self.blocks):
            x, kept = block(x, mask, memory, past[4 * n : 4 * n + 4])
            cache = (*cache, *kept)
        return self.logits(x)[:, -1], cache

    def forward(self, image, count):
        """The end is forced at token `count`, as the real models force it at their greatest length."""
        features, batch = self.encoder(image).flatten(2).transpose([0, 2, 1]), paddle.shape(image)[0]
        tokens, token = paddle.full([batch, 1], START, "int64"), paddle.full([batch, 1], START, "int64")
        tokens.desc.set_shape([-1, -1])
        token.desc.set_shape([-1, -1])
        cache = tuple([empty_cache(batch) for _ in range(4 * LAYERS)])
        unfinished, turn = paddle.ones([batch], "int64"), paddle.zeros([1], "int64")
        while turn < POSITIONS:
            logits, cache = self.decode(token, paddle.ones(paddle.shape(tokens)), features, cache)
            if paddle.shape(tokens)[1].astype("int64") == count:
                logits = logits + self.only_end
            token = (logits.argmax(-1) * unfinished + PAD * (1 - unfinished)).unsqueeze(1)
            tokens = paddle.concat([tokens, token], 1)
            unfinished = unfinished * (tokens[:, -1] != END).astype("int64")
            if ((tokens == END).astype("int64").cumsum(1)[:, -1] >= 1).all():
                break
            turn += 1
        return tokens


def main(out):
    rng = np.random.default_rng(0)
    net, image = randomise(Recogniser(), rng), picture(rng, SIDE, SIDE)[:, :1]
    calibrate(net.encoder, image)
    save(net, f"{out}/formula", {"image": image, "count": np.array([TOKENS])}, {"image": [0]})


if __name__ == "__main__":
    main(sys.argv[1])
