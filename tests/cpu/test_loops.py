"""Loops whose state changes in place, and whose turns run many to a native call."""

from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest

from oarlock.engine.turns import Turns
from oarlock.errors import InputError
from oarlock.ir import flow
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.dims import Symbol
from oarlock.ir.ops.movement import Slice, UpdateSlice
from oarlock.ir.ops.reduction import Softmax
from oarlock.ir.types import FLOAT32, INT64, TensorType
from oarlock.runtime.schedule import Schedule
from oarlock.runtime.steps import Run
from tests.kernels.harness import assert_close


def counted(g, count, state, turn):
    """The state after `count` turns of `turn(g, counter, *state)`."""

    def body(region, values):
        counter = region.add(values[0], 1)
        return region.elementwise("lt", counter, count), [counter, *turn(region, *values)]

    return flow.loop(g, g.elementwise("gt", count, 0), [g.constant(0, INT64), *state], body)[1:]


def decode(g, count, x, cache):
    def turn(g, _, x, keys, values):
        keys, values = g.concat([keys, x], 2), g.concat([values, g.elementwise("tanh", g.add(x, 1))], 2)
        mixed = g.matmul(g.apply(Softmax(3), g.matmul(x, keys, False, True)), values)
        return g.elementwise("tanh", g.sub(mixed, x)), keys, values

    return counted(g, count, [x, cache, cache], turn)


def check(bench, build, count, *arrays, free=()):
    """Of the run with a profile too, which goes turn by turn. Gives the number of native calls of several turns."""
    arrays = [np.array(count), *arrays]
    before, (wanted, _) = [x.copy() for x in arrays], bench.run(build, *arrays, free=free, reference=True)
    with mock.patch.object(Turns, "run", autospec=True, side_effect=Turns.run) as calls:
        results, _ = bench.run(build, *arrays, free=free)
    for got, want in zip(results, wanted, strict=True):
        assert_close(got, want, 1e-5)
    np.testing.assert_equal(arrays, before)
    return calls.call_count


@pytest.mark.parametrize("past", [0, 3])
@pytest.mark.parametrize("count", [0, 1, 2, 8, 9, 150])
def test_a_cache_grows_in_place(host, count, past):
    calls = check(host, decode, count, host.normal(2, 3, 1, 20), host.normal(2, 3, past, 20), free=[(1, 0), (2, 0)])
    assert bool(count) <= calls <= 2 + count // 20


def test_appending_copies_only_the_new_part(host):
    def cost(count):
        _, ops = host.run(decode, np.array(count), host.normal(1, 1, 1, 64), host.normal(1, 1, 0, 64))
        return [op.name for op in ops if op.kernel == "copy"]

    assert cost(5) == ["Overwrite", "Overwrite"]


def test_state_is_read_before_and_after_it_grows(host):
    def turn(g, _, rows, total):
        grown = g.concat([rows, g.reduce("mean", rows, [0], keep=True), g.reshape(total, (1, -1))], 0)
        return grown, g.sub(g.reduce("mean", grown, [0]), g.reduce("max", rows, [0]))

    assert check(host, lambda g, count, *state: counted(g, count, state, turn), 40, host.normal(2, 5), host.normal(5))


@pytest.mark.parametrize("when", ["before", "after", "after, with a view"])
@pytest.mark.parametrize("past, added", [(1, 1), (40, 2), (0, 1)])
def test_beams_are_reordered(host, when, past, added):
    orders = host.rng.integers(-3, 5, (70, 5))
    orders[20:50] = host.rng.permutation(5)  # Beams then share nothing new for a long time.

    def turn(g, counter, cache, x):
        order = g.gather(g.constant(orders), counter, 0)
        grown = g.concat([g.gather(cache, order, 0) if when == "before" else cache, x], 2)
        x = g.elementwise("sin", g.add(g.reduce("sum", grown, [2], keep=True), g.mul(x, 0.5)))
        x = g.slice(grown, {2: (0, added, 1)}) if "view" in when else g.elementwise("rint", g.mul(x, 4))
        return grown if when == "before" else g.gather(grown, order, 0), g.reshape(x, (5, 2, added, 9))

    def build(g, count, *state):
        return counted(g, count, state, turn)

    arrays = host.normal(5, 2, past, 9).round(), host.normal(5, 2, added, 9).round()
    assert check(host, build, 70, *arrays)
    assert ("view" in when) != ("reorder" in [op.kernel for op in host.run(build, np.array(1), *arrays)[1]])


def test_a_slice_is_updated_in_place(host):
    def turn(g, counter, table, row):
        return g.apply(UpdateSlice((g.sizes(counter)[0], 0), (1, 1)), table, row), g.add(row, 1)

    check(host, lambda g, count, *state: counted(g, count, state, turn), 6, host.normal(9, 4), host.normal(1, 4))


@pytest.mark.parametrize("change", ["swap", "same", "constant"])
def test_state_that_the_turn_only_passes_on(host, change):
    def turn(g, _, a, b):
        total = g.add(a, b)
        return total, {"swap": a, "same": total, "constant": g.full((3,), 2, FLOAT32)}[change]

    check(host, lambda g, count, *state: counted(g, count, state, turn), 21, host.normal(3), host.normal(3))


def test_turns_that_never_come_are_not_prepared_at_great_cost(host):
    def turn(g, _, x):
        return [g.concat([x, *[g.add(x, n) for n in range(1, 30)]], 0)]

    check(host, lambda g, count, x: counted(g, count, [x], turn), 2, host.normal(4))


def positions(g, count, rows, table):
    def turn(g, _, rows):
        return [g.concat([rows, g.apply(Slice((rows.shape[0], 0), (1, 4), (1, 1)), table)], 0)]

    return counted(g, count, [rows], turn)


def test_a_turn_that_would_fail_matters_only_if_it_comes(host):
    check(host, positions, 10, host.normal(1, 4), host.normal(11, 4))
    with pytest.raises(InputError, match="index 11"):
        host.run(positions, np.array(11), host.normal(1, 4), host.normal(11, 4))


def scheduled(bench, build, *types):
    g, device = GraphBuilder(), bench.device(2)
    return Schedule(device.prepare(g.finish(build(g, *map(g.parameter, types)))), [device])


def test_a_bad_index_in_a_later_turn_is_reported(host):
    def build(g, count, total, table):
        return counted(g, count, [total], lambda g, counter, total: [g.add(total, g.gather(table, counter, 0))])

    schedule = scheduled(host, build, TensorType(INT64, ()), TensorType(FLOAT32, (4,)), TensorType(FLOAT32, (12, 4)))
    arrays = np.zeros(4, FLOAT32), np.ones((12, 4), FLOAT32)
    with pytest.raises(InputError, match=r"Gather: .*index 12"):
        schedule(Run(), [np.array(20), *arrays])
    assert schedule(Run(), [np.array(12), *arrays])[0].tolist() == [12] * 4


def test_threads_share_a_loop(host):
    past, x = Symbol(of_input=True), host.normal(1, 2, 1, 16)
    schedule = scheduled(
        host, decode, TensorType(INT64, ()), TensorType(FLOAT32, x.shape), TensorType(FLOAT32, (1, 2, past, 16))
    )

    def generate(n):
        run = Run()
        run.define([(past, n % 3)])
        return schedule(run, [np.array(10 + n), x, np.ones((1, 2, n % 3, 16), FLOAT32)])

    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_equal(list(pool.map(generate, range(40))), list(map(generate, range(40))))
