"""Threads, and the state of the caller's thread."""

import ctypes
import ctypes.util
import itertools
import os
import platform
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

import oarlock
from oarlock.backends.cpu.codegen.compiler import compiler_for
from oarlock.backends.cpu.codegen.dispatcher import Lead, Serve
from oarlock.backends.cpu.codegen.target import host_target
from oarlock.engine import abi, executable
from oarlock.engine.cores import usable_cores
from oarlock.engine.threads import ThreadPool
from oarlock.runtime.variables import frozen
from tests.api.classifier import batch, trainer
from tests.importers.paddle_programs import inference, op, variable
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
    """Four cores, whatever the machine has."""
    compiler = compiler_for(host_target())
    pool = ThreadPool(compiler[Lead()].address, compiler[Serve()].address, cores=4)
    monkeypatch.setattr("oarlock.backends.cpu.device.pool_for", lambda *_: pool)
    yield pool
    pool.close()


def wait_until(condition):
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.01)
    pytest.fail("it did not happen in a minute")


@contextmanager
def held_runs(pool):
    """Gives a way to start a run that stays in flight, and the way to end it."""
    lead, gates = pool._lead, {}
    pool._lead = lambda *given: (gates.get(threading.get_ident()) and gates[threading.get_ident()].wait(), lead(*given))

    def start(model):
        gate, before = threading.Event(), pool.runs_in_flight
        done = callers.submit(lambda: (gates.update({threading.get_ident(): gate}), check(model)))
        wait_until(lambda: pool.runs_in_flight > before and len(pool._dealt_to) > before)
        return lambda: (gate.set(), done.result())

    with ThreadPoolExecutor(8) as callers:
        try:
            yield start
        finally:
            for gate in gates.values():
                gate.set()


def team_sizes(pool):
    with pool._lock:
        return [int(team.words[abi.SIZE]) for team in pool._teams.values()]


def test_a_run_does_not_wait_for_another_of_the_same_model(own_pool):
    model = oarlock.load(PROGRAM, PARAMS, threads=4)
    with held_runs(own_pool) as start:
        start(model)
        check(model, 150)
        check(model, 7)  # A new shape too.
        assert own_pool.runs_in_flight == 1


def test_cores_are_dealt_evenly_and_come_back_when_a_caller_goes(own_pool):
    model, ends = oarlock.load(PROGRAM, PARAMS, threads=4), []
    with held_runs(own_pool) as start:
        for sizes in ([4], [2, 2], [2, 1, 1], [1, 1, 1, 1], [1, 1, 1, 1, 1]):
            ends.append(start(model))
            assert team_sizes(own_pool) == sizes
        for end in ends[1:]:
            end()
        wait_until(lambda: team_sizes(own_pool) == [4])


def test_no_run_gets_more_threads_than_its_model_allows(own_pool):
    with held_runs(own_pool) as start:
        for threads in (1, 4):
            start(oarlock.load(PROGRAM, PARAMS, threads=threads))
        assert team_sizes(own_pool) == [1, 3]


def test_workers_that_change_teams_in_the_middle_of_runs_change_no_result(own_pool):
    model, sizes = oarlock.load(PROGRAM, PARAMS, threads=4), [3000, 40, 700]
    wanted = {size: check(model, size) for size in sizes}

    def work(size):
        x = rows(size)
        return all(np.array_equal(model.predict(x)[0], wanted[size]) for _ in range(30_000 // size))

    with ThreadPoolExecutor(3) as callers:
        assert all(callers.map(work, sizes))


def test_runs_that_write_variables_take_turns_even_from_two_executors():
    serial, first = trainer(), trainer()
    second = oarlock.Executor(oarlock.Program(first._session.source), scope=first.scope.child())
    for _ in range(60):
        serial.run(batch(0))
    with ThreadPoolExecutor(4) as callers:
        list(callers.map(lambda executor: executor.run(batch(0)), [first, second] * 30))
    for name in serial.scope:
        np.testing.assert_allclose(first.scope[name], serial.scope[name], rtol=1e-4, atol=1e-6)


def test_a_run_never_sees_half_of_an_update():
    names = [variable(name, (64,), persistable=name in "ab") for name in "xaby"]
    program = oarlock.load_program(inference(names, [op("elementwise_sub", {"X": "a", "Y": "b"}, {"Out": "y"})]))
    executor, done = oarlock.Executor(program, device="reference"), threading.Event()

    def write(count):
        executor.scope._variables.update({name: frozen(np.full(64, count, np.float32)) for name in "ab"})

    def keep_writing():
        for count in itertools.takewhile(lambda _: not done.is_set(), itertools.count()):
            write(count)

    write(0)
    with ThreadPoolExecutor(1) as writer:
        writer.submit(keep_writing)
        try:
            assert not any(executor.run({"x": np.zeros(64)}, "y")[0].any() for _ in range(300))
        finally:
            done.set()


def test_a_long_run_gives_the_same_result_from_the_thread_that_it_is_handed_to(monkeypatch):
    model = oarlock.load(PROGRAM, PARAMS)
    wanted = check(model)
    monkeypatch.setattr(executable, "_LONG_RUN", 0)
    np.testing.assert_array_equal(check(model), wanted)


def test_idle_workers_leave_their_loop_and_sleep(own_pool):
    entered, left, serve = [], [], own_pool._serve
    own_pool._serve = lambda *arguments: (entered.append(1), serve(*arguments), left.append(1))
    check(oarlock.load(PROGRAM, PARAMS, threads=3))

    wait_until(lambda: len(left) == len(entered) >= 2 and all(worker.alarm.locked() for worker in own_pool._workers))


def test_a_system_that_gives_no_more_threads_costs_only_time(own_pool, monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    monkeypatch.setattr(executable, "_LONG_RUN", 0)
    check(oarlock.load(PROGRAM, PARAMS, threads=3))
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
