"""Reads unseen lines of text with PP-OCRv4's recogniser in each precision, and compares the text with float32's."""

import argparse
import time
from pathlib import Path

import numpy as np

import oarlock

CALIBRATING, BATCH, ROUNDS = 100, 6, 10


def read(model, lines):
    """Each line as its characters' numbers, decoded as CTC is."""
    for first in range(0, len(lines), BATCH):
        for best in model.predict([lines[first : first + BATCH]])[0].argmax(-1):
            yield tuple(best[(best != 0) & (np.diff(best, prepend=0) != 0)])


def seconds(models, batch):
    """The median of each model's best round. They take turns."""

    def once(model):
        start = time.perf_counter()
        model.predict([batch])
        return time.perf_counter() - start

    return np.min([[np.median([once(model) for _ in range(9)]) for model in models] for _ in range(ROUNDS)], 0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="as prepare.py left it; it is only read")
    parser.add_argument("--tolerances", type=float, nargs="+", default=[0.02, 0.1])
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    path, lines = arguments.folder / "models" / "ocr-rec.pdmodel", np.load(arguments.folder / "models" / "lines.npy")
    samples, unseen = [[line[None]] for line in lines[:CALIBRATING]], lines[CALIBRATING:]

    precisions = {name: name for name in ("fp32", "fp16", "bf16")}
    for tolerance in arguments.tolerances:
        start = time.perf_counter()
        recipe = oarlock.quantize(oarlock.load(path, threads=arguments.threads), samples, tolerance)
        print(f"tolerance {tolerance}: {recipe}, found in {time.perf_counter() - start:.0f} s", flush=True)
        precisions[f"recipe {tolerance}"] = recipe

    models = [oarlock.load(path, threads=arguments.threads, precision=each) for each in precisions.values()]
    texts, times = [list(read(model, unseen)) for model in models], seconds(models, unseen[:BATCH])
    print(f"{'':14}{'ms a batch':>12}{'speed-up':>10}{'lines as in fp32':>18}")
    for name, text, taken in zip(precisions, texts, times):
        same = np.mean([ours == theirs for ours, theirs in zip(text, texts[0])])
        print(f"{name:14}{taken * 1e3:12.2f}{times[0] / taken:10.2f}{same:18.1%}")


if __name__ == "__main__":
    main()
