"""The folder that `prepare.py` fills: a Python environment for each peer, and `models/`."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from workloads import WORKLOADS

HERE = Path(__file__).resolve().parent


def python_of(folder, environment):
    python = Path(folder).absolute() / environment / "bin" / "python"
    if not python.exists():
        sys.exit(f"{python} is missing: run `python {HERE / 'prepare.py'} {folder}` first")
    return python


def model_of(folder, name):
    suffix = ".onnx" if name in WORKLOADS and WORKLOADS[name].is_onnx else ".pdmodel"
    model = Path(folder).absolute() / "models" / f"{name}{suffix}"
    if not model.exists():
        sys.exit(f"{model} is missing: run `python {HERE / 'prepare.py'} {folder}` first")
    return model


def recorded(model):
    """A model's inputs, and its framework's outputs for them."""
    arrays = np.load(model.with_suffix(".check.npz"))
    return [[arrays[f"{side}{n}"] for n in range(sum(name[0] == side for name in arrays))] for side in "io"]


def make(folder, environment, script, *arguments):
    """Runs one of the scripts in `models/` with a framework, whose chatter is shown only if it fails."""
    command = [python_of(folder, environment), HERE / "models" / script, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"})
    if done.returncode:
        sys.exit(f"{script} failed:\n{done.stderr}")


def memory(field):
    """Bytes, by Linux's name: VmRSS now, or VmHWM at most."""
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status[field].split()[0]) * 1024
