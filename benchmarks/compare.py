"""Times oarlock beside its peers on the same work, and checks every engine's answers.

Each engine has a process of its own, and they take turns. An engine's time is the median of its best round.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import engines
from folder import HERE, make, python_of
from turns import Died, Worker

WORKLOADS = ["ocr-det", "ocr-rec", "ocr-cls", "mobilenetv3", "resnet50", "vgg16", "bert", "lm-train"]
PEERS = [name for name in engines.INFERENCE if name != "oarlock"]
TOLERANCE = 1e-3


class Contestant:
    """A worker process. `figures` has its results so far, or only a "failure"."""

    def __init__(self, name, model, arguments, stack):
        python = sys.executable if name == "oarlock" else python_of(arguments.folder, name)
        scratch = stack.enter_context(tempfile.TemporaryDirectory())
        settings = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS"], str(arguments.threads))
        settings["FLAGS_enable_pir_api"] = "0"  # Paddle 3 is given the same ProgramDesc files as Paddle 2.
        if arguments.cold:
            settings["OARLOCK_CACHE_DIR"] = f"{scratch}/kernels"
        start = time.perf_counter()
        command = [python, HERE / "worker.py", name, model, str(arguments.threads)]
        self._worker = Worker(stack, command, settings, scratch)
        self.figures = {}
        if self._checked(self._worker.listen):
            self.figures["first_answer_seconds"] = time.perf_counter() - start

    def take_turn(self, seconds):
        if "failure" not in self.figures and (reply := self._checked(lambda: self._worker.ask(seconds))):
            best = min(reply["seconds"], self.figures.get("seconds", reply["seconds"]))
            self.figures |= reply | {"seconds": best}

    def _checked(self, get_reply):
        try:
            reply = get_reply()
        except Died as death:
            self.figures = {"failure": " ".join([str(death), *death.log.strip().splitlines()[-1:]])[:200]}
            return None
        if not reply["error"] <= TOLERANCE:
            self.figures = {"failure": f"wrong answer, off by {reply['error']:.1e}"}
            return None
        return reply


def files_of(workload, folder, scratch):
    """The file that each engine is given. Those that read ONNX take its twin."""
    if workload == "lm-train":
        make(folder, "paddle2", "language_model.py", scratch)
        return dict.fromkeys(engines.TRAINING, Path(scratch, "lm-train.main"))
    models = folder.absolute() / "models"
    files = {name: models / f"{workload}.pdmodel" for name in engines.INFERENCE if name != "mindspore"}
    if (mindir := models / f"{workload}-mindir.mindir").exists():
        files |= {"oarlock": mindir, "mindspore": mindir}
    return files


def compare(workload, arguments):
    with ExitStack() as stack:
        files = files_of(workload, arguments.folder, stack.enter_context(tempfile.TemporaryDirectory()))
        if not arguments.cold:
            with ExitStack() as rehearsal:  # Fills the kernel cache.
                Contestant("oarlock", files["oarlock"], arguments, rehearsal)
        names = [name for name in ("oarlock", *arguments.peers) if name in files]
        field = {name: Contestant(name, files[name], arguments, stack) for name in names}
        for _ in range(arguments.rounds):
            for contestant in field.values():
                contestant.take_turn(arguments.seconds)
        return {name: contestant.figures for name, contestant in field.items()}


def lead(results):
    """The fastest peer's time over oarlock's, if both have one."""
    times = {name: figures["seconds"] for name, figures in results.items() if "seconds" in figures}
    ours = times.pop("oarlock", None)
    return min(times.values()) / ours if ours and times else None


def show(workload, results):
    print(f"{workload:14}{'ms a run':>12}{'first answer, s':>18}{'peak MB':>10}{'error':>10}")
    for name, row in results.items():
        cells = row.get("failure") or (
            f"{row['seconds'] * 1e3:12.2f}{row['first_answer_seconds']:18.2f}"
            f"{row['peak_bytes'] / 1e6:10.0f}{row['error']:10.0e}"
        )
        print(f"  {name:12}{cells}")
    if ratio := lead(results):
        print(f"  oarlock runs at {ratio:.2f} times the fastest peer's speed")
    print(flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="as prepare.py left it; it is only read")
    parser.add_argument("workloads", nargs="*", metavar="workload", help=f"by default all: {', '.join(WORKLOADS)}")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.5, help="of one engine's turn")
    parser.add_argument("--cold", action="store_true", help="start oarlock with an empty kernel cache")
    parser.add_argument("--json", type=Path, help="also write the figures here")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(WORKLOADS):
        parser.error(f"there is no workload {min(unknown)}")
    if min(arguments.threads, arguments.rounds) < 1:
        parser.error("--threads and --rounds must be at least 1")

    everything = {}
    for workload in arguments.workloads or WORKLOADS:
        everything[workload] = compare(workload, arguments)
        show(workload, everything[workload])
    if all(leads := [lead(results) for results in everything.values()]):
        print(f"geometric mean: {statistics.geometric_mean(leads):.2f} times the fastest peer's speed")
    if arguments.json:
        arguments.json.write_text(json.dumps(everything, indent=2))
    return any("failure" in row for results in everything.values() for row in results.values())


if __name__ == "__main__":
    sys.exit(main())
