"""picodet.py OUT: saves the detector PicoDet-S, suppression included, with seeded random weights."""

import sys

import numpy as np
import paddle
from blocks import LCNet, PathAggregation, cell_centres, conv_norm, separable
from paddle import nn
from paddle.base.layer_helper import LayerHelper
from paddle.nn import functional
from saving import calibrate, picture, randomise, rescale, save

SIDE, STRIDES, WIDTH, CLASSES, BINS = 416, (8, 16, 32, 64), 96, 80, 8
SUPPRESSION = {"score_threshold": 0.005, "nms_top_k": 1000, "nms_threshold": 0.6, "keep_top_k": 100}


def halve():
    return separable(WIDTH, WIDTH, 5, 2)


def mix():
    return nn.Sequential(separable(2 * WIDTH, 2 * WIDTH, 5), separable(2 * WIDTH, WIDTH, 5))


class Head(nn.Layer):
    """For each cell of one level: its classes' scores, and its distances to a box's four sides."""

    def __init__(self):
        super().__init__()
        self.trunk = nn.Sequential(separable(WIDTH, WIDTH, 5), separable(WIDTH, WIDTH, 5))
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2D(1), nn.Conv2D(WIDTH, WIDTH, 1), nn.Sigmoid())
        self.gated = conv_norm(WIDTH, WIDTH, activation=nn.Hardswish)
        self.classes, self.sides = nn.Conv2D(WIDTH, CLASSES, 1), nn.Conv2D(WIDTH, 4 * BINS, 1)
        depthwise = conv_norm(WIDTH, WIDTH, 5, activation=nn.Hardswish, groups=WIDTH)
        self.quality = nn.Sequential(depthwise, conv_norm(WIDTH, 1, activation=nn.Sigmoid))
        self.bins = paddle.arange(BINS, dtype="float32").unsqueeze(1)

    def forward(self, x):
        x = self.trunk(x)
        gated, cells = self.gated(x * self.gate(x)), x.shape[2] * x.shape[3]
        scores = (functional.sigmoid(self.classes(gated)) * self.quality(x) + 1e-9).sqrt()
        distances = functional.softmax(self.sides(gated).transpose([0, 2, 3, 1]).reshape([-1, BINS])) @ self.bins
        return scores.reshape([-1, CLASSES, cells]), distances.reshape([-1, cells, 4])


class Boxes(nn.Layer):
    def __init__(self):
        super().__init__()
        self.backbone, self.neck = LCNet(0.75), PathAggregation(nn.Identity, mix, halve)
        self.entries = nn.LayerList(conv_norm(each, WIDTH, activation=nn.Hardswish) for each in self.backbone.widths)
        self.top_of_entry, self.top_of_neck, self.heads = halve(), halve(), nn.LayerList(Head() for _ in STRIDES)
        centres = [cell_centres(-(-SIDE // stride)) for stride in STRIDES]
        self.centres = paddle.to_tensor(np.concatenate(centres), "float32")
        self.strides = paddle.to_tensor(np.repeat(STRIDES, list(map(len, centres)))[:, None], "float32")

    def forward(self, image):
        entered = [entry(x) for entry, x in zip(self.entries, self.backbone(image))]
        levels = self.neck(*entered)
        levels = [*levels, self.top_of_entry(entered[-1]) + self.top_of_neck(levels[-1])]
        scores, distances = zip(*[head(x) for head, x in zip(self.heads, levels)])
        before, after = paddle.split(paddle.concat(distances, 1), 2, -1)
        return paddle.concat([self.centres - before, self.centres + after], -1) * self.strides, paddle.concat(scores, 2)


def suppress(boxes, scores):
    """Paddle has this op, but no function for it."""
    helper = LayerHelper("multiclass_nms3")
    kept, index, count = map(helper.create_variable_for_type_inference, ("float32", "int32", "int32"))
    helper.append_op(
        type="multiclass_nms3",
        inputs={"BBoxes": boxes, "Scores": scores},
        outputs={"Out": kept, "Index": index, "NmsRoisNum": count},
        attrs={"background_label": -1, "nms_eta": 1.0, "normalized": True, **SUPPRESSION},
    )
    return kept, count


class PicoDet(nn.Layer):
    def __init__(self):
        super().__init__()
        self.boxes = Boxes()

    def forward(self, image, scale_factor):
        boxes, scores = self.boxes(image)
        down, across = paddle.split(scale_factor, 2, -1)
        return suppress(boxes / paddle.concat([across, down, across, down], -1).reshape([-1, 1, 4]), scores)


def main(out):
    rng = np.random.default_rng(0)
    net, image = randomise(PicoDet(), rng), picture(rng, SIDE, SIDE)
    for head in net.boxes.heads:  # A few scores are high, and most pass the threshold only just, if at all.
        rescale(head.classes, 2, -10)
    calibrate(net.boxes, image)
    inputs = {"image": image, "scale_factor": np.float32([[SIDE / 480, SIDE / 640]])}
    save(net, f"{out}/picodet", inputs)


if __name__ == "__main__":
    main(sys.argv[1])
