"""What the GPU makes stays there through loops, branches and tensor arrays."""

import gc
import weakref
from dataclasses import dataclass, field
from unittest import mock

import numpy as np
import pytest

import oarlock
from oarlock.backends.cpu import CpuDevice
from oarlock.backends.cuda import CudaDevice, open_gpu
from oarlock.backends.cuda.execution.memory import WorkingMemory
from oarlock.engine.turns import Turns
from oarlock.ir import flow
from oarlock.ir.ops.control import ListRemove
from oarlock.ir.ops.movement import UpdateSlice
from oarlock.ir.ops.reduction import Softmax, TopK
from oarlock.ir.types import FLOAT32, INT64
from oarlock.runtime.steps import ControlStep
from tests.api.sampling import counted_program
from tests.cuda.harness import Planned
from tests.cuda.networks import normal
from tests.importers.paddle_programs import RECORDED, op, variable
from tests.kernels.harness import assert_close

X = normal(1, 2, 1, 16)
FREE = [(2, 2)]  # The length of the cache.


def cache_of(length):
    return normal(1, 2, length, 16)


def counted(g, count, state, turn):
    """The state after `count` turns of `turn(g, counter, *state)`."""

    def body(region, values):
        counter = region.add(values[0], 1)
        return region.elementwise("lt", counter, count), [counter, *turn(region, *values)]

    return flow.loop(g, g.elementwise("gt", count, 0), [g.constant(0, INT64), *state], body)[1:]


def attend(g, x, cache):
    return g.matmul(g.apply(Softmax(3), g.matmul(x, cache, False, True)), cache)


def step(g, x, cache):
    cache = g.concat([cache, x], 2)
    return g.add(attend(g, x, cache), -0.5), cache


# Each of these takes a count of turns, a token and a cache. None returns anything as long as the cache.


def decoder(g, count, x, cache):
    return counted(g, count, [x, cache], lambda g, _, *state: step(g, *state))[0]


def invariant_memory(g, count, x, memory):
    return counted(g, count, [x], lambda g, _, x: [attend(g, x, memory)])


def nested(g, count, x, cache):
    def turn(g, counter, x, grown):
        twice = g.minimum(g.add(counter, 2), 2)
        return counted(g, twice, [x, grown], lambda g, _, x, grown: step(g, attend(g, x, cache), grown))

    return counted(g, count, [x, cache], turn)[0]


def branching(g, count, x, cache):
    """In the first turns, the cache that the GPU reads is still the caller's."""

    def turn(g, counter, x, cache):
        is_late = g.elementwise("gt", counter, 1)
        return flow.branch(g, is_late, lambda g: step(g, x, cache), lambda g: [attend(g, x, cache), cache])

    return counted(g, count, [x, cache], turn)[0]


def ranking_on_the_host(g, count, x, cache):
    def turn(g, _, x, cache):
        x, cache = step(g, x, cache)
        return g.apply_all(TopK(16, 3), x)[0], cache

    return counted(g, count, [x, cache], turn)[0]


def positions(g, count, x, cache):
    def turn(g, _, x, cache):
        cache = g.concat([cache, x], 2)
        decay = g.elementwise("exp", g.mul(g.iota(cache.shape[2], FLOAT32), -0.1))
        return g.reduce("sum", g.mul(cache, g.unsqueeze(decay, 1)), [2], keep=True), cache

    return counted(g, count, [x, cache], turn)[0]


def unread_state(g, count, x, cache):
    """Paddle makes state of a body's temporaries too."""

    def turn(g, _, x, cache, scores):
        return *step(g, x, cache), g.matmul(cache, cache, False, True)

    return counted(g, count, [x, cache, None], turn)[0]


def updated_at_the_counter(g, count, x, cache):
    def turn(g, counter, x, cache):
        cache = g.apply(UpdateSlice((0, 0, g.sizes(counter)[0], 0), (1,) * 4), cache, x)
        return attend(g, x, cache), cache

    return counted(g, count, [x, cache], turn)[0]


def cache_in_a_list(g, count, x, cache):
    def turn(g, _, x, caches):
        x, cache = step(g, x, flow.list_read(g, caches, g.constant(0)))
        return x, g.apply(ListRemove(0), flow.list_write(g, caches, g.constant(1), cache))

    return counted(g, count, [x, flow.list_write(g, None, g.constant(0), cache)], turn)[0]


def history(g, count, x, cache):
    """Each token is written to a list, and read back by the next turn."""

    def turn(g, counter, tokens, cache):
        x, cache = step(g, flow.list_read(g, tokens, counter), cache)
        return flow.list_write(g, tokens, g.add(counter, 1), x), cache

    tokens, _ = counted(g, count, [flow.list_write(g, None, g.constant(0), x), cache], turn)
    return flow.list_join(g, tokens, 0, stack=True)


LOOPS = [
    decoder,
    invariant_memory,
    nested,
    branching,
    ranking_on_the_host,
    positions,
    unread_state,
    updated_at_the_counter,
    cache_in_a_list,
    history,
]


@dataclass
class Traffic:
    """The bytes of each copy."""

    up: list = field(default_factory=list)
    down: list = field(default_factory=list)


@pytest.fixture
def checked(gpu, monkeypatch):
    """Runs a network against the reference, and gives its traffic."""
    traffic = Traffic()
    for name, sizes in (("to_device", traffic.up), ("to_host", traffic.down)):
        copy = getattr(gpu, name)
        monkeypatch.setattr(gpu, name, lambda *x, copy=copy, sizes=sizes: (sizes.append(x[2]), copy(*x)))

    def check(build, *arrays, devices=None, free=FREE):
        before, wanted = [x.copy() for x in arrays], Planned([], build, arrays, free)(*arrays)
        traffic.up.clear(), traffic.down.clear()
        results = Planned(devices or [CudaDevice(gpu)], build, arrays, free)(*arrays)
        for got, want in zip(results, wanted, strict=True):
            assert type(got) is np.ndarray
            assert_close(got, want, 1e-5)
        np.testing.assert_equal(list(arrays), before)
        return Traffic(traffic.up.copy(), traffic.down.copy())

    return check


@pytest.mark.parametrize("loop", LOOPS)
def test_the_cache_goes_up_once_and_never_comes_down(checked, loop):
    short, long = cache_of(4), cache_of(60)
    little, much = (checked(loop, np.array(3), X, cache) for cache in (short, long))
    assert sum(much.up) - sum(little.up) == long.nbytes - short.nbytes
    assert sum(much.down) == sum(little.down) < long.nbytes


def test_a_turn_sends_nothing_and_reads_only_its_condition(checked):
    few, more = (checked(decoder, np.array(count), X, cache_of(5)) for count in (2, 5))
    assert more.up == few.up and len(more.down) == len(few.down) + 3 and max(more.down) <= 256


@pytest.mark.parametrize("count", [0, 2])
def test_state_stays_on_its_way_into_and_out_of_a_loop_and_a_branch(checked, count):
    def build(g, count, x, cache):
        x, cache = counted(g, count, [x, g.mul(cache, 0.5)], lambda g, _, *state: step(g, *state))
        (cache,) = flow.branch(g, g.elementwise("gt", count, 1), lambda g: [g.add(cache, 1)], lambda g: [cache])
        return attend(g, x, cache)

    cache = cache_of(60)
    traffic = checked(build, np.array(count), X, cache)
    assert sum(traffic.up) < 1.5 * cache.nbytes and sum(traffic.down) < cache.nbytes / 2


def test_an_operand_that_only_an_untaken_branch_reads_is_not_sent(checked):
    def build(g, count, x, memory):
        def turn(g, counter, x):
            return flow.branch(g, g.elementwise("gt", counter, 9), lambda g: [attend(g, x, memory)], lambda g: [x])

        return counted(g, count, [x], turn)

    assert sum(checked(build, np.array(2), X, cache_of(60)).up) < cache_of(60).nbytes / 2


def test_a_condition_that_the_gpu_needs_again_is_read_too(checked):
    def build(g, x):
        def body(g, state):
            x = g.where(state[0], g.add(state[1], 1), 0)
            again = g.elementwise("lt", x, 3)
            return again, [again, x]

        first = g.elementwise("lt", x, 3)
        return flow.loop(g, first, [first, x], body)

    checked(build, np.float32([0.5]), free=())


@pytest.mark.parametrize("count", [0, 1, 3])
@pytest.mark.parametrize("change", ["swap", "same", "constant"])
def test_state_that_the_turn_only_passes_on(checked, change, count):
    def turn(g, _, a, b):
        total = g.add(a, b)
        return total, {"swap": a, "same": total, "constant": g.full((3,), 2, FLOAT32)}[change]

    strided = normal(3, 2)[:, 0]
    checked(lambda g, count, *state: counted(g, count, state, turn), np.array(count), strided, normal(3), free=())


@pytest.mark.parametrize("loop", [ranking_on_the_host, history])
@pytest.mark.parametrize("past", [0, 3])
def test_the_cpu_takes_what_the_gpu_has_no_kernel_for(checked, gpu, loop, past):
    checked(loop, np.array(2), X, cache_of(past), devices=[CudaDevice(gpu), CpuDevice(1)])


class CpuWithoutSoftmax(CpuDevice):
    def has_kernel(self, node):
        return not isinstance(node.op, Softmax) and super().has_kernel(node)


@pytest.mark.parametrize("is_native", [False, True])
def test_a_loop_on_the_cpu_may_get_its_buffered_state_from_the_gpu(checked, gpu, is_native):
    def build(g, count, x, cache):
        def turn(g, _, x, cache):
            return g.add(x, 1) if is_native else g.apply(Softmax(3), x), g.concat([cache, x], 2)

        first = g.apply(Softmax(3), cache)
        return g.apply(Softmax(3), counted(g, count, [x, first], turn)[1]), first

    with mock.patch.object(Turns, "run", autospec=True, side_effect=Turns.run) as calls:
        traffic = checked(build, np.array(3), X, cache_of(2), devices=[CpuWithoutSoftmax(1), CudaDevice(gpu)])
    assert traffic.down and calls.called == is_native


@pytest.mark.parametrize("name", ["branches", "nested_loops", "growing_state", "early_exit", "arrays", "popped_array"])
def test_paddles_control_flow_gives_paddles_answers(name, tmp_path):
    recorded = RECORDED[f"pir-{name}"]
    recorded.check(oarlock.load(recorded.write(tmp_path), device=["cuda", "cpu"]))


@pytest.mark.parametrize("count", [0, 2])
def test_a_variable_that_a_loop_leaves_is_the_scopes_own(count):
    start, add = op("assign", {"X": "x"}, {"Out": "y"}), op("elementwise_add", {"X": "y", "Y": "x"}, {"Out": "y"})
    program = counted_program([variable("x"), variable("y", persistable=True)], [start], [add])
    executor, x = oarlock.Executor(oarlock.load_program(program), device="cuda"), np.float32([1, 2])
    executor.run({"x": x, "count": [count]})
    x[:] = 0
    assert executor.scope["y"].tolist() == [count + 1, 2 * count + 2]


# Long loops, in which no kernel runs.


@pytest.fixture
def idle_turns(gpu, monkeypatch):
    """Gives a function that takes a loop through so many turns, on working memory of its own."""
    monkeypatch.setattr(gpu, "launch", lambda *_: None)
    monkeypatch.setattr(gpu, "memory", WorkingMemory(gpu.allocate, gpu.allocate_pinned))

    def run(planned, count, *arrays):
        with mock.patch.object(ControlStep, "_holds", side_effect=[True] * (count + 1) + [False]):
            planned(np.array(count), *arrays)

    return run


def beams(g, count, x, cache):
    """Its keys grow along their last axis, and its scores are reduced along the free one."""

    def turn(g, _, x, keys):
        keys = g.concat([keys, g.transpose(x, (0, 1, 3, 2))], 3)
        order = g.cast(g.elementwise("gt", g.reduce("max", g.matmul(x, keys), [0, 2, 3]), 0), INT64)
        return g.transpose(g.reduce("mean", keys, [3], keep=True), (0, 1, 3, 2)), g.gather(keys, order, 1)

    return counted(g, count, [x, g.transpose(cache, (0, 1, 3, 2))], turn)[0]


@pytest.mark.parametrize("loop", [decoder, positions, beams])
@pytest.mark.parametrize("device", ["bench", "half"])
def test_a_growing_cache_needs_no_new_kernels(gpu, monkeypatch, request, idle_turns, loop, device):
    """A few are compiled while it is no longer than a head is wide."""
    planned = Planned([request.getfixturevalue(device).device()], loop, [np.array(0), X, cache_of(0)], FREE)
    kernels = set()
    monkeypatch.setattr(gpu, "function", kernels.add)
    for past in (0, 1, 2):
        idle_turns(planned, 18, X, cache_of(past))
    early = kernels.copy()
    for past in (20, 60, 120, 1020):
        idle_turns(planned, 12, X, cache_of(past))
    assert [kernel.source for kernel in kernels - early] == []


@pytest.fixture
def blocks(gpu, monkeypatch):
    """The bytes that were in use after each allocation."""
    allocate, alive, in_use = gpu.allocate, weakref.WeakSet(), []

    def counting(nbytes):
        alive.add(block := allocate(nbytes))
        in_use.append(sum(x.nbytes for x in alive))
        return block

    gc.collect()
    monkeypatch.setattr(gpu, "allocate", counting)
    return in_use


def test_a_growing_cache_seldom_needs_a_new_block(gpu, blocks, idle_turns):
    arrays = X, cache_of(100)
    idle_turns(Planned([CudaDevice(gpu)], decoder, [np.array(0), *arrays], FREE), 100, *arrays)
    assert len(blocks) < 25


def test_an_element_of_a_list_does_not_keep_its_turns_cache_alive(gpu, blocks):
    arrays, launch = (np.array(24), X, cache_of(200)), gpu.launch
    # The counter's kernels have one task. Those that copy the cache have more, and are slow in the interpreter.
    with mock.patch.object(gpu, "launch", lambda function, tasks, words: tasks == 1 and launch(function, 1, words)):
        (tokens,) = Planned([CudaDevice(gpu)], history, arrays, FREE)(*arrays)
    assert len(tokens) == 25 and max(blocks) < 12 * arrays[2].nbytes


def test_turns_of_one_shape_replay_graphs_and_allocate_nothing(driver):
    def build(g, count, x, memory):
        return counted(g, count, [x], lambda g, _, x: [g.add(g.mul(x, 0.5), memory)])

    arrays = np.array(6), normal(40), normal(40)
    planned, (wanted,) = Planned([CudaDevice(open_gpu(0))], build, arrays), Planned([], build, arrays)(*arrays)
    for _ in range(3):
        driver.calls.clear()
        assert_close(planned(*arrays)[0], wanted, 1e-5)
    assert len(driver.named("cuGraphLaunch")) >= 6 and not driver.named("cuMemAlloc", "cuLaunchKernel")
