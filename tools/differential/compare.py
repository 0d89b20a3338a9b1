"""Runs recorded cases through oarlock, and reports every result that differs from the framework's.

    python -m tools.differential.compare FOLDER_OR_ARCHIVE [PATTERN ...] [--device reference]

A case is a folder:

    case.json       "kind", "inputs" (names) and "rtol". Kind "inference" adds "model" (a file) and "runs";
                    kind "training" adds "startup" and "main" (files), "fetch" (names) and "steps".
    inputs.npz      arrays named r<run>_i<n>, in the order of "inputs"
    expected.npz    arrays named r<run>_o<n>
    outputs.txt     optional: a line "o<n>  <expression>" for each output
    state.npz       training only: persistables to set after the startup program
    final.npz       training only: persistables after the last step
"""

import argparse
import fnmatch
import json
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

import oarlock
from oarlock import importers
from tools.differential import archives

HALF_RTOL = 4e-3  # A few units in the last place of a float16.


def mismatches(folder: Path, device: str = "cpu", **options: Any) -> list[str]:
    """A line for each result of the case that is wrong, or that oarlock fails to compute."""
    case = Case(folder, {"device": device, **options})
    try:
        return list(case.train() if case.settings["kind"] == "training" else case.infer())
    except Exception as error:
        return [_described(error)]


def difference(got: np.ndarray, want: np.ndarray, rtol: float) -> str | None:
    """Finite floats may differ by `rtol` of the largest one. Everything else must be equal."""
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return f"got {got.dtype}{list(got.shape)}, want {want.dtype}{list(want.shape)}"
    if want.dtype.kind == "c":
        got, want = (np.stack([z.real, z.imag]) for z in (got, want))
    is_float = want.dtype.kind == "f"
    exact = ~np.isfinite(want) if is_float else np.ones(want.shape, bool)
    if not np.array_equal(got[exact], want[exact], equal_nan=is_float):
        return f"got {got[exact][:8]}, want {want[exact][:8]}"
    rtol = max(rtol, HALF_RTOL) if want.dtype == np.float16 else rtol
    got, want = got[~exact].astype(np.float64), want[~exact].astype(np.float64)
    error = np.abs(got - want).max(initial=0) / np.abs(want).max(initial=1e-6)
    return None if error <= rtol else f"error {error:.1e} is over {rtol:.0e}"


class Case:
    def __init__(self, folder: Path, options: Mapping[str, Any]) -> None:
        self.folder, self.options = folder, options
        self.settings = json.loads((folder / "case.json").read_text())
        count = self.settings.get("runs") or self.settings["steps"]
        self.feeds = [dict(zip(self.settings["inputs"], run)) for run in self._runs("inputs.npz", "i", count)]
        self.expected = self._runs("expected.npz", "o", count)
        listing = folder / "outputs.txt"
        self.labels = listing.read_text().splitlines() if listing.exists() else []

    def infer(self) -> Iterator[str]:
        path = self.folder / self.settings["model"]
        try:
            found = list(self._check_runs(oarlock.load(path, **self.options).predict))
        except Exception as error:
            found = list(self._check_outputs_apart(path)) or [_described(error)]
        yield from found

    def train(self) -> Iterator[str]:
        startup, main = (oarlock.load_program(self.folder / self.settings[part]) for part in ("startup", "main"))
        executor = oarlock.Executor(main, startup=startup, **self.options)
        for name, value in self._arrays("state.npz").items():
            executor.scope[name] = value
        yield from self._check_runs(lambda feed: executor.run(feed, self.settings["fetch"]))
        for name, want in self._arrays("final.npz").items():
            if fault := difference(executor.scope[name], want, self.settings["rtol"]):
                yield f"final {name}: {fault}"

    def _check_runs(self, run: Callable[[Mapping[str, np.ndarray]], list[np.ndarray]]) -> Iterator[str]:
        results = [run(feed) for feed in self.feeds]  # All first, to catch a result that aliases a reused buffer.
        if len(results[0]) != len(self.expected[0]):
            yield f"got {len(results[0])} outputs, want {len(self.expected[0])}"
            return
        for n, outputs in enumerate(zip(*results)):
            yield from self._check_output(n, list(outputs))

    def _check_outputs_apart(self, path: Path) -> Iterator[str]:
        """Fetches one output at a time, so that an op that raises is named and hides no other fault."""
        program = oarlock.Program(importers.open_source(path))
        executor = oarlock.Executor(program, **self.options)
        for n, spec in enumerate(program.outputs):
            try:
                yield from self._check_output(n, [executor.run(feed, [spec.name])[0] for feed in self.feeds])
            except Exception as error:
                yield f"{self._label(n)}: {_described(error)}"

    def _check_output(self, n: int, by_run: list[np.ndarray]) -> Iterator[str]:
        for run, (got, wanted) in enumerate(zip(by_run, self.expected)):
            if fault := difference(got, wanted[n], self.settings["rtol"]):
                yield f"{self._label(n)}: run {run}: {fault}"
                return

    def _label(self, n: int) -> str:
        return self.labels[n] if n < len(self.labels) else f"o{n}"

    def _runs(self, file: str, letter: str, count: int) -> list[list[np.ndarray]]:
        arrays = self._arrays(file)
        width = sum(key.startswith(f"r0_{letter}") for key in arrays)
        return [[arrays[f"r{run}_{letter}{n}"] for n in range(width)] for run in range(count)]

    def _arrays(self, file: str) -> dict[str, np.ndarray]:
        with np.load(self.folder / file) as arrays:
            return dict(arrays)


def _described(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", type=Path, help="a case, a folder of cases or a .tar.xz of them")
    parser.add_argument("patterns", nargs="*", default=["*"], help="names of the cases to run, as in 'pir-*'")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root = archives.unpack(args.cases, Path(scratch)) if args.cases.is_file() else args.cases
        folders = [path.parent for path in sorted(root.rglob("case.json"))]
        folders = [folder for folder in folders if any(fnmatch.fnmatch(folder.name, p) for p in args.patterns)]
        failed = 0
        for folder in folders:
            found = mismatches(folder, args.device)
            failed += bool(found)
            for line in found:
                print(f"{folder.name} {line}", flush=True)
    print(f"{len(folders) - failed} of {len(folders)} cases pass on {args.device}")
    return int(failed > 0 or not folders)


if __name__ == "__main__":
    sys.exit(main())
