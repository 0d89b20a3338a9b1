"""Compares oarlock with ONNX Runtime on random one-layer models. Run it with a Python that has both, and onnx."""

import argparse
import sys
import zlib

import numpy as np
import onnxruntime

from tests.onnx.layers import RECORD, difference
from tools.differential.onnx_layers.cases import MAKERS, Case


def answered(family, seed):
    """A model's bytes, its inputs and ONNX Runtime's outputs; or None if that refuses it."""
    case = Case([zlib.crc32(family.encode()), seed])
    model = case.model(MAKERS[family](case)).SerializeToString()
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        return model, list(case.feed.values()), onnxruntime.InferenceSession(model, options).run(None, case.feed)
    except Exception:  # Its errors have no common base.
        return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", help=f"by default {' '.join(MAKERS)}")
    parser.add_argument("--count", type=int, default=6, help="of each family")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--record", action="store_true", help="keep the cases for the tests")
    arguments = parser.parse_args()
    onnxruntime.set_default_logger_severity(4)
    record, failures = {}, 0
    for family in arguments.families or MAKERS:
        cases = {seed: case for seed in range(arguments.count) if (case := answered(family, seed))}
        for seed, (model, inputs, outputs) in cases.items():
            if problem := difference(model, inputs, outputs, arguments.device):
                print(f"  {family} {seed}: {problem}")
                failures += 1
            record[f"{family}-{seed}.model"] = np.frombuffer(model, np.uint8)
            record |= {
                f"{family}-{seed}.{side}{n}": x for side, xs in zip("io", (inputs, outputs)) for n, x in enumerate(xs)
            }
        print(f"{family}: {len(cases)} cases", flush=True)
    if arguments.record:
        np.savez_compressed(RECORD, **record)
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
