"""uvdoc.py OUT: saves UVDoc, which flattens a photographed page, with PaddleX's sizes and seeded random weights."""

import sys

import numpy as np
import paddle
from blocks import conv_norm
from paddle import nn
from paddle.nn import functional
from saving import calibrate, picture, randomise, rescale, save

PAGE, WORKING_SIZE, GRID = (1024, 768), (712, 488), (45, 31)
STAGES = [(32, 32, 3), (32, 64, 4), (64, 128, 6)]  # Channels in, channels out, and blocks.
BRIDGES = [[1], [2], [5], [8, 3, 2], [12, 7, 4], [18, 12, 6]]  # Dilations.
WIDTH = 128


class Residual(nn.Layer):
    def __init__(self, given, made, dilation):
        super().__init__()
        stride = made // given
        self.first = conv_norm(given, made, 5, stride, dilation=dilation, bias_attr=None)
        self.second = conv_norm(made, made, 5, 1, None, dilation, bias_attr=None)
        self.skip = conv_norm(given, made, 5, stride, None, bias_attr=None) if stride > 1 else nn.Identity()

    def forward(self, x):
        return functional.relu(self.second(self.first(x)) + self.skip(x))


class UVDoc(nn.Layer):
    def __init__(self):
        super().__init__()
        layers = [conv_norm(3, 32, 5, 2), conv_norm(32, 32, 5, 2)]
        for given, made, count in STAGES:
            layers += [Residual(given, made, 1), *(Residual(made, made, 3) for _ in range(count - 1))]
        self.trunk = nn.Sequential(*layers)
        self.bridges = nn.LayerList(
            nn.Sequential(*(conv_norm(WIDTH, WIDTH, 3, dilation=each) for each in bridge)) for bridge in BRIDGES
        )
        self.join = conv_norm(len(BRIDGES) * WIDTH, WIDTH)
        self.narrow = conv_norm(WIDTH, 32, 5, activation=nn.PReLU, padding_mode="reflect")
        self.points = nn.Conv2D(32, 2, 5, padding=2, padding_mode="reflect")
        # A trained network's points lie near a regular grid, so that sampling reads the page in order.
        regular = np.meshgrid(np.linspace(-0.9, 0.9, GRID[1]), np.linspace(-0.9, 0.9, GRID[0]))
        self.regular = paddle.to_tensor(np.stack(regular)[None], "float32")

    def forward(self, image):
        x = self.trunk(functional.interpolate(image, WORKING_SIZE, mode="bilinear", align_corners=True))
        x = self.join(paddle.concat([bridge(x) for bridge in self.bridges], 1))
        points = self.points(self.narrow(x)) + self.regular
        points = functional.interpolate(points, paddle.shape(image)[2:], mode="bilinear", align_corners=True)
        return functional.grid_sample(image, points.transpose([0, 2, 3, 1]), align_corners=True)


def main(out):
    rng = np.random.default_rng(0)
    net, image = randomise(UVDoc(), rng), picture(rng, *PAGE)
    rescale(net.points, 0.03, 0)
    calibrate(net, image)
    save(net, f"{out}/uvdoc", {"image": image}, {"image": [0, 2, 3]})


if __name__ == "__main__":
    main(sys.argv[1])
