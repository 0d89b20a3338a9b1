"""Runs the kernel tests on a GPU, then races oarlock against PyTorch at batch 1 in fp16 or bf16.

It needs no network. The exit status is 1 if a test fails, an answer is wrong, or oarlock is the slower on any model.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import paddle_files
from networks import NETWORKS
from timing import median_milliseconds

import oarlock

HERE = Path(__file__).resolve().parent
TOLERANCES = {"fp16": 2e-2, "bf16": 6e-2}  # In bf16, BERT is out by 1.1e-2 on a CPU, which rounds fewer values.


def error(got, wanted):
    return np.abs(got - wanted).max() / np.abs(wanted).max()


def race(name, options, folder):
    """Whether oarlock is right, and no slower."""
    figures, path = folder / "rival.npz", folder / "model.pdmodel"
    arguments = [name, options.device, options.precision, str(options.runs), figures]
    if subprocess.call([options.torch, HERE / "rival.py", *arguments]):
        sys.exit(f"{options.torch} could not run PyTorch on {options.device}; name another Python with --torch")
    net, rival = NETWORKS[name](), dict(np.load(figures))
    paddle_files.save(net, path)
    model = oarlock.load(path, device=options.device, precision=options.precision)
    ours = median_milliseconds(lambda: model.predict(net.inputs), options.runs)
    wrong_by = error(model.predict(net.inputs)[0], rival["wanted"])
    is_right = wrong_by <= TOLERANCES[options.precision]
    timing = f"{ours:.3f} ms" if is_right else "is WRONG"
    print(f"{name}: oarlock {timing} (error {wrong_by:.1e}); ", end="")
    print(f"{rival['on']}: {rival['milliseconds']:.3f} ms (error {error(rival['got'], rival['wanted']):.1e})")
    return is_right and ours <= rival["milliseconds"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(NETWORKS), help=f"any of {', '.join(NETWORKS)}")
    parser.add_argument("--torch", default=sys.executable, help="a Python that has PyTorch and NumPy")
    parser.add_argument("--device", default="cuda:0", choices=["cuda:0", "cpu"], help="cpu only rehearses")
    parser.add_argument("--precision", default="fp16", choices=list(TOLERANCES))
    parser.add_argument("--runs", type=int, default=500)
    parser.add_argument("--no-tests", action="store_true")
    options = parser.parse_args()
    if not set(options.models) <= set(NETWORKS) or options.runs < 1:
        parser.error(f"the models are {', '.join(NETWORKS)}, and --runs must be positive")
    os.environ.pop("TRITON_INTERPRET", None)
    passed = True
    if options.device != "cpu" and not options.no_tests:
        tests = [sys.executable, "-m", "pytest", "-q", "-n", "auto", "--maxprocesses", "8", "tests/cuda"]
        passed = subprocess.call(tests, cwd=HERE.parents[1], env=os.environ | {"OARLOCK_TEST_GPU": "1"}) == 0
    for name in options.models:
        with tempfile.TemporaryDirectory() as folder:
            passed &= bool(race(name, options, Path(folder)))
    return not passed


if __name__ == "__main__":
    try:
        sys.exit(main())
    except oarlock.OarlockError as failure:
        sys.exit(str(failure))
