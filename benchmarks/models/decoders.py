"""decoders.py NAME OUT: saves one way to generate text with a small Transformer that has seeded random weights."""

import sys

import numpy as np
import paddle
from blocks import Attention, perceptron
from paddle import nn
from paddle.nn import functional
from saving import randomise, save

WORDS, WIDTH, HEADS, LAYERS, POSITIONS = 4000, 256, 4, 4, 2048
TOKENS, BEAMS = 128, 4


class Block(nn.Layer):
    def __init__(self):
        super().__init__()
        self.norm, self.attention = nn.LayerNorm(WIDTH), Attention(WIDTH, HEADS)
        self.dense = nn.Sequential(nn.LayerNorm(WIDTH), perceptron(WIDTH, 4 * WIDTH, WIDTH, activation=nn.GELU))

    def forward(self, x, past):
        normed = self.norm(x)
        cache = self.attention.project(normed)
        if past is not None:
            cache = [paddle.concat(pair, 2) for pair in zip(past, cache)]
        x = x + self.attention.attend(normed, *cache)
        return x + self.dense(x), cache


class Transformer(nn.Layer):
    """Reads one token of each text. Gives the next one's logits, and the cache: each layer's keys, then its values."""

    def __init__(self):
        super().__init__()
        self.words, self.positions = nn.Embedding(WORDS, WIDTH), nn.Embedding(POSITIONS, WIDTH)
        self.blocks = nn.LayerList(Block() for _ in range(LAYERS))
        self.logits = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WORDS))

    def forward(self, token, position, past=None):
        x, cache = self.words(token) + self.positions(position), ()
        for n, block in enumerate(self.blocks):
            x, pair = block(x, None if past is None else past[2 * n : 2 * n + 2])
            cache = (*cache, *pair)
        return self.logits(x)[:, 0], cache


def let_grow(tokens, cache):
    """Else the file would declare the sizes that they have before the loop."""
    tokens.desc.set_shape([-1, -1])
    for x in cache:
        x.desc.set_shape([-1, HEADS, -1, WIDTH // HEADS])


class Generator(nn.Layer):
    def __init__(self):
        super().__init__()
        self.transformer = Transformer()


class Greedy(Generator):
    def forward(self, first, count=None):
        count = TOKENS if count is None else count
        logits, cache = self.transformer(first, paddle.zeros([1], "int64"))
        token, position = logits.argmax(-1, keepdim=True), paddle.ones([1], "int64")
        tokens = paddle.concat([first, token], 1)
        let_grow(tokens, cache)
        while position < count:
            logits, cache = self.transformer(token, position, cache)
            token = logits.argmax(-1, keepdim=True)
            tokens, position = paddle.concat([tokens, token], 1), position + 1
        return tokens


class Step(Generator):
    """One turn of a loop that the caller runs. The position is the cache's length."""

    def forward(self, token, keys0, values0, keys1, values1, keys2, values2, keys3, values3):
        past = keys0, values0, keys1, values1, keys2, values2, keys3, values3
        logits, cache = self.transformer(token, paddle.shape(keys0)[2:3].astype("int64"), past)
        return logits, *cache


class BeamSearch(Generator):
    """Gives the best texts, and the logarithms of their probabilities."""

    def forward(self, first, count):
        logits, cache = self.transformer(first, paddle.zeros([1], "int64"))
        scores, token = functional.log_softmax(logits)[0].topk(BEAMS)
        token, position = token.unsqueeze(1), paddle.ones([1], "int64")
        tokens = paddle.concat([first.tile([BEAMS, 1]), token], 1)
        cache = tuple([x.tile([BEAMS, 1, 1, 1]) for x in cache])
        let_grow(tokens, cache)
        while position < count:
            logits, cache = self.transformer(token, position, cache)
            scores, best = (scores.unsqueeze(1) + functional.log_softmax(logits)).flatten().topk(BEAMS)
            parents, token = best // WORDS, (best % WORDS).unsqueeze(1)
            cache = tuple([x.gather(parents) for x in cache])
            tokens, position = paddle.concat([tokens.gather(parents), token], 1), position + 1
        return tokens, scores


def main(name, out):
    rng, prefix = np.random.default_rng(0), f"{out}/{name}"
    first, count = {"first": np.array([[17]])}, {"count": np.array([TOKENS])}
    if name == "decoder-step":
        net, shape = randomise(Step(), rng), (1, HEADS, TOKENS, WIDTH // HEADS)
        past = {
            f"{kind}{n}": rng.standard_normal(shape, "float32") for n in range(LAYERS) for kind in ("keys", "values")
        }
        save(net, prefix, {"token": first["first"], **past}, {"token": [0], **dict.fromkeys(past, (0, 2))})
    elif name == "beam-search":
        save(randomise(BeamSearch(), rng), prefix, first | count)
    else:
        save(
            randomise(Greedy(), rng), prefix, {"decoder": first, "decoder-counted": first | count}[name], {"first": [0]}
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
