"""Makes cases in real MindSpore: a network is run op by op for the expected results, and exported.

    python -m tools.differential.mindspore_inference OUT [FAMILY ...] [--seeds 0 1 2] [--free-axes 0]

Run it with a Python that has MindSpore 2.0 or later. A case of operators holds one random instance of each that its
family knows, and its `outputs.txt` gives the expression behind each output. What this release cannot run is left out.
"""

import argparse
import multiprocessing
import os
import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple

import mindspore as ms
import numpy as np

from tools.differential.mindspore_inference import layers, models, programs, rare, signals, tensors
from tools.differential.mindspore_inference.network import Draft, build, export, run, save_case

PROBES = {**layers.FAMILIES, **tensors.FAMILIES, **signals.FAMILIES, **rare.FAMILIES}
PROGRAMS = {**programs.FAMILIES, **models.FAMILIES}


class Probe(NamedTuple):
    draft: Draft
    expression: str
    about: str
    results: list


def skip(what, error):
    print(f"skipped {what}: {' '.join(str(error).split())[:150]}", flush=True)


def runnable_probes(family, rng):
    """A family yields expressions, or pairs of one to export and an equal one to run."""
    drafts = Draft(rng)
    for probe in PROBES[family](drafts):
        exported, oracle = (probe, probe) if isinstance(probe, str) else probe
        draft = drafts.used_by(exported, oracle)
        about = f"{exported} with {draft}"
        try:
            yield Probe(draft, exported, about, run(build(draft, [f"return {oracle}"]), draft.inputs.values()))
        except Exception as error:
            skip(about, error)


def export_probes(probes, folder, free_axes):
    """Exports as many as will go into one network, and gives those."""
    draft = Draft.union(probe.draft for probe in probes)
    try:
        body = [f"return ({', '.join(probe.expression for probe in probes)},)"]
        export(build(draft, body), draft.inputs.values(), folder, free_axes)
        return probes
    except Exception as error:
        if len(probes) == 1:
            skip(probes[0].about, error)
            return []
    half = len(probes) // 2
    kept = export_probes(probes[:half], folder, free_axes) + export_probes(probes[half:], folder, free_axes)
    return export_probes(kept, folder, free_axes) if 0 < len(kept) < len(probes) else []


def make_probes(family, rng, folder, free_axes):
    if probes := export_probes(list(runnable_probes(family, rng)), folder, free_axes):
        inputs = Draft.union(probe.draft for probe in probes).inputs
        results = [result for probe in probes for result in probe.results]
        save_case(folder, [(inputs.values(), results)], [probe.about for probe in probes for _ in probe.results])


def make_program(family, rng, folder, free_axes):
    draft = Draft(rng)
    body, feeds = PROGRAMS[family](draft)
    try:
        net = build(draft, body)
        runs = [(feed, run(net, feed)) for feed in feeds]
        export(build(draft, body), feeds[0], folder, free_axes)
    except Exception as error:
        skip(folder.name, error)
    else:
        save_case(folder, runs, [repr("\n".join(body))] * len(runs[0][1]))


def make(family, seed, folder, free_axes):
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)  # For the networks' source, and for what MindSpore leaves behind.
        ms.set_context(device_target="CPU")
        rng = np.random.default_rng([seed, *family.encode()])
        (make_probes if family in PROBES else make_program)(family, rng, folder, free_axes)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    families = [*PROBES, *PROGRAMS]
    parser.add_argument("families", nargs="*", default=families, help=", ".join(families))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--free-axes", type=int, nargs="+", default=[], help="export with these sizes unknown")
    args = parser.parse_args()
    if unknown := set(args.families) - set(families):
        parser.error(f"there is no family {min(unknown)}")
    fork = multiprocessing.get_context("fork")
    for seed in args.seeds:
        for family in args.families:
            name = "-".join(["mindspore", ms.__version__, family, str(seed), *["free"] * bool(args.free_axes)])
            folder = args.out.resolve() / name
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            child = fork.Process(target=make, args=(family, seed, folder, args.free_axes))
            child.start()  # Some of MindSpore's kernels crash their process.
            child.join()
            if not (folder / "case.json").exists():
                print(f"no case for {name} (exit status {child.exitcode})", flush=True)
                shutil.rmtree(folder)


if __name__ == "__main__":
    main()
