"""Weights are on the GPU once, and working memory comes back. The stand-in refuses any work on freed memory."""

import gc

import numpy as np
import pytest

import oarlock
from oarlock.backends.cuda import CudaDevice, open_gpu
from oarlock.backends.cuda.execution.memory import BlockPool
from oarlock.engine.memory import PATIENCE, SLACK
from oarlock.ir.constants import Held
from oarlock.ir.ops.reduction import TopK
from oarlock.passes.precision import Precision
from oarlock.runtime import gpu_self_test
from tests.cuda.harness import NARROW_TOLERANCES, Planned
from tests.cuda.networks import normal
from tests.importers.paddle_programs import op, program_desc, variable
from tests.kernels.harness import assert_close

X, W = normal(3, 16), normal(16, 16)
LARGE = np.broadcast_to(X[0], (SLACK // X[0].nbytes + 4096, 16))  # Each copy of it is a large block by itself.
LITTLE = 1 << 20  # Bytes.


def in_use(driver):
    """Bytes on the device, and page-locked on the host."""
    return [sum(map(len, blocks.values())) for blocks in (driver.device, driver.pinned)]


def uploads(driver):
    """The size of each copy to the GPU that is larger than the input, and so is of a weight."""
    return [x["ByteCount"] for x in driver.named("cuMemcpyHtoDAsync") if x["ByteCount"] > 4 * X.nbytes]


@pytest.fixture
def device(driver):
    return CudaDevice(open_gpu(0))


def dense(device):
    return Planned([device], lambda g, x: g.matmul(x, g.constant(W)), [X], free=[(0, 0)])


def ranked(device):
    def build(g, x):
        y = g.matmul(x, g.constant(W))  # It stays on the GPU while the host ranks its first row.
        return g.sub(y, g.apply_all(TopK(1, 1), g.narrow(y, 0, 0, 1))[0])

    return Planned([device], build, [X], free=[(0, 0)])


def run_unchecked(driver, planned, x, times=1):
    """Without the interpreter, which would take minutes."""
    driver.runs_kernels = False
    for _ in range(times):
        planned(x)
    driver.runs_kernels = True


def check_dense(planned):
    for n in range(3):  # Launch by launch, captured, and replayed.
        assert_close(planned(X + n)[0], (X + n) @ W, 1e-5)


# Weights


@pytest.mark.parametrize("floats", ["fp32", "fp16", "bf16"])
def test_a_weight_is_held_once_until_its_last_plan_goes(driver, floats):
    device, weight = CudaDevice(open_gpu(0), Precision(floats)), Held(normal(16, 512))
    plans = [Planned([device], lambda g, x: g.matmul(x, g.stored(weight, "w")), [X]) for _ in range(3)]
    for _ in range(2):
        results = [planned(X)[0] for planned in plans]
    assert uploads(driver) == [weight.array.nbytes // (1 if floats == "fp32" else 2)]
    assert_close(results[0], X @ weight.array, NARROW_TOLERANCES.get(floats, 1e-5))

    del plans[:2]
    gc.collect()
    np.testing.assert_array_equal(plans[0](X)[0], results[0])
    del plans[0]
    gc.collect()
    assert len(driver.device) == 1  # The arena.


def test_precisions_do_not_share_a_weights_form(driver):
    gpu, weight = open_gpu(0), Held(normal(16, 512) * np.float32(1e-6))
    plans = {
        floats: Planned([CudaDevice(gpu, Precision(floats))], lambda g, x: g.matmul(x, g.stored(weight, "w")), [X])
        for floats in ("bf16", "fp16", "fp32")
    }
    for floats, planned in plans.items():
        assert_close(planned(X)[0], X @ weight.array, NARROW_TOLERANCES.get(floats, 1e-5))


def program_on_w(*ops):
    variables = [variable("w", (16, 512), persistable=True), variable("x", X.shape), *map(variable, "ab")]
    return oarlock.load_program(program_desc((variables, list(ops))))


def set_as_declared(scope, w):
    scope["w"] = w


def set_as_float64(scope, w):
    scope["w"] = w.astype(np.float64)


def compute_on_the_gpu(scope, w):
    scope["w"] = w / 2
    doubling = program_on_w(op("elementwise_add", {"X": "w", "Y": "w"}, {"Out": "w"}))
    oarlock.Executor(doubling, scope=scope, device="cuda").run({}, [])


@pytest.mark.parametrize("write", [set_as_declared, set_as_float64, compute_on_the_gpu])
def test_executors_and_fetch_sets_on_one_scope_share_weights_until_one_is_set(driver, monkeypatch, write):
    monkeypatch.setattr(gpu_self_test, "check_gpu", lambda *_: None)
    program = program_on_w(op("matmul_v2", {"X": "x", "Y": "w"}, {"Out": "a"}), op("relu", {"X": "a"}, {"Out": "b"}))
    scope, w = oarlock.Scope(), normal(16, 512)
    write(scope, w)
    driver.calls.clear()
    executors = [oarlock.Executor(program, scope=scope, device="cuda") for _ in range(3)]
    for executor in executors:
        assert_close(executor.run({"x": X}, ["a"])[0], X @ w, 1e-5)
        assert_close(executor.run({"x": X}, ["b"])[0], np.maximum(X @ w, 0), 1e-5)
    assert uploads(driver) == [w.nbytes]

    write(scope, -w)
    for executor in executors:
        assert_close(executor.run({"x": X}, ["a"])[0], X @ -w, 1e-5)

    del scope, executors, executor
    gc.collect()
    assert len(driver.device) == 1  # The arena.


# Working memory


@pytest.mark.parametrize("model", [dense, ranked])
def test_release_frees_large_blocks_at_once(driver, device, model):
    planned = model(device)
    run_unchecked(driver, planned, LARGE, times=2)
    before = in_use(driver)
    freed = device.release_memory()
    assert min(before) > SLACK and max(in_use(driver)) < LITTLE
    assert freed == sum(before) - sum(in_use(driver))
    run_unchecked(driver, planned, LARGE, times=2)  # Its graph was captured on what has been freed.


def test_release_keeps_small_blocks_and_their_graphs(driver, device):
    planned = dense(device)
    check_dense(planned)
    driver.calls.clear()
    assert device.release_memory() == 0
    check_dense(planned)
    assert len(driver.named("cuGraphLaunch")) == 3 and not driver.named("cuMemAlloc", "cuGraphInstantiate")


def test_release_leaves_a_result_that_is_still_held(driver, device):
    gpu = open_gpu(0)
    pool = BlockPool(gpu.allocate)
    with gpu.claimed():
        loan = gpu.memory.borrow(pool, 2 * SLACK)
    assert device.release_memory() == 0 and loan.block.address in driver.device
    del loan
    assert device.release_memory() == 2 * SLACK and not driver.device


def test_a_graph_is_not_replayed_on_a_released_arena_at_the_same_address(driver, device):
    driver.reuses_addresses, planned, gpu = True, dense(device), open_gpu(0)
    with gpu.claimed():
        gpu.memory.arena(2 * SLACK)  # Only the arena is large, so no address at all changes.
    check_dense(planned)
    addresses = set(driver.device)
    assert device.release_memory()
    check_dense(planned)
    assert set(driver.device) == addresses and len(driver.named("cuGraphInstantiate")) == 2


def test_an_arena_that_small_runs_do_not_need_shrinks_by_itself(driver, device):
    planned = dense(device)
    run_unchecked(driver, planned, LARGE)
    run_unchecked(driver, planned, X, times=PATIENCE - 3)
    check_dense(planned)
    assert min(in_use(driver)) > SLACK
    check_dense(planned)
    assert max(in_use(driver)) < LITTLE


def test_an_arena_that_is_needed_now_and_then_stays(driver, device):
    planned = dense(device)
    for _ in range(2):
        run_unchecked(driver, planned, LARGE)
        run_unchecked(driver, planned, X, times=PATIENCE - 1)
    assert not driver.named("cuMemFree", "cuMemFreeHost")


def test_the_results_of_an_idle_model_go_while_another_runs(driver, device):
    idle, busy = ranked(device), dense(device)
    run_unchecked(driver, idle, LARGE)
    run_unchecked(driver, busy, X, times=PATIENCE + 100)
    assert max(in_use(driver)) < LITTLE
    assert_close(idle(X)[0], X @ W - (X @ W)[0].max(), 1e-5)
