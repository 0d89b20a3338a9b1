"""Checks a GPU against the CPU before any model runs on it, once for each GPU, driver and version of the software."""

from __future__ import annotations

import hashlib
import weakref
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import cast

import numpy as np

from oarlock import backends
from oarlock.backends.cpu.codegen import cache as disk_cache
from oarlock.backends.cuda import CudaDevice
from oarlock.backends.cuda.execution.gpu import Gpu, KernelFailure
from oarlock.errors import DeviceError
from oarlock.ir import activations
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Graph, Value
from oarlock.ir.ops.linear import Conv
from oarlock.ir.ops.narrow import Dequantize, Quantize
from oarlock.ir.ops.pooling import Pool
from oarlock.ir.ops.reduction import Normalize, Softmax
from oarlock.ir.types import FLOAT32, INT8, INT64, TensorType
from oarlock.passes.precision import FloatType, Precision
from oarlock.runtime.schedule import Schedule
from oarlock.runtime.steps import Run

_TOLERANCES = {"fp32": 1e-4, "fp16": 1e-2, "bf16": 3e-2}  # Of a result's largest magnitude.
_RUNS = 3  # The first launches each kernel, the second captures a CUDA graph, and the third replays it.
_IMAGE, _TOKENS, _WIDTH, _VOCABULARY = (1, 8, 8, 16), 16, 32, 20
_PASSED = ""  # Any other verdict says what failed.

_verdicts: weakref.WeakKeyDictionary[Gpu, dict[str, str]] = weakref.WeakKeyDictionary()


def check_gpu(gpu: Gpu, precision: str) -> None:
    """Raises `DeviceError` unless the GPU computes correctly. A narrow precision needs float32's kernels too."""
    if gpu.fingerprint is None:
        return
    verdicts = _verdicts.setdefault(gpu, {})
    for tested in dict.fromkeys(["fp32", precision]):
        if tested not in verdicts:
            verdicts[tested] = _remembered_verdict(gpu, tested)
        if verdicts[tested] != _PASSED:
            raise DeviceError(
                f"{gpu.name} failed oarlock's self-test in {tested}: {verdicts[tested]}. Use device='cpu'. The test "
                "runs again with another driver, Triton or oarlock, or after oarlock's cache folder is deleted"
            )


def _remembered_verdict(gpu: Gpu, precision: str) -> str:
    key = "self-test-" + hashlib.sha256(repr((gpu.fingerprint, _source_digest(), precision)).encode()).hexdigest()
    if (stored := disk_cache.read(key)) is not None:
        return stored.decode()
    try:
        verdict = _compare_with_cpu(gpu, precision)
    except KernelFailure as error:
        verdict = str(error)
    except Exception as error:  # Not remembered, since a full memory or a full disk may pass.
        raise DeviceError(f"{gpu.name} could not finish oarlock's self-test: {error}") from error
    disk_cache.write(key, verdict.encode())
    return verdict


@cache
def _source_digest() -> str:
    folder = Path(backends.__file__).parent
    files = [Path(__file__), *sorted(folder.glob("cuda/**/*.py")), *sorted(folder.glob("lowering/*.py"))]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def _compare_with_cpu(gpu: Gpu, precision: str) -> str:
    """The CPU's side is each op's NumPy meaning, which needs no compiling."""
    rng, device = np.random.default_rng(0), CudaDevice(gpu, Precision(cast(FloatType, precision)))
    graph, names = _network(rng)
    on_cpu, on_gpu = Schedule(graph, []), Schedule(device.prepare(graph), [device])
    for number in range(1, _RUNS + 1):
        inputs = [rng.standard_normal(_IMAGE, np.float32), rng.integers(_VOCABULARY, size=_TOKENS, dtype=np.int64)]
        for name, got, wanted in zip(names, on_gpu(Run(), inputs), on_cpu(Run(), inputs)):
            with np.errstate(all="ignore"):
                error = np.abs(got - wanted).max() / np.abs(wanted).max()
            if not error <= _TOLERANCES[precision]:  # NaN fails too.
                return f"on run {number}, {name} differed from the CPU's by {error:.2g} of its largest value"
    return _PASSED


def _network(rng: np.random.Generator) -> tuple[Graph, Sequence[str]]:
    """Small layers of the kinds that most models are made of, and what to call each result."""
    g = GraphBuilder()
    image, ids = g.parameter(TensorType(FLOAT32, _IMAGE)), g.parameter(TensorType(INT64, (_TOKENS,)))

    def weights(*shape: int) -> Value:
        return g.constant((rng.standard_normal(shape) / np.sqrt(np.prod(shape[:-1]))).astype(np.float32))

    conv = Conv((1, 1), (1, 1), ((1, 1), (1, 1)), 1)
    features = activations.relu(g, g.apply(conv, image, weights(3, 3, _IMAGE[-1], _WIDTH)))
    features = g.apply(conv, features, weights(3, 3, _WIDTH, _WIDTH))  # Only this one reads 16-bit floats.
    pooled = g.apply(Pool((2, 2), (1, 1), ((0, 0), (0, 0)), "max", (2, 2), (4, 4)), features)

    tokens = g.apply(Normalize((1,), 1e-5), g.gather(weights(_VOCABULARY, _WIDTH), ids, 0))
    heads = g.reshape(g.matmul(tokens, weights(_WIDTH, _WIDTH)), (1, 1, _TOKENS, _WIDTH))
    attended = g.matmul(g.apply(Softmax(3), g.mul(g.matmul(heads, heads, transpose_b=True), 0.1)), heads)

    factor, zero_point = g.constant(50, FLOAT32), g.constant(3, FLOAT32)
    quantised = g.apply(Quantize(INT8, -128, 127), image, factor, zero_point)

    results = {
        "a pooled convolution": pooled,
        "a mean": g.reduce("mean", pooled, [1, 2]),
        "attention": attended,
        "a quantised image": g.apply(Dequantize(), quantised, g.div(1, factor), zero_point),
    }
    return g.finish(list(results.values())), list(results)
