"""Teaches the demo's network, which knows one typeface, to read a seven-segment display.

    python tools/finetune_demo.py FOLDER      # needs only oarlock

It draws lines of digits into FOLDER, runs `oarlock finetune` there, and then reads the unseen lines again with the
weights file that this wrote. docs/training.md has the results.
"""

import itertools
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

import oarlock

HEIGHT, WIDTH, LONGEST, BLANK = 16, 64, 5, 10
COMMAND = (
    "oarlock finetune reader.json --loss ctc --blank 10 --feed train.npz --eval unseen.npz --batch-size 32 "
    "--steps 400 --warmup 20 --schedule cosine --seed 0 -o tuned.pdiparams"
)

# Each segment's ends, as (x, y) in a cell of 1 by 1, and the segments of each digit.
SEGMENTS = {
    "a": (0, 0, 1, 0), "b": (1, 0, 1, 0.5), "c": (1, 0.5, 1, 1), "d": (0, 1, 1, 1),
    "e": (0, 0.5, 0, 1), "f": (0, 0, 0, 0.5), "g": (0, 0.5, 1, 0.5),
}  # fmt: skip
DIGITS = ["abcdef", "bc", "abdeg", "abcdg", "bcfg", "acdfg", "acdefg", "abc", "abcdefg", "abcdfg"]


def draw(rng, digits):
    """Light on dark, with a size, a slant, a stroke and noise of its own. Unlit segments show faintly."""
    y, x = np.indices((HEIGHT, WIDTH))
    width, height, stroke, ghost = rng.uniform([5, 10, 0.9, 0], [7, 13, 1.5, 0.25])
    x = x + rng.uniform(0, 0.2) * (y - HEIGHT / 2) - rng.uniform(2, 5)
    y = y - rng.uniform(1, HEIGHT - 2 - height)
    image, pitch = np.zeros((HEIGHT, WIDTH)), width + rng.uniform(3.5, 4.5)
    for place, digit in enumerate(digits):
        for name, (x0, y0, x1, y1) in SEGMENTS.items():
            across, down = x - place * pitch, y
            distance = np.hypot(
                across - across.clip(x0 * width, x1 * width), down - down.clip(y0 * height, y1 * height)
            )
            image = np.maximum(image, (stroke - distance).clip(0, 1) * (1 if name in DIGITS[digit] else ghost))
    return (image + rng.normal(0, rng.uniform(0, 0.15), image.shape)).clip(0, 1).astype("float32")[None]


def samples(seed, count):
    rng = np.random.default_rng(seed)
    label = np.where(
        np.arange(LONGEST) < rng.integers(1, LONGEST + 1, (count, 1)), rng.integers(10, size=(count, LONGEST)), -1
    )
    return {"image": np.stack([draw(rng, row[row >= 0]) for row in label]), "label": label}


def share_read(model, data):
    texts = (
        [k for k, _ in itertools.groupby(best) if k != BLANK] for best in model.predict(data["image"])[0].argmax(2)
    )
    return np.mean([text == row[row >= 0].tolist() for text, row in zip(texts, data["label"])])


def main(folder):
    shutil.copytree(Path(oarlock.__file__).parent / "cli/digits", folder, dirs_exist_ok=True)
    np.savez(folder / "train.npz", **samples(0, 2000))
    np.savez(folder / "unseen.npz", **(unseen := samples(1, 1000)))
    print(COMMAND, flush=True)
    subprocess.run([sys.executable, "-m", *shlex.split(COMMAND)], cwd=folder, check=True)
    for weights in ("reader.pdiparams", "tuned.pdiparams"):
        model = oarlock.load(folder / "reader.json", folder / weights)
        print(f"{weights} reads {share_read(model, unseen):.1%} of the unseen lines exactly")


if __name__ == "__main__":
    main(Path(sys.argv[1])) if len(sys.argv) == 2 else sys.exit(__doc__)
