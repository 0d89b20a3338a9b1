"""Makes inference cases whose models have been through Paddle's own optimiser. It needs Paddle 2.6 or later.

    python -m tools.differential.paddle_optimised OUT [FAMILY ...] [--passes cpu onednn gpu] [--seeds 1 2 3]

The families are those of paddle_optimised_recipes/ and the whole models. Expected results come from the model as it was
before. A case is left out, and listed in OUT/rejected.txt, if Paddle computes something else after optimising.
The passes for a GPU need none to rewrite a ProgramDesc, but Paddle cannot run what they write on a CPU.
"""

import argparse
import json
import shutil
from pathlib import Path

import numpy as np
from paddle import inference

from tools.differential.cases import note_rejected
from tools.differential.paddle_inference import grammar, releases
from tools.differential.paddle_inference.isolation import failures
from tools.differential.paddle_inference.recording import MODELS, RTOL, Recorder
from tools.differential.paddle_inference.releases import flavour

RECIPES = Path(__file__).resolve().with_name("paddle_optimised_recipes")
GPU_PASSES = """
    is_test_pass simplify_with_basic_ops_pass conv_bn_fuse_pass conv_eltwiseadd_bn_fuse_pass
    multihead_matmul_fuse_pass_v2 gpu_cpu_map_matmul_v2_to_mul_pass
    gpu_cpu_map_matmul_v2_to_matmul_pass multihead_matmul_fuse_pass_v3 gpu_cpu_map_matmul_to_mul_pass fc_fuse_pass
    fc_elementwise_layernorm_fuse_pass skip_layernorm_fuse_pass conv_elementwise_add_act_fuse_pass
    conv_elementwise_add2_act_fuse_pass conv_elementwise_add_fuse_pass transpose_flatten_concat_fuse_pass
""".split()  # noqa: SIM905


def optimise(folder: Path, passes: str) -> None:
    """Replaces a case's model."""
    settings = json.loads((folder / "case.json").read_text())
    files = [folder / settings["model"], folder / "model.pdiparams"]
    config = inference.Config(*map(str, files))
    config.disable_mkldnn() if passes == "cpu" else config.enable_mkldnn()  # Disabling it resets the list of passes.
    config.enable_save_optim_model(True)
    if passes == "gpu":
        config.pass_builder().set_passes(GPU_PASSES)
    predictor = inference.create_predictor(config)
    if passes != "gpu":
        _check(predictor, folder, settings["inputs"])
    for file in files:
        (folder / f"_optimized{file.suffix}").replace(file)


def _check(predictor: inference.Predictor, folder: Path, names: list[str]) -> None:
    inputs, expected = np.load(folder / "inputs.npz"), np.load(folder / "expected.npz")
    for n, name in enumerate(names):
        predictor.get_input_handle(name).copy_from_cpu(inputs[f"r0_i{n}"])
    predictor.run()
    for n, name in enumerate(predictor.get_output_names()):
        got, want = predictor.get_output_handle(name).copy_to_cpu(), expected[f"r0_o{n}"]
        np.testing.assert_allclose(got, want, rtol=0, atol=RTOL * np.abs(want).max(initial=0), equal_nan=True)


def make_cases(family: str, recorder: Recorder, passes: str, pack: int, out: Path) -> None:
    name = f"{flavour()}-{passes}-{family}-{recorder.seed}"

    def record(case: tuple[list[str], Path]) -> None:
        expressions, folder = case
        try:
            recorder.record_model(family, folder) if family in MODELS else recorder.record(expressions, folder)
            optimise(folder, passes)
        except Exception:
            shutil.rmtree(folder, ignore_errors=True)
            raise

    expressions = [family] if family in MODELS else list(grammar.instances(RECIPES, family, flavour(), recorder.seed))
    reasons = failures(record, [([expression], out / name) for expression in expressions])
    sound = [expression for expression, reason in zip(expressions, reasons) if not reason]
    shutil.rmtree(out / name, ignore_errors=True)
    cases = [(sound[n : n + pack], out / f"{name}-{n // pack}") for n in range(0, len(sound), pack)]
    reasons += failures(record, cases)
    note_rejected(out, name, [*expressions, *(folder.name for _, folder in cases)], reasons)
    print(f"{name}: {len(sound)} of {len(expressions)} instances", flush=True)


def main() -> None:
    families = [*grammar.families(RECIPES), *MODELS]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("families", nargs="*", default=families, help=", ".join(families))
    parser.add_argument("--passes", nargs="+", choices=["cpu", "onednn", "gpu"], default=["cpu", "onednn"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0], help="each gives one instance of every recipe")
    parser.add_argument("--pack", type=int, default=30, help="instances in each program")
    args = parser.parse_args()
    if unknown := set(args.families) - set(families):
        parser.error(f"there is no family {min(unknown)}")
    args.out.mkdir(parents=True, exist_ok=True)
    releases.enable_static()
    for seed in args.seeds:
        for passes in args.passes:
            for family in args.families:
                make_cases(family, Recorder(seed, runs=2), passes, args.pack, args.out)


if __name__ == "__main__":
    main()
