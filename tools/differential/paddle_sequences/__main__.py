"""Makes cases on packed sequences (LoD) from the recipes. Run it with a Python that has Paddle 1.8, 2.6 or 3.

    python -m tools.differential.paddle_sequences OUT [FAMILY ...] [--seeds 1 2 3]

The cases are those of `paddle_inference`, but case.json also has each run's "input_offsets" and "output_offsets".
`python -m tools.differential.paddle_sequences.compare OUT` checks them.
"""

from __future__ import annotations

import argparse
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import paddle

from tools.differential.cases import note_rejected, save_case
from tools.differential.paddle_inference import grammar, releases
from tools.differential.paddle_inference.isolation import failures
from tools.differential.paddle_inference.recording import RTOL, _remove_call_stacks
from tools.differential.paddle_inference.releases import flavour, static
from tools.differential.paddle_sequences.vocabulary import PackedInputs, evaluate

RECIPES = Path(__file__).with_name("recipes")
RUNS = 3


def save(expressions: Sequence[str], inputs: PackedInputs, folder: Path) -> list[str]:
    """Gives the expression behind each output."""
    main, startup, executor = static.Program(), static.Program(), static.Executor(releases.cpu())
    outputs, labels = [], []
    with static.scope_guard(static.Scope()), static.program_guard(main, startup), releases.unique_name.guard():
        for expression in ["x() * w(1)", *expressions]:  # Some releases need an input and a weight.
            results = evaluate(expression, inputs)
            outputs += results
            labels += [f"{expression}  [result {n}]" for n in range(len(results))]
        executor.run(startup)
        releases.save_model(folder, inputs.tensors, outputs, executor, main)
    if flavour() != "pir":
        _remove_call_stacks(folder / "model.pdmodel")
    return labels


def record(seed: int, expressions: Sequence[str], folder: Path) -> None:
    inputs = PackedInputs(seed, RUNS)
    labels = save(expressions, inputs, folder)
    feeds, expected, offsets = [], [], {"input_offsets": [], "output_offsets": []}
    for run in range(RUNS):
        executor = static.Executor(releases.cpu())  # One keeps tensor arrays and offsets from run to run.
        with static.scope_guard(static.Scope()):
            program, names, fetch = releases.load_model(folder, executor)
            tensors = {name: inputs.tensor(name, run) for name in names}
            results = executor.run(program, tensors, fetch, return_numpy=False)
        feeds.append([inputs.feeds[run][name] for name in names])
        expected.append(list(map(releases.as_array, results, fetch)))
        offsets["input_offsets"].append([inputs.offsets[run].get(name, []) for name in names])
        offsets["output_offsets"].append([result.lod() for result in results])
    model = "model.json" if flavour() == "pir" else "model.pdmodel"
    settings = {"kind": "inference", "producer": f"paddlepaddle {paddle.__version__}", "model": model, "inputs": names}
    save_case(folder, feeds, expected, labels, runs=RUNS, rtol=RTOL, **settings, **offsets)
    for pickle in folder.glob("*.info"):
        pickle.unlink()


def try_out(seed: int, expression: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        record(seed, [expression], Path(folder))


def make_cases(family: str, seed: int, pack: int, out: Path) -> None:
    expressions = list(grammar.instances(RECIPES, family, flavour(), seed))
    reasons = failures(partial(try_out, seed), expressions)
    sound = [expression for expression, reason in zip(expressions, reasons) if not reason]
    name = f"{flavour()}-{family}-{seed}"
    programs = [(sound[n : n + pack], out / f"{name}-{n // pack}") for n in range(0, len(sound), pack)]
    reasons += failures(lambda program: record(seed, *program), programs)
    note_rejected(out, name, [*expressions, *(folder.name for _, folder in programs)], reasons)
    print(f"{name}: {len(sound)} of {len(expressions)} instances", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("families", nargs="*", default=grammar.families(RECIPES))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0], help="each gives one instance of every recipe")
    parser.add_argument("--pack", type=int, default=12, help="instances in each program")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    releases.enable_static()
    for seed in args.seeds:
        for family in args.families:
            make_cases(family, seed, args.pack, args.out)


if __name__ == "__main__":
    main()
