"""hifigan.py OUT: saves HiFi-GAN's V1 generator, from a mel spectrogram to sound, with seeded random weights."""

import sys

import numpy as np
from paddle import nn
from saving import randomise, rescale, save

FRAMES, BANDS, WIDTH = 128, 80, 512
STRIDES, SIZES, DILATIONS = (8, 8, 2, 2), (3, 7, 11), (1, 3, 5)


def conv(given, made, size, dilation=1):
    return nn.Conv1D(given, made, size, padding=dilation * (size // 2), dilation=dilation)


class Residuals(nn.Layer):
    def __init__(self, width, size):
        super().__init__()
        self.pairs = nn.LayerList(
            nn.Sequential(
                nn.LeakyReLU(0.1), conv(width, width, size, each), nn.LeakyReLU(0.1), conv(width, width, size)
            )
            for each in DILATIONS
        )

    def forward(self, x):
        for pair in self.pairs:
            x = x + pair(x)
        return x


class Stage(nn.Layer):
    def __init__(self, given, stride):
        super().__init__()
        longer = nn.Conv1DTranspose(given, given // 2, 2 * stride, stride, stride // 2)
        self.upsample = nn.Sequential(nn.LeakyReLU(0.1), longer)
        self.short, self.medium, self.long = (Residuals(given // 2, size) for size in SIZES)

    def forward(self, x):
        x = self.upsample(x)
        return (self.short(x) + self.medium(x) + self.long(x)) / 3


class Generator(nn.Layer):
    def __init__(self):
        super().__init__()
        stages = [Stage(WIDTH >> n, stride) for n, stride in enumerate(STRIDES)]
        self.trunk = nn.Sequential(conv(BANDS, WIDTH, 7), *stages, nn.LeakyReLU())
        self.sound = conv(WIDTH >> len(STRIDES), 1, 7)

    def forward(self, mel):
        return self.sound(self.trunk(mel.transpose([1, 0]).unsqueeze(0))).tanh().squeeze(0).transpose([1, 0])


def main(out):
    rng = np.random.default_rng(0)
    net = randomise(Generator(), rng)
    rescale(net.sound, 0.3, 0)  # So that the tanh does not hide errors.
    save(net, f"{out}/hifigan", {"mel": rng.standard_normal((FRAMES, BANDS), "float32")}, {"mel": [0]})


if __name__ == "__main__":
    main(sys.argv[1])
