"""Makes cases of training in real MindSpore. Run it with a Python that has MindSpore 2.0 or later.

    python -m tools.differential.mindspore_training OUT [FAMILY ...] [--seeds 0 1 2]

A family of `cells` is one exported training cell. Its runs go in order, and each updates the variables; `final.npz` has
them after the last. A family of `probes` is as in `mindspore_inference`.
"""

import argparse
import multiprocessing
import os
import shutil
import tempfile
from pathlib import Path

import mindspore as ms
import numpy as np
from mindspore import nn

from tools.differential.mindspore_inference import __main__ as inference
from tools.differential.mindspore_inference.network import Draft, build, export, save_case
from tools.differential.mindspore_training import probes
from tools.differential.mindspore_training.cells import CELLS

STEPS, BATCH, CLASSES = 4, 4, 3


def make_cell(family, rng, folder):
    cell = CELLS[family]
    shape = BATCH, *cell.shape

    def batch():
        x = (
            rng.integers(cell.tokens, size=shape, dtype="int32")
            if cell.tokens
            else rng.standard_normal(shape, "float32")
        )
        soft = rng.dirichlet(np.ones(CLASSES), BATCH).astype("float32")
        return x, soft if cell.soft else rng.integers(CLASSES, size=BATCH, dtype="int32")

    ms.set_context(mode=ms.GRAPH_MODE)
    members = {"self.net": f"nn.SequentialCell({cell.members})", "self.loss": cell.loss}
    net = build(Draft(None, {"x": None, "y": None}, members), [f"return self.loss({cell.body}, y)"])
    optimizer = eval(cell.optimizer, {"nn": nn, "P_": net.trainable_params()})
    step = eval(cell.wrapper, {"nn": nn, "N_": net, "O_": optimizer}).set_train()
    feeds = [batch() for _ in range(STEPS)]
    export(step, feeds[0], folder)
    runs = []
    for feed in feeds:
        results = step(*map(ms.Tensor, feed))
        runs.append((feed, [y.asnumpy().copy() for y in (results if isinstance(results, tuple) else [results])]))
    np.savez(folder / "final.npz", **{x.name: x.asnumpy() for x in step.get_parameters()})
    save_case(folder, runs, [repr(cell)] * len(runs[0][1]))


def make(family, seed, folder):
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)  # For the networks' source, and for what MindSpore leaves behind.
        ms.set_context(device_target="CPU")
        rng = np.random.default_rng([seed, *family.encode()])
        try:
            make_cell(family, rng, folder) if family in CELLS else inference.make_probes(family, rng, folder, [])
        except Exception as error:
            inference.skip(folder.name, error)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    families = [*CELLS, *probes.FAMILIES]
    parser.add_argument("families", nargs="*", default=families, help=", ".join(families))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    args = parser.parse_args()
    if unknown := set(args.families) - set(families):
        parser.error(f"there is no family {min(unknown)}")
    inference.PROBES.update(probes.FAMILIES)
    for seed in args.seeds:
        for family in args.families:
            folder = args.out.resolve() / f"mindspore-{ms.__version__}-{family}-{seed}"
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            child = multiprocessing.get_context("fork").Process(target=make, args=(family, seed, folder))
            child.start()  # Some of MindSpore's kernels crash their process.
            child.join()
            if not (folder / "case.json").exists():
                print(f"no case for {folder.name} (exit status {child.exitcode})", flush=True)
                shutil.rmtree(folder)


if __name__ == "__main__":
    main()
