"""sparse_embedding.py OUT: saves the training programs of a bag of words whose large table is trained by lazy Adam."""

import sys
from pathlib import Path

import numpy as np
import paddle
from language_model import save, weight
from paddle import static
from paddle.nn import functional

WORDS, WIDTH, CLASSES, LENGTH, BATCH = 30_000, 128, 10, 32, 32


def build():
    words, labels = static.data("i0", [BATCH, LENGTH], "int64"), static.data("i1", [BATCH, 1], "int64")
    bags = functional.embedding(words, weight("embedding", WORDS, WIDTH), sparse=True).mean(1)
    loss = functional.cross_entropy(bags.tanh() @ weight("classes.w", WIDTH, CLASSES), labels)
    paddle.assign(loss, loss.block.create_var(name="loss", dtype="float32"))
    paddle.optimizer.Adam(1e-3, lazy_mode=True).minimize(loss)


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    feed = {"i0": rng.integers(0, WORDS, (BATCH, LENGTH)), "i1": rng.integers(0, CLASSES, (BATCH, 1))}
    save(Path(sys.argv[1]) / "sparse-train", build, feed)
