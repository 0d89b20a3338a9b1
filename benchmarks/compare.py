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
from answers import MOST_ERROR_OVER_PEER, ROUGH_TOLERANCE, TOLERANCE
from folder import HERE, make, model_of, python_of
from turns import Died, Worker
from workloads import GROUPS, WORKLOADS

PEERS = [name for name in engines.INFERENCE if name != "oarlock"]


class Contestant:
    """A worker process. `figures` has its results so far, or only a "failure"."""

    def __init__(self, name, model, setup, arguments, stack):
        python = sys.executable if name == "oarlock" else python_of(arguments.folder, name.removesuffix("-plain"))
        scratch = stack.enter_context(tempfile.TemporaryDirectory())
        settings = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS"], str(setup.threads_each))
        settings["FLAGS_enable_pir_api"] = "0"  # Paddle 3 is given the same ProgramDesc files as Paddle 2.
        if arguments.cold:
            settings["OARLOCK_CACHE_DIR"] = f"{scratch}/kernels"
        start = time.perf_counter()
        command = [python, HERE / "worker.py", name, model, json.dumps(vars(setup))]
        self._worker, self._is_rough = Worker(stack, command, settings, scratch), setup.is_rough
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
        if not (self._is_rough or reply["error"] <= TOLERANCE):
            self.figures = {"failure": f"wrong answer, off by {reply['error']:.1e}"}
            return None
        return reply


def files_of(setup, folder, scratch):
    """The file that each engine is given. Those that read ONNX take its twin."""
    if setup.workload.trains:
        make(folder, "paddle2", setup.workload.script, scratch)
        return dict.fromkeys(engines.TRAINING, Path(scratch, f"{setup.name}.main"))
    model = model_of(folder, setup.name)
    files = {name: model for name in engines.INFERENCE if name != "mindspore"}
    if (mindir := model.with_name(f"{setup.name}-mindir.mindir")).exists():
        files |= {"oarlock": mindir, "mindspore": mindir}
    return files


def compare(setup, arguments):
    with ExitStack() as stack:
        files = files_of(setup, arguments.folder, stack.enter_context(tempfile.TemporaryDirectory()))
        if not arguments.cold:
            with ExitStack() as rehearsal:  # Fills the kernel cache.
                Contestant("oarlock", files["oarlock"], setup, arguments, rehearsal)
        names = [name for name in ("oarlock", *arguments.peers) if name in files and engines.can_enter(name, setup)]
        field = {name: Contestant(name, files[name], setup, arguments, stack) for name in names}
        for _ in range(arguments.rounds):
            for contestant in field.values():
                contestant.take_turn(arguments.seconds)
        return judged({name: contestant.figures for name, contestant in field.items()})


def judged(results):
    """Marks the times that lower precision has bought with too large an error. They are shown, but do not count."""
    for row in results.values():
        if counts(row) and not row["error"] <= ROUGH_TOLERANCE:
            row["objection"] = f"the error is over {ROUGH_TOLERANCE}"
    ours, best = results["oarlock"], fastest_peer(results)
    if counts(ours) and best and ours["error"] > max(TOLERANCE, MOST_ERROR_OVER_PEER * best["error"]):
        ours["objection"] = f"the error is over {MOST_ERROR_OVER_PEER} times the fastest peer's"
    return results


def counts(row):
    return "failure" not in row and "objection" not in row


def fastest_peer(results):
    peers = [row for name, row in results.items() if name != "oarlock" and counts(row)]
    return min(peers, key=lambda row: row["seconds"], default=None)


def lead(results):
    """The fastest peer's time over oarlock's, if both have one that counts."""
    ours, best = results["oarlock"], fastest_peer(results)
    return best["seconds"] / ours["seconds"] if best and counts(ours) else None


def show(workload, results):
    print(f"{workload:16}{'ms an answer':>14}{'first answer, s':>18}{'peak MB':>10}{'error':>10}")
    for name, row in results.items():
        cells = row.get("failure") or (
            f"{row['seconds'] * 1e3:14.2f}{row['first_answer_seconds']:18.2f}"
            f"{row['peak_bytes'] / 1e6:10.0f}{row['error']:10.1e}"
        )
        print(f"  {name:14}{cells}" + (f"  does not count: {row['objection']}" if "objection" in row else ""))
    if ratio := lead(results):
        print(f"  oarlock runs at {ratio:.2f} times the fastest peer's speed")
    print(flush=True)


def chosen(arguments, parser):
    """The workloads that were asked for. Training has one caller and one precision, so a group may lose it."""
    can_train, names = arguments.precision == "fp32" and arguments.callers == 1, []
    for name in arguments.workloads or ["usual"]:
        if name in GROUPS:
            names += [each for each, workload in GROUPS[name].items() if can_train or not workload.trains]
        elif name not in WORKLOADS:
            parser.error(f"there is no workload {name}")
        elif WORKLOADS[name].trains and not can_train:
            parser.error(f"{name} takes neither --precision nor --callers")
        else:
            names.append(name)
    return list(dict.fromkeys(names))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="as prepare.py left it; it is only read")
    groups = "; ".join(f"{name} ({', '.join(group)})" for name, group in GROUPS.items())
    parser.add_argument("workloads", nargs="*", metavar="workload", help=f"or group, by default the first: {groups}")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--callers", type=int, default=1, help="threads that call one loaded model at once")
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.5, help="of one engine's turn")
    parser.add_argument("--cold", action="store_true", help="start oarlock with an empty kernel cache")
    parser.add_argument("--json", type=Path, help="also write the figures here")
    arguments = parser.parse_args()
    if min(arguments.threads, arguments.callers, arguments.rounds) < 1:
        parser.error("--threads, --callers and --rounds must be at least 1")

    everything = {}
    for name in chosen(arguments, parser):
        setup = engines.Setup(name, arguments.threads, arguments.callers, arguments.precision)
        everything[name] = compare(setup, arguments)
        show(name, everything[name])
    if all(leads := [lead(results) for results in everything.values()]):
        print(f"geometric mean: {statistics.geometric_mean(leads):.2f} times the fastest peer's speed")
    if arguments.json:
        arguments.json.write_text(json.dumps(everything, indent=2))
    return not all(counts(row) for results in everything.values() for row in results.values())


if __name__ == "__main__":
    sys.exit(main())
