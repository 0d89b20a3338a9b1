"""A model that is large enough to be shared among threads, and whose weights stay in their file."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np

from tests.importers.paddle_programs import inference, op, record, variable

WIDTH = 192
WEIGHTS = np.random.default_rng(0).standard_normal((WIDTH, WIDTH), np.float32) / 14
PARAMS = record(WEIGHTS)
PROGRAM = inference(
    [*(variable(name, (-1, WIDTH)) for name in "xaby"), variable("w", WEIGHTS.shape, persistable=True)],
    [
        op("matmul_v2", {"X": "x", "Y": "w"}, {"Out": "a"}),
        op("relu", {"X": "a"}, {"Out": "b"}),
        op("matmul_v2", {"X": "b", "Y": "w"}, {"Out": "y"}),
    ],
)
ENDLESS = inference(
    [variable("x", (256, 256)), variable("y", (256, 256)), variable("on", (1,), "bool")],
    [
        op("fill_constant", {}, {"Out": "on"}, shape=[1], dtype=0, value=1.0),
        op("assign", {"X": "x"}, {"Out": "y"}),
        op("while", {"Condition": "on", "X": "y on"}, {"Out": "y"}, sub_block=1),
    ],
    ([], [op("tanh", {"X": "y"}, {"Out": "y"})]),
)


def rows(count):
    return np.random.default_rng(count).standard_normal((count, WIDTH), np.float32)


def check(model, count=150):
    (y,) = model.predict(rows(count))
    np.testing.assert_allclose(y, np.maximum(rows(count) @ WEIGHTS, 0) @ WEIGHTS, atol=1e-4)
    return y


def save(folder):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "net.pdmodel").write_bytes(PROGRAM)
    (folder / "net.pdiparams").write_bytes(PARAMS)
    return folder / "net.pdmodel"


def start(script, **environment):
    """A new Python, which has oarlock and this module's names."""
    code = f"import oarlock\nfrom tests.safety.models import *\n{textwrap.dedent(script)}"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(
        [sys.executable, "-c", code], cwd=Path(__file__).parents[2], env=os.environ | environment, **pipes
    )


def finish(process):
    """What it printed. It must end well, and say nothing else."""
    try:
        output, errors = process.communicate(timeout=240)
    finally:
        process.kill()
    assert (process.returncode, errors) == (0, ""), f"status {process.returncode}: {errors}"
    return output
