"""Trains the model behind `oarlock demo`, which reads a line of digits of any length.

    python tools/train_demo.py      # needs paddlepaddle 3.2.2 and pillow; a few minutes on one core

It draws its own training data, and writes the model, the demo's input, and Paddle's answer for the tests.
"""

import itertools
from functools import cache
from pathlib import Path

import numpy as np
import paddle
from paddle import nn
from PIL import Image, ImageDraw, ImageFont

ROOT = Path(__file__).resolve().parent.parent
HEIGHT, WIDTH, LONGEST = 16, 64, 5
BLANK = 10  # The class for "no digit here", in connectionist temporal classification.
STEPS, BATCH = 1200, 32
FINE = 3  # Lines are drawn this much larger, and shrunk.


class Reader(nn.Layer):
    """Images [n, 1, 16, width] to logits [n, width / 4, 11]."""

    def __init__(self):
        super().__init__()

        def block(inputs, outputs, kernel=3, padding=1):
            conv = nn.Conv2D(inputs, outputs, kernel, padding=padding, bias_attr=False)
            return nn.Sequential(conv, nn.BatchNorm2D(outputs), nn.ReLU())

        self.features = nn.Sequential(
            block(1, 16), nn.MaxPool2D(2), block(16, 32), nn.MaxPool2D(2), block(32, 64, (4, 3), (0, 1))
        )
        self.classify = nn.Linear(64, BLANK + 1)

    def forward(self, image):
        return self.classify(self.features(image).squeeze(2).transpose([0, 2, 1]))


@cache
def font(size):
    return ImageFont.load_default(size)


def draw(rng, text, width=WIDTH, noise=0.15):
    """White digits on black, each of its own size, weight and height, on a slanted line."""
    image = Image.new("L", (width * FINE, HEIGHT * FINE))
    pen, left = ImageDraw.Draw(image), rng.uniform(1, 4) * FINE
    for digit in text:
        face, baseline = font(int(rng.integers(13 * FINE, 18 * FINE))), rng.uniform(13.5, 15) * FINE
        pen.text((left, baseline), digit, 255, face, anchor="ls", stroke_width=int(rng.integers(2)))
        left += face.getlength(digit) + rng.uniform(0, 2) * FINE
    slant = rng.uniform(-0.2, 0.2)
    image = image.transform(image.size, Image.AFFINE, (1, slant, -slant * image.height / 2, 0, 1, 0), Image.BILINEAR)
    pixels = np.asarray(image.reduce(FINE)) / 255 + rng.normal(0, rng.uniform(0, noise), (HEIGHT, width))
    return pixels.clip(0, 1).astype("float32")[None]


def examples(rng, count):
    labels, lengths = rng.integers(0, 10, (count, LONGEST), "int32"), rng.integers(1, LONGEST + 1, count)
    texts = ["".join(map(str, label[:length])) for label, length in zip(labels, lengths)]
    return texts, [paddle.to_tensor(x) for x in (np.stack([draw(rng, text) for text in texts]), labels, lengths)]


def decode(scores):
    return "".join(str(best) for best, _ in itertools.groupby(scores.argmax(-1)) if best != BLANK)


def train(net, rng):
    rate = paddle.optimizer.lr.CosineAnnealingDecay(5e-3, STEPS)
    optimizer = paddle.optimizer.Adam(rate, parameters=net.parameters())
    columns = paddle.full([BATCH], WIDTH // 4, "int64")
    for step in range(1, STEPS + 1):
        _, (images, labels, lengths) = examples(rng, BATCH)
        loss = nn.functional.ctc_loss(net(images).transpose([1, 0, 2]), labels, columns, lengths, BLANK)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        rate.step()
        if step % 200 == 0:
            print(f"step {step}: loss {float(loss):.4f}", flush=True)


def main():
    paddle.seed(0)
    rng, net = np.random.default_rng(0), Reader()
    train(net, rng)
    model = nn.Sequential(net, nn.Softmax())
    model.eval()
    texts, (images, _, _) = examples(rng, 1000)
    right = sum(decode(scores) == text for scores, text in zip(model(images).numpy(), texts))
    print(f"reads {right} of {len(texts)} new lines exactly")

    line, folder = draw(rng, "314159", width=72, noise=0.05)[None], ROOT / "src/oarlock/cli/digits"
    np.save(folder / "line.npy", line)
    np.save(ROOT / "tests/api/fixtures/digits_scores.npy", model(paddle.to_tensor(line)).numpy())
    spec = paddle.static.InputSpec([None, 1, HEIGHT, None], "float32", "image")
    paddle.jit.save(paddle.jit.to_static(model, input_spec=[spec], full_graph=True), str(folder / "reader"))
    (folder / "reader.pdiparams.info").unlink(missing_ok=True)


if __name__ == "__main__":
    main()
