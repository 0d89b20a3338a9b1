"""Threads, and the state of the caller's thread."""

import ctypes
import ctypes.util
import os
import platform
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from oarlock.backends.cpu.execution.pool import Pool

import oarlock
from oarlock.backends.cpu.codegen.compiler import compiler_for
from oarlock.backends.cpu.codegen.target import host_target
from oarlock.engine.cores import usable_cores
from tests.safety.models import PARAMS, PROGRAM, WIDTH, check, rows

SIZES = [1, 7, 64, 150, 33, 300, 2, 97]


@pytest.mark.parametrize("shared", [True, False], ids=["one model", "a model each"])
@pytest.mark.parametrize("threads", [1, 2, 5])
def test_eight_threads_get_exactly_the_serial_results(threads, shared):
    serial = oarlock.load(PROGRAM, PARAMS, threads=1)
    wanted = {size: check(serial, size) for size in SIZES}
    common, together = oarlock.load(PROGRAM, PARAMS, threads=threads), threading.Barrier(8)

    def work(first):
        together.wait()
        model = common if shared else oarlock.load(PROGRAM, PARAMS, threads=threads)
        return [(size, model.predict(rows(size))[0]) for size in (SIZES * 2)[first : first + 8]]

    with ThreadPoolExecutor(8) as callers:
        for results in callers.map(work, range(8)):
            for size, y in results:
                np.testing.assert_array_equal(y, wanted[size])


@pytest.fixture
def own_pool(monkeypatch):
    pool = Pool(compiler_for(host_target()), 3)
    monkeypatch.setattr("oarlock.backends.cpu.device.pool_for", lambda *_: pool)
    yield pool
    pool._close()


def test_idle_workers_leave_their_loop_and_sleep(own_pool):
    entered, left, serve = [], [], own_pool._serve
    own_pool._serve = lambda *arguments: (entered.append(1), serve(*arguments), left.append(1))
    check(oarlock.load(PROGRAM, PARAMS))

    for _ in range(6000):
        if len(left) == len(entered) >= 2 and all(alarm.locked() for alarm in own_pool._workers.values()):
            return
        time.sleep(0.01)
    pytest.fail("a worker still spins")


def test_a_system_that_gives_no_more_threads_costs_only_time(own_pool, monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    check(oarlock.load(PROGRAM, PARAMS))
    assert not own_pool._workers


@pytest.mark.skipif(sys.platform == "win32", reason="needs libm")
@pytest.mark.parametrize("threads", [1, 2])
def test_the_callers_floating_point_mode_is_neither_used_nor_changed(threads):
    libm = ctypes.CDLL("libm.so.6" if sys.platform == "linux" else ctypes.util.find_library("m"))
    upward = 0x800 if platform.machine() == "x86_64" else 0x400000
    model, x, one, tiny = oarlock.load(PROGRAM, PARAMS, threads=threads), rows(150), np.float32(1), np.float32(1e-30)
    (wanted,) = model.predict(x)

    assert libm.fesetround(upward) == 0
    try:
        (got,) = model.predict(x)
        still_rounds_up = one + tiny > one
    finally:
        libm.fesetround(0)

    np.testing.assert_array_equal(got, wanted)
    assert still_rounds_up
    assert (tiny * np.float32(1e-10)).view(np.int32) != 0  # Denormal numbers are not flushed.


@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_the_callers_numpy_error_mode_is_neither_used_nor_changed(device):
    with np.errstate(all="raise"):
        (y,) = oarlock.load(PROGRAM, PARAMS, device=device).predict(np.full((2, WIDTH), 3e38))
        assert set(np.geterr().values()) == {"raise"}
    assert not np.isfinite(y).all()


V1, V2 = "sys/fs/cgroup/cpu,cpuacct", "sys/fs/cgroup"
PAIRS = {f"sys/devices/system/cpu/cpu{n}/topology/thread_siblings_list": f"{n % 4},{n % 4 + 4}" for n in range(8)}


@pytest.mark.parametrize(
    "allowed, group, files, cores",
    [
        (8, "", {}, 8),
        (3, "", {}, 3),
        (8, "", PAIRS, 4),
        (8, "0::/", {f"{V2}/cpu.max": "max 100000"}, 8),
        (8, "0::/", {f"{V2}/cpu.max": "250000 100000"}, 3),
        (2, "0::/", {f"{V2}/cpu.max": "400000 100000"}, 2),
        (8, "0::/", {f"{V2}/cpu.max": "1000 100000"}, 1),
        (8, "0::/a/b", {f"{V2}/a/b/cpu.max": "600000 100000", f"{V2}/a/cpu.max": "200000 100000"}, 2),
        (8, "5:memory:/\n4:cpu,cpuacct:/x", {f"{V1}/cpu.cfs_quota_us": "100", f"{V1}/cpu.cfs_period_us": "50"}, 2),
        (8, "4:cpu,cpuacct:/", {f"{V1}/cpu.cfs_quota_us": "-1", f"{V1}/cpu.cfs_period_us": "100000"}, 8),
    ],
)
def test_the_default_respects_affinity_topology_and_quotas(allowed, group, files, cores, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(allowed)), raising=False)
    for name, text in {"proc/self/cgroup": group, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert usable_cores(tmp_path) == cores
