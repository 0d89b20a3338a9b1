"""Kernels run in Triton's interpreter, or with OARLOCK_TEST_GPU=1 on the first real GPU."""

import os
from importlib.util import find_spec

import pytest

from oarlock.backends.cuda import device, open_gpu
from oarlock.passes.precision import Precision
from tests.cuda.harness import GpuBench

if not find_spec("triton"):  # It has no release for this platform. `.ci/run` checks that it is there.
    collect_ignore_glob = ["test_*.py"]

_GPUS = {}


@pytest.fixture(autouse=True)
def gpu(monkeypatch):
    import triton  # noqa: F401  It reads the variable on import, and the compiling tests need it as it is on a GPU.

    monkeypatch.setenv("TRITON_INTERPRET", "0" if os.environ.get("OARLOCK_TEST_GPU") else "1")
    monkeypatch.setattr(device, "_gpus", _GPUS)  # Other folders' tests fork, and must find CUDA unused.
    return open_gpu(0)


@pytest.fixture
def bench(gpu):
    return GpuBench(gpu)


@pytest.fixture
def half(gpu):
    return GpuBench(gpu, Precision("fp16"))


@pytest.fixture
def bf16(gpu):
    return GpuBench(gpu, Precision("bf16"))


@pytest.fixture(params=["fp16", "bf16"])
def narrow(gpu, request):
    return GpuBench(gpu, Precision(request.param))


@pytest.fixture
def driver(monkeypatch, tmp_path):
    """A stand-in for NVIDIA's driver, which `device="cuda"` then opens."""
    import cuda.bindings

    from tests.cuda.stand_in import StandIn

    stand_in = StandIn(monkeypatch)
    monkeypatch.setenv("TRITON_INTERPRET", "0")
    monkeypatch.setenv("OARLOCK_CACHE_DIR", str(tmp_path / "cache"))  # The self-test's verdicts go there.
    monkeypatch.setattr(device, "_gpus", {})
    monkeypatch.setattr(cuda.bindings, "driver", stand_in)
    yield stand_in
    assert stand_in.contexts == []
