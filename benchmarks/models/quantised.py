"""quantised.py NAME OUT: turns the saved network NAME into NAME-int8, with Paddle's post-training quantisation.

The recorded outputs stay those of float32, so an engine's error includes that of quantising.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import paddle
from paddle.static.quantization import PostTrainingQuantization
from saving import write_twin

SAMPLES = 8


class Shuffles(paddle.io.Dataset):
    """The recorded inputs with their elements shuffled: numbers of the same kind, but not the input that is checked."""

    def __init__(self, inputs):
        self.inputs = inputs

    def __len__(self):
        return SAMPLES

    def __getitem__(self, index):
        rng = np.random.default_rng(index)
        return {name: rng.permuted(batch[0]) for name, batch in self.inputs.items()}


def main(name, out):
    paddle.enable_static()
    executor, recorded = paddle.static.Executor(paddle.CPUPlace()), np.load(out / f"{name}.check.npz")
    _, names, _ = paddle.static.load_inference_model(str(out / name), executor)
    samples = Shuffles({each: recorded[f"i{n}"] for n, each in enumerate(names)})
    quantiser = PostTrainingQuantization(
        executor,
        str(out),
        model_filename=f"{name}.pdmodel",
        params_filename=f"{name}.pdiparams",
        data_loader=paddle.io.DataLoader(samples, places=paddle.CPUPlace()),
        algo="abs_max",
        quantizable_op_type=["conv2d", "matmul_v2"],
        optimize_model=True,  # Folds the batch norms first.
        onnx_format=True,  # Pairs of quantize_linear and dequantize_linear, which every peer reads.
    )
    quantiser.quantize()
    prefix = out / f"{name}-int8"
    with tempfile.TemporaryDirectory() as scratch:
        quantiser.save_quantized_model(scratch, "int8.pdmodel", "int8.pdiparams")
        for suffix in (".pdmodel", ".pdiparams"):
            shutil.move(f"{scratch}/int8{suffix}", f"{prefix}{suffix}")
    shutil.copyfile(out / f"{name}.check.npz", f"{prefix}.check.npz")
    write_twin(prefix)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
