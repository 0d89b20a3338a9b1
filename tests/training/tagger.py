"""The small network that `fixtures/make.py` saves in each format, and what Paddle recorded of its training."""

from pathlib import Path

import numpy as np

import oarlock

FIXTURES = Path(__file__).parent / "fixtures"
PDMODEL, PIR, MINDIR = FILES = [FIXTURES / f"tagger.{suffix}" for suffix in ("pdmodel", "json", "mindir")]
RECORDED = dict(np.load(FIXTURES / "tagger.npz"))
RATE = 0.05
STATISTICS = {"norm.mean", "norm.variance"}


def batch(loss):
    return {"x": RECORDED["x"], "label": RECORDED[f"{loss} label"]}


def outputs(path):
    """The names of the softmax, the sigmoid and the plain scores."""
    return [spec.name for spec in oarlock.load_program(path).outputs]


def tuner(path=PDMODEL, *arguments, device="reference", **options):
    startup, main = oarlock.trainable(path, *arguments, **options)
    return oarlock.Executor(main, startup, device=device, seed=0)
