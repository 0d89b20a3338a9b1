"""Folders of inputs for the classifier, and a way to start processes that start Ray."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[2]


def write_inputs(folder, count):
    rng, feeds = np.random.default_rng(0), {}
    (folder / "odd").mkdir(parents=True)
    for n in range(count):
        name, rows = f"{'odd/' * (n % 2)}{n}.npz", 1 + n % 7
        feeds[name] = {"x": rng.standard_normal((rows, 4), np.float32), "offset": rng.integers(3, size=(rows, 1))}
        np.savez(folder / name, **feeds[name])
    return feeds


def contents(folder):
    """For comparing folders bit for bit."""
    found = {}
    for path in Path(folder).rglob("*.npz"):
        with np.load(path) as arrays:
            found[path.relative_to(folder).as_posix()] = [(k, x.dtype, x.shape, x.tobytes()) for k, x in arrays.items()]
    return found


def run_python(*arguments, cwd):
    """Ray changes the process that it runs in, and leaves files in the home folder, so it gets its own of each."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:  # Short, for the paths of Ray's sockets.
        path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        environment = os.environ | {"HOME": home, "RAY_TMPDIR": home, "PYTHONPATH": path}
        command = [sys.executable, *map(str, arguments)]
        done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done
