"""fastspeech2.py OUT: saves FastSpeech 2, from phones to a mel spectrogram, with seeded random weights.

Its sizes are PaddleSpeech's for CSMSC. As there, the length regulator fills a matrix in a loop, phone by phone.
"""

import sys

import numpy as np
import paddle
from blocks import Attention, sinusoids
from paddle import nn
from saving import calibrate, randomise, rescale, save

PHONES, KINDS, WIDTH, BANDS, MOST_FRAMES = 64, 268, 384, 80, 5000


def conv(given, made, size, **options):
    return nn.Conv1D(given, made, size, padding=size // 2, **options)


def along_time(layer, x):
    return layer(x.transpose([0, 2, 1])).transpose([0, 2, 1])


class Block(nn.Layer):
    def __init__(self):
        super().__init__()
        self.attention = nn.Sequential(nn.LayerNorm(WIDTH), Attention(WIDTH, 2))
        self.norm = nn.LayerNorm(WIDTH)
        self.convs = nn.Sequential(conv(WIDTH, 4 * WIDTH, 3), nn.ReLU(), conv(4 * WIDTH, WIDTH, 3))

    def forward(self, x):
        x = x + self.attention(x)
        return x + along_time(self.convs, self.norm(x))


class Transformer(nn.Layer):
    def __init__(self):
        super().__init__()
        self.positions = sinusoids(range(MOST_FRAMES), WIDTH)
        self.blocks = nn.Sequential(*(Block() for _ in range(4)), nn.LayerNorm(WIDTH))

    def forward(self, x):
        return self.blocks(x + self.positions[:, : paddle.shape(x)[1]])


class Predictor(nn.Layer):
    """One number for each phone: its duration, its pitch or its energy."""

    def __init__(self, layers, size):
        super().__init__()
        self.convs = nn.LayerList(nn.Sequential(conv(256 if n else WIDTH, 256, size), nn.ReLU()) for n in range(layers))
        self.norms, self.number = nn.LayerList(nn.LayerNorm(256) for _ in range(layers)), nn.Linear(256, 1)

    def forward(self, x):
        for layer, norm in zip(self.convs, self.norms):
            x = norm(along_time(layer, x))
        return self.number(x)


def regulate_length(x, durations):
    """Repeats each phone for its duration."""
    ends, phones = paddle.cumsum(durations, 0) + 1, paddle.shape(durations)[0]
    rows = durations.sum() + 1  # A spare first row, so that no part of a column starts out empty.
    alignment, before = paddle.zeros([rows, phones]), paddle.zeros([rows])
    for phone in range(phones):
        so_far = paddle.concat([paddle.ones([ends[phone]]), paddle.zeros([rows - ends[phone]])])
        alignment[:, phone] = so_far - before
        before = so_far
    return paddle.matmul(alignment[1:].unsqueeze(0), x)


class FastSpeech2(nn.Layer):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Embedding(KINDS, WIDTH), Transformer())
        self.duration, self.pitch, self.energy = Predictor(2, 3), Predictor(5, 5), Predictor(2, 3)
        self.embed_pitch, self.embed_energy = conv(1, WIDTH, 1), conv(1, WIDTH, 1)
        self.decoder = nn.Sequential(Transformer(), nn.Linear(WIDTH, BANDS))
        layers = []
        for given, made in [(BANDS, 256), *[(256, 256)] * 3, (256, BANDS)]:
            layers += [conv(given, made, 5, bias_attr=False), nn.BatchNorm1D(made), nn.Tanh()]
        self.postnet = nn.Sequential(*layers[:-1])

    def forward(self, phones):
        x = self.encoder(phones.unsqueeze(0))
        durations = (self.duration(x).exp() - 1).round().clip(min=0).astype("int64").reshape([-1])
        x = x + along_time(self.embed_pitch, self.pitch(x)) + along_time(self.embed_energy, self.energy(x))
        mel = self.decoder(regulate_length(x, durations))
        return (mel + along_time(self.postnet, mel))[0]


def main(out):
    rng = np.random.default_rng(0)
    net, phones = randomise(FastSpeech2(), rng), rng.integers(0, KINDS, PHONES)
    rescale(net.duration.number, 0.3, np.log(8))  # About seven frames for a phone.
    calibrate(net, phones)
    save(net, f"{out}/fastspeech2", {"phones": phones}, {"phones": [0]})


if __name__ == "__main__":
    main(sys.argv[1])
