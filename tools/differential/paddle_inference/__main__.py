"""Makes inference cases from the recipes. Run it with a Python that has Paddle 2.6 or 3.

    python -m tools.differential.paddle_inference OUT [FAMILY ...] [--seeds 1 2 3]

Paddle 3 writes PIR, or with FLAGS_enable_pir_api=0 a ProgramDesc. The instances that Paddle itself refuses or crashes
on are left out, and listed in OUT/rejected.txt.
"""

import argparse
from pathlib import Path

import paddle

from tools.differential.paddle_inference import grammar
from tools.differential.paddle_inference.isolation import failures
from tools.differential.paddle_inference.recording import Recorder, flavour


def make_cases(family: str, recorder: Recorder, pack: int, out: Path) -> None:
    expressions = list(grammar.instances(family, flavour(), recorder.seed))
    reasons = failures(recorder.try_out, expressions)
    sound = [expression for expression, reason in zip(expressions, reasons) if not reason]
    name = f"{flavour()}-{family}-{recorder.seed}"
    programs = [(sound[n : n + pack], out / f"{name}-{n // pack}") for n in range(0, len(sound), pack)]
    reasons += failures(lambda program: recorder.record(*program), programs)
    with (out / "rejected.txt").open("a") as log:
        for what, reason in zip([*expressions, *(folder.name for _, folder in programs)], reasons):
            log.write(f"{name} {what}\n    {reason}\n" if reason else "")
    print(f"{name}: {len(sound)} of {len(expressions)} instances", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("families", nargs="*", default=grammar.families(), help=", ".join(grammar.families()))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0], help="each gives one instance of every recipe")
    parser.add_argument("--runs", type=int, default=3, help="input shapes for each program")
    parser.add_argument("--pack", type=int, default=30, help="instances in each program")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    paddle.enable_static()
    for seed in args.seeds:
        for family in args.families:
            make_cases(family, Recorder(seed, args.runs), args.pack, args.out)


main()
