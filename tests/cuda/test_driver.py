"""The whole launch path against the stand-in for the driver: what is called, how often, and what failures become."""

import gc
import os
import subprocess
import sys

import numpy as np
import pytest

import oarlock
from oarlock import DeviceError
from oarlock.backends.cuda import CudaDevice, device, open_gpu
from oarlock.ir.ops.reduction import TopK
from tests.api.classifier import MODEL
from tests.cuda.harness import Planned
from tests.cuda.networks import normal
from tests.cuda.stand_in import STATUS, has_no_driver

X, W = normal(3, 16), normal(16, 16)


def dense():
    return Planned([CudaDevice(open_gpu(0))], lambda g, x: g.matmul(x, g.constant(W)), [X], free=[(0, 0)])


def calls_of(driver, work):
    driver.calls.clear()
    work()
    return [name for name, _ in driver.calls if not name.startswith("cuCtx")]


def check(layer, x=X):
    np.testing.assert_allclose(layer(x)[0], x @ W, atol=1e-5)


def test_a_repeated_shape_becomes_one_graph(driver):
    layer = dense()
    first, second, third = (calls_of(driver, lambda n=n: check(layer, X + n)) for n in range(3))
    run = ["cuMemcpyHtoDAsync", "cuLaunchKernel", "cuMemcpyDtoHAsync"]
    capture = ["cuStreamBeginCapture", *run, "cuStreamEndCapture", "cuGraphInstantiate", "cuGraphDestroy"]
    assert first[-4:] == [*run, "cuStreamSynchronize"]
    assert second == [*capture, *third] and third == ["cuGraphLaunch", "cuStreamSynchronize"]


def test_a_new_size_neither_compiles_nor_uploads_weights_nor_spoils_a_graph(driver):
    layer = dense()
    for rows in (3, 3, 3, 1, 16, 200, 3, 3, 3):
        check(layer, normal(rows, 16))
    assert len(driver.functions) == 1
    assert [x["srcHost"] for x in driver.named("cuMemcpyHtoDAsync")].count(W.ctypes.data) == 1
    assert len(driver.named("cuMemFree")) == 2  # The arena has moved.


def test_a_graph_is_not_replayed_on_a_new_arena_at_the_old_address(driver):
    driver.reuses_addresses = True
    layer, gpu = dense(), open_gpu(0)
    for _ in range(3):
        check(layer)
    with gpu.claimed():
        address = gpu.memory.arena(0).address
        assert gpu.memory.arena(1 << 16).address == address  # As when another model needs more.
    for n in range(3):
        check(layer, X + n)
    assert len(driver.named("cuGraphInstantiate")) == 2


def test_a_graph_is_not_replayed_on_a_new_block_of_results_at_the_old_address(driver):
    def build(g, x):
        y = g.matmul(x, g.constant(W))  # It stays on the GPU while the host ranks it.
        return g.sub(y, g.apply_all(TopK(1, 1), y)[0])

    driver.reuses_addresses, gpu = True, open_gpu(0)
    with gpu.claimed():
        gpu.memory.arena(1 << 16), gpu.memory.staging(1 << 16)
    planned = Planned([CudaDevice(gpu)], build, [X], free=[(0, 0)])
    for rows in (3, 3, 3, 40, 3, 3):
        x = normal(rows, 16)
        np.testing.assert_allclose(planned(x)[0], x @ W - (x @ W).max(1, keepdims=True), atol=1e-5)
    assert len(driver.named("cuMemFree")) == 1


def test_memory_and_graphs_go_with_their_model(driver):
    layer = dense()
    check(layer), check(layer)
    assert (len(driver.device), len(driver.graphs)) == (2, 1)
    del layer
    gc.collect()
    assert (len(driver.device), len(driver.graphs)) == (1, 0)  # The arena is the GPU's.


def test_a_value_goes_to_the_next_device_once_and_does_not_come_back(driver):
    from oarlock.backends.cpu import CpuDevice
    from oarlock.runtime.cost import Meter

    def build(g, x):
        y = g.matmul(x, g.constant(W))
        values, _ = g.apply_all(TopK(1, 1), y)
        return g.sub(y, values)

    x, meter = normal(64, 16), Meter()
    planned = Planned([CudaDevice(open_gpu(0)), CpuDevice(1)], build, [x])
    planned(x, meter=meter)
    assert [(op.name, op.device) for op in meter.ops.values()] == [
        ("MatMul", "cuda:0"),
        ("TopK", "cpu"),
        ("sub", "cuda:0"),
    ]
    driver.calls.clear()
    np.testing.assert_allclose(planned(x)[0], x @ W - (x @ W).max(1, keepdims=True), atol=1e-5)
    assert [call["ByteCount"] for call in driver.named("cuMemcpyHtoDAsync")] == [x.nbytes, 64 * 4]
    assert [call["ByteCount"] for call in driver.named("cuMemcpyDtoHAsync")] == [x.nbytes, x.nbytes]


def test_too_little_memory_is_an_error_that_passes(driver):
    layer, driver.free_bytes = dense(), 4096
    with pytest.raises(DeviceError, match=r"MiB of device memory .*OUT_OF_MEMORY.* smaller batch"):
        layer(normal(300, 16))
    check(layer)


@pytest.mark.parametrize("name", ["cuLaunchKernel", "cuGraphInstantiate", "cuGraphLaunch", "cuStreamSynchronize"])
def test_a_failure_leaves_no_capture_open(driver, name):
    layer = dense()
    check(layer)
    driver.failures[name] = STATUS.CUDA_ERROR_UNKNOWN
    with pytest.raises(DeviceError, match=f"cuda:0 failed in {name} .CUDA_ERROR_UNKNOWN"):
        layer(X)
    check(layer, X + 1)


@pytest.mark.parametrize(
    "name, change, message",
    [
        ("cuda:2", {"count": 2}, "'cuda:2' is absent: the driver sees 'cuda:0', 'cuda:1'"),
        ("cuda", {"capability": 75}, "capability 7.5, but oarlock needs 8.0"),
        ("cuda", {"version": 11080}, "driver is for CUDA 11, but oarlock needs 12"),
        ("cuda", {"failures": {"cuInit": STATUS.CUDA_ERROR_NO_DEVICE}}, "the driver sees no GPU"),
    ],
)
def test_a_device_that_will_not_do(driver, name, change, message):
    vars(driver).update(change)
    with pytest.raises(DeviceError, match=message):
        oarlock.load(MODEL, device=name)


def test_no_driver(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "0")
    name, message = ("cuda", "needs NVIDIA's driver") if has_no_driver() else ("cuda:99", "absent|no GPU")
    with pytest.raises(DeviceError, match=message):
        oarlock.load(MODEL, device=name)


@pytest.mark.parametrize("missing", ["triton", "cuda", "cuda.bindings"])
def test_no_extra(monkeypatch, missing):
    monkeypatch.setattr(device, "_gpus", {})
    monkeypatch.setitem(sys.modules, missing, None)
    with pytest.raises(DeviceError, match=r"pip install '\.\[cuda\]'"):
        oarlock.load(MODEL, device="cuda")


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_use_after_a_fork(driver):
    layer = dense()
    check(layer)
    if (child := os.fork()) == 0:
        status = 1
        try:
            driver.calls.clear()
            for use in (lambda: layer(X), lambda: oarlock.load(MODEL, device="cuda")):
                with pytest.raises(DeviceError, match=r"forked .* 'spawn'"):
                    use()
            del layer
            gc.collect()
            status = len(driver.calls)
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
    check(layer)


def test_the_cpu_loads_nothing_of_cuda():
    script = f"""import sys, oarlock
oarlock.load({str(MODEL)!r})
assert not [name for name in sys.modules if "cuda" in name or "triton" in name]"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
