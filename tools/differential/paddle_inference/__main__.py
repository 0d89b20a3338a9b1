"""Makes inference cases from the recipes and the models. Run it with a Python that has Paddle 1.7 or later.

    python -m tools.differential.paddle_inference OUT [FAMILY ...] [--seeds 1 2 3]

Paddle 3 writes PIR, or with FLAGS_enable_pir_api=0 a ProgramDesc. The instances that Paddle itself refuses or crashes
on are left out, and listed in OUT/rejected.txt.
"""

import argparse
import shutil
from pathlib import Path

from tools.differential.cases import note_rejected
from tools.differential.paddle_inference import grammar, releases
from tools.differential.paddle_inference.isolation import failures
from tools.differential.paddle_inference.recording import MODELS, Recorder
from tools.differential.paddle_inference.releases import flavour


def make_cases(family: str, recorder: Recorder, pack: int, out: Path) -> None:
    expressions = list(grammar.instances(grammar.RECIPES, family, flavour(), recorder.seed))
    reasons = failures(recorder.try_out, expressions)
    sound = [expression for expression, reason in zip(expressions, reasons) if not reason]
    name = f"{flavour()}-{family}-{recorder.seed}"
    programs = [(sound[n : n + pack], out / f"{name}-{n // pack}") for n in range(0, len(sound), pack)]
    reasons += failures(lambda program: recorder.record(*program), programs)
    note_rejected(out, name, [*expressions, *(folder.name for _, folder in programs)], reasons)
    print(f"{name}: {len(sound)} of {len(expressions)} instances", flush=True)


def make_model(model: str, recorder: Recorder, out: Path) -> None:
    folder = out / f"{flavour()}-{model}-{recorder.seed}"
    (reason,) = failures(lambda name: recorder.record_model(name, folder), [model])
    note_rejected(out, folder.name, [model], [reason])
    if reason:
        shutil.rmtree(folder, ignore_errors=True)
    print(f"{folder.name}: {'rejected' if reason else 'recorded'}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    families = [*grammar.families(grammar.RECIPES), *MODELS]
    parser.add_argument("families", nargs="*", default=families, help=", ".join(families))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0], help="each gives one instance of every recipe")
    parser.add_argument("--runs", type=int, default=3, help="input shapes for each program")
    parser.add_argument("--pack", type=int, default=30, help="instances in each program")
    args = parser.parse_args()
    unknown = set(args.families) - set(families)
    if unknown:
        parser.error(f"there is no family {min(unknown)}")
    args.out.mkdir(parents=True, exist_ok=True)
    releases.enable_static()
    for seed in args.seeds:
        recorder = Recorder(seed, args.runs)
        for family in args.families:
            if family in MODELS:
                make_model(family, recorder, args.out)
            else:
                make_cases(family, recorder, args.pack, args.out)


if __name__ == "__main__":
    main()
