"""mask_rtdetr.py OUT: saves Mask-RT-DETR-S with seeded random weights, from an image to 100 masks of its own size."""

import sys

import numpy as np
import paddle
from blocks import Attention, PathAggregation, cell_centres, conv_norm, perceptron, sinusoids
from paddle import nn
from paddle.nn import functional
from saving import calibrate, picture, randomise, rescale, save

SIDE, PHOTOGRAPH = 640, (480, 640)
LEVELS, MASK_SIDE = [SIDE // stride for stride in (8, 16, 32)], SIDE // 4
WIDTH, HEADS, POINTS, LAYERS, QUERIES, KEPT, CLASSES, PROTOTYPES = 256, 8, 4, 6, 300, 100, 80, 128


def silu_conv(given, made, size=1, stride=1):
    return conv_norm(given, made, size, stride, nn.Silu)


def double():
    return nn.Upsample(scale_factor=2.0, mode="bilinear")


class Stem(nn.Layer):
    def __init__(self):
        super().__init__()
        self.first, self.pool = conv_norm(3, 24, 3, 2), nn.MaxPool2D(2, 1, "SAME")
        self.branch = nn.Sequential(conv_norm(24, 12, 2, padding="SAME"), conv_norm(12, 24, 2, padding="SAME"))
        self.last = nn.Sequential(conv_norm(48, 24, 3, 2), conv_norm(24, 32))

    def forward(self, image):
        x = self.first(image)
        return self.last(paddle.concat([self.pool(x), self.branch(x)], 1))


class DenseBlock(nn.Layer):
    """PP-HGNetV2's: a chain of layers, all of whose results are joined."""

    def __init__(self, given, inner, made, light=False):
        super().__init__()
        self.chain = nn.LayerList(
            nn.Sequential(conv_norm(width, inner, activation=None), conv_norm(inner, inner, 5, groups=inner))
            if light
            else conv_norm(width, inner, 3)
            for width in (given, inner, inner)
        )
        self.join = nn.Sequential(conv_norm(given + 3 * inner, made // 2), conv_norm(made // 2, made))
        self.is_residual = given == made

    def forward(self, x):
        first = self.chain[0](x)
        second = self.chain[1](first)
        y = self.join(paddle.concat([x, first, second, self.chain[2](second)], 1))
        return x + y if self.is_residual else y


def backbone():
    def stage(given, *blocks):
        return nn.Sequential(conv_norm(given, given, 3, 2, None, groups=given), *blocks)

    return (
        nn.Sequential(Stem(), DenseBlock(32, 32, 64)),
        stage(64, DenseBlock(64, 48, 256)),
        stage(256, DenseBlock(256, 96, 512, light=True), DenseBlock(512, 96, 512, light=True)),
        stage(512, DenseBlock(512, 192, 1024, light=True)),
    )


class Mix(nn.Layer):
    """A cross-stage block, with its RepVGG layers folded as they are for export."""

    def __init__(self):
        super().__init__()
        half = WIDTH // 2
        folded = [layer for _ in range(3) for layer in (nn.Conv2D(half, half, 3, padding=1), nn.Silu())]
        self.deep, self.shallow = nn.Sequential(silu_conv(2 * WIDTH, half), *folded), silu_conv(2 * WIDTH, half)
        self.last = silu_conv(half, WIDTH)

    def forward(self, x):
        return self.last(self.deep(x) + self.shallow(x))


class Encoder(nn.Layer):
    """Gives the cells of all levels in one sequence, and the prototypes that masks are made of."""

    def __init__(self):
        super().__init__()
        self.stages = nn.LayerList(backbone())
        self.entries = nn.LayerList(conv_norm(given, WIDTH, activation=None) for given in (256, 512, 1024))
        self.attention, self.dense = Attention(WIDTH, HEADS), perceptron(WIDTH, 1024, WIDTH, activation=nn.GELU)
        self.norms = nn.LayerList(nn.LayerNorm(WIDTH) for _ in range(2))
        self.positions = paddle.concat([sinusoids(axis, WIDTH // 2) for axis in cell_centres(LEVELS[-1]).T], -1)
        self.neck = PathAggregation(lambda: silu_conv(WIDTH, WIDTH), Mix, lambda: silu_conv(WIDTH, WIDTH, 3, 2))
        self.exits = nn.LayerList(conv_norm(WIDTH, WIDTH, activation=None) for _ in LEVELS)
        self.from_fine, self.from_middle = silu_conv(WIDTH, 64, 3), nn.Sequential(silu_conv(WIDTH, 64, 3), double())
        self.from_coarse = nn.Sequential(silu_conv(WIDTH, 64, 3), double(), silu_conv(64, 64, 3), double())
        self.from_levels, self.from_finest = nn.Sequential(silu_conv(64, 32, 3), double()), silu_conv(64, 32, 3)
        self.prototypes = nn.Sequential(silu_conv(32, 32, 3), nn.Conv2D(32, PROTOTYPES, 1))

    def attend(self, coarse):
        x = coarse.flatten(2).transpose([0, 2, 1])
        x = self.norms[0](x + self.attention(x, self.positions))
        return self.norms[1](x + self.dense(x)).transpose([0, 2, 1]).reshape([-1, WIDTH, LEVELS[-1], LEVELS[-1]])

    def forward(self, image):
        finest = self.stages[0](image)
        fine = self.stages[1](finest)
        middle = self.stages[2](fine)
        coarse = self.attend(self.entries[2](self.stages[3](middle)))
        fine, middle, coarse = self.neck(self.entries[0](fine), self.entries[1](middle), coarse)
        cells = [layer(x).flatten(2).transpose([0, 2, 1]) for layer, x in zip(self.exits, (fine, middle, coarse))]
        merged = self.from_levels(self.from_fine(fine) + self.from_middle(middle) + self.from_coarse(coarse))
        return paddle.concat(cells, 1), self.prototypes(merged + self.from_finest(finest))


class DeformableAttention(nn.Layer):
    """Each head of each query samples a few points of each level, in and around the query's box."""

    def __init__(self):
        super().__init__()
        samples = HEADS * len(LEVELS) * POINTS
        self.offsets, self.weights = nn.Linear(WIDTH, 2 * samples), nn.Linear(WIDTH, samples)
        self.value, self.output = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)

    def sample(self, values, grids, level):
        image = values.transpose([0, 2, 1]).reshape([-1, WIDTH // HEADS, LEVELS[level], LEVELS[level]])
        grid = grids[:, :, :, level].transpose([0, 2, 1, 3, 4]).flatten(0, 1)
        return functional.grid_sample(image, grid, align_corners=False)

    def forward(self, queries, boxes, cells):
        offsets = self.offsets(queries).reshape([0, 0, HEADS, len(LEVELS), POINTS, 2])
        boxes = boxes.reshape([0, 0, 1, 1, 1, 4])
        grids = 2 * (boxes[..., :2] + offsets / POINTS * boxes[..., 2:] * 0.5) - 1
        values = self.value(cells).split([side * side for side in LEVELS], 1)
        samples = paddle.stack([self.sample(x, grids, level) for level, x in enumerate(values)], -2).flatten(-2)
        weights = functional.softmax(self.weights(queries).reshape([0, 0, HEADS, len(LEVELS) * POINTS]))
        weights = weights.transpose([0, 2, 1, 3]).reshape([-1, 1, QUERIES, len(LEVELS) * POINTS])
        return self.output((samples * weights).sum(-1).reshape([-1, WIDTH, QUERIES]).transpose([0, 2, 1]))


class DecoderLayer(nn.Layer):
    def __init__(self):
        super().__init__()
        self.attention, self.deformable = Attention(WIDTH, HEADS), DeformableAttention()
        self.dense, self.norms = perceptron(WIDTH, 1024, WIDTH), nn.LayerList(nn.LayerNorm(WIDTH) for _ in range(3))

    def forward(self, x, positions, boxes, cells):
        x = self.norms[0](x + self.attention(x, positions))
        x = self.norms[1](x + self.deformable(x + positions, boxes, cells))
        return self.norms[2](x + self.dense(x))


def logit(x):
    x = x.clip(0.0, 1.0)
    return paddle.log(x.clip(min=1e-5) / (1 - x).clip(min=1e-5))


def rows_of(x, index):
    images = paddle.arange(index.shape[0]).unsqueeze(-1).tile([1, index.shape[1]])
    return paddle.gather_nd(x, paddle.stack([images, index], -1))


def boxes_around(masks):
    """The centre and the size of each mask, as shares of the image."""
    steps = paddle.arange(MASK_SIDE, dtype="float32")
    down, across = paddle.meshgrid(steps, steps)
    inside = [axis * masks.astype("float32") for axis in (across, down)]
    low = paddle.stack([paddle.where(masks, x, paddle.full([1], 1e8)).flatten(-2).min(-1) for x in inside], -1)
    high = paddle.stack([x.flatten(-2).max(-1) + 1 for x in inside], -1)
    is_seen = masks.any([2, 3]).unsqueeze(2).astype("float32")
    return paddle.concat([(low + high) / 2, high - low], -1) * is_seen / MASK_SIDE


class Decoder(nn.Layer):
    def __init__(self):
        super().__init__()
        centres = np.concatenate([cell_centres(side) / side for side in LEVELS])
        self.is_inner = paddle.to_tensor((abs(centres - 0.5) < 0.49).all(-1).reshape(1, -1, 1))
        self.propose, self.norm = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.LayerNorm(WIDTH)), nn.LayerNorm(WIDTH)
        self.layers, self.place = nn.LayerList(DecoderLayer() for _ in range(LAYERS)), perceptron(4, 2 * WIDTH, WIDTH)
        self.classes, self.refine = nn.Linear(WIDTH, CLASSES), perceptron(WIDTH, WIDTH, WIDTH, 4)
        self.recipe = perceptron(WIDTH, WIDTH, WIDTH, PROTOTYPES)

    def masks(self, x, prototypes):
        return paddle.bmm(self.recipe(self.norm(x)), prototypes.flatten(2)).reshape([0, 0, MASK_SIDE, MASK_SIDE])

    def forward(self, cells, prototypes):
        proposals = self.propose(paddle.where(self.is_inner, cells, paddle.zeros([1])))
        x = rows_of(proposals, self.classes(proposals).max(-1).topk(QUERIES, 1)[1])
        boxes = functional.sigmoid(logit(boxes_around(self.masks(x, prototypes) > 0)))
        for layer in self.layers:
            x = layer(x, self.place(boxes), boxes, cells)
            boxes = functional.sigmoid(self.refine(x) + logit(boxes))
        return boxes, self.classes(self.norm(x)), self.masks(x, prototypes)


class MaskRTDETR(nn.Layer):
    def __init__(self):
        super().__init__()
        self.encoder, self.decoder = Encoder(), Decoder()

    def forward(self, image, im_shape, scale_factor):
        boxes, logits, masks = self.decoder(*self.encoder(image))
        original = paddle.floor(im_shape / scale_factor + 0.5)
        centres, sizes = boxes.split(2, -1)
        corners = paddle.concat([centres - sizes / 2, centres + sizes / 2], -1) * original.flip(1).tile([1, 2])
        scores, best = functional.sigmoid(logits).flatten(1).topk(KEPT)
        labels, queries = best % CLASSES, best // CLASSES
        masks = functional.interpolate(rows_of(masks, queries), original[0].astype("int32"), mode="bilinear")
        masks = (functional.sigmoid(masks) > 0.5).astype("float32").flatten(0, 1).astype("int32")
        table = [labels.unsqueeze(-1).astype("float32"), scores.unsqueeze(-1), rows_of(corners, queries)]
        return paddle.concat(table, -1).reshape([-1, 6]), paddle.full([1], KEPT, "int32"), masks


def main(out):
    rng = np.random.default_rng(0)
    net, shape = randomise(MaskRTDETR(), rng), np.float32([[SIDE, SIDE]])
    rescale(net.decoder.classes, 1, -4)
    for layer in net.decoder.layers:  # Else the queries all become alike, and rounding decides which are kept.
        for last in (layer.attention.output, layer.deformable.output, layer.dense[-1]):
            rescale(last, 0.2, 0)
    inputs = {"image": picture(rng, SIDE, SIDE), "im_shape": shape, "scale_factor": shape / np.float32(PHOTOGRAPH)}
    calibrate(net.encoder, inputs["image"])
    save(net, f"{out}/mask-rtdetr", inputs)


if __name__ == "__main__":
    main(sys.argv[1])
