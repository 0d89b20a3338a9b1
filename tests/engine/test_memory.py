"""Working memory comes back, results stay the caller's, and weights are held once."""

import gc
import weakref

import numpy as np
import pytest

import oarlock
from oarlock.compat import inference
from oarlock.engine import executable, weights
from oarlock.engine.contexts import ContextPool
from oarlock.engine.memory import PATIENCE, SLACK
from oarlock.engine.results import ResultPool, ResultSpec
from oarlock.engine.weights import Packing, WeightStore
from oarlock.errors import FormatError
from oarlock.ir.types import FLOAT32
from tests.safety.models import PARAMS, PROGRAM, WEIGHTS, check, rows, save

SHAPE = (300, 400)
SMALL, LARGE = 1 << 20, 1 << 30  # No page of these is touched.


def result(pool, rows):
    return pool.allocate([ResultSpec((rows, 400), FLOAT32)], run=0, callers=1)[0]


@pytest.mark.parametrize("keep", [lambda x: x, lambda x: x[3:].T, memoryview, lambda x: np.frombuffer(x, np.int32)])
def test_memory_is_lent_again_only_when_nothing_sees_it(keep):
    pool = ResultPool()
    first = result(pool, 300)
    address, kept = first.ctypes.data, keep(first)
    del first
    second = result(pool, 300)
    assert second.ctypes.data != address

    del kept
    assert result(pool, 300).ctypes.data == address


def test_results_of_changing_sizes_settle_on_one_block_unless_they_are_far_smaller():
    pool = ResultPool()
    *_, largest = (result(pool, rows).ctypes.data for rows in [300, 700, 3000])
    assert {result(pool, rows).ctypes.data for rows in [1000, 2999, 1500, 3000]} == {largest}
    assert result(pool, 170).ctypes.data != largest


def test_a_result_that_keeps_growing_seldom_needs_a_new_block():
    pool = ResultPool()
    addresses = [result(pool, rows).ctypes.data for rows in range(300, 600)]
    assert np.count_nonzero(np.diff(addresses)) <= 4


def run(pool, *sizes):
    """Runs that are in flight together, each with a result a quarter of its arena. Gives their blocks, weakly."""
    results = [[ResultSpec((size // 16,), FLOAT32)] for size in sizes]
    contexts = [pool.take(size, [], specs, others) for others, (size, specs) in enumerate(zip(sizes, results))]
    for context in contexts:
        pool.give_back(context)
    return [weakref.ref(context.arena) for context in contexts]


def held(pool):
    blocks = [*(context.arena for context in pool._idle), *(loan.block for loan in pool._results._loans)]
    return sum(block.touched for block in blocks)


@pytest.mark.parametrize("callers", [1, 3])
@pytest.mark.parametrize("usual", [SMALL, LARGE // 3])
def test_the_memory_of_a_large_run_comes_back_by_itself(callers, usual):
    pool = ContextPool()
    run(pool, *[usual] * callers)
    before = held(pool)
    run(pool, LARGE)
    assert held(pool) > LARGE
    for _ in range(1000 // callers):
        run(pool, *[usual] * callers)
    assert held(pool) <= before + SLACK


def test_an_arena_that_is_needed_now_and_then_stays():
    pool = ContextPool()
    (arena,) = run(pool, LARGE)
    for _ in range(3):
        for _ in range(PATIENCE - 2):
            run(pool, SMALL)
        assert run(pool, LARGE)[0]() is arena() is not None


def test_callers_keep_one_large_arena_among_them():
    pool = ContextPool()
    arenas = run(pool, *[LARGE] * 8)
    (kept,) = [arena for arena in arenas if arena()]
    assert run(pool, SMALL, SMALL, LARGE)[2]() is kept()  # The small runs came first, and left it alone.


def test_large_blocks_are_given_back_on_request_and_small_ones_stay():
    pool = ContextPool()
    large, small = run(pool, LARGE, SMALL)
    assert pool.release() == LARGE + LARGE // 4
    assert (large(), small() is None, pool.release()) == (None, False, 0)


def test_the_stand_in_asks_for_that(tmp_path):
    predictor = inference.create_predictor(inference.Config(str(save(tmp_path)), str(tmp_path / "net.pdiparams")))
    (arena,) = run(executable.CONTEXTS, LARGE)
    assert predictor.try_shrink_memory() >= LARGE and arena() is None


@pytest.mark.parametrize("keeps_gradient", [False, True])
def test_a_result_takes_the_place_of_a_temporary_only_if_that_is_dead(host, monkeypatch, keeps_gradient):
    needs, take = [], ContextPool.take
    monkeypatch.setattr(ContextPool, "take", lambda *given: needs.append(given[1]) or take(*given))

    def step(g, w, x, dy):
        gradient = g.matmul(x, dy)
        updated = g.sub(w, g.mul(gradient, g.reduce("max", gradient, [0, 1], keep=True)))
        return [updated, g.reduce("sum", gradient, [0])] if keeps_gradient else updated

    w = host.normal(*SHAPE)
    host.check(step, w, host.normal(300, 4), host.normal(4, 400))
    assert (max(needs) > w.nbytes) == keeps_gradient


@pytest.mark.parametrize("threads", [1, 3])
def test_a_weight_that_could_not_be_read_is_tried_again(threads):
    store, is_readable = WeightStore(), False

    def fill(array):
        if not is_readable:
            raise FormatError("the file has changed")
        array[:] = 1

    packings = [Packing(key, (1 << 20,), FLOAT32, [fill]) for key in range(4)]
    with pytest.raises(FormatError):
        store.packed(packings, threads)
    is_readable = True

    assert all(array.all() for array in store.packed(packings, threads))


@pytest.fixture
def packed(monkeypatch):
    """The large arrays that weights are packed into, weakly."""
    made, allocate = [], weights._side_by_side

    def watched(packings):
        arrays = allocate(packings)
        made.extend(weakref.ref(array) for array in arrays if array.nbytes >= WEIGHTS.nbytes)
        return arrays

    monkeypatch.setattr(weights, "_side_by_side", watched)
    return made


@pytest.mark.parametrize("is_assigned", [False, True])
def test_plans_and_executors_on_the_same_variables_share_their_packed_weights(packed, is_assigned, tmp_path):
    model = oarlock.load(save(tmp_path))
    scope = model.scope
    if is_assigned:
        scope["w"] = WEIGHTS
        model = oarlock.Model(model._program, {}, scope)
    wanted, count = check(model), len(packed)
    (feed,), (fetch,) = ([spec.name for spec in specs] for specs in (model.inputs, model.outputs))
    executors = [oarlock.Executor(oarlock.load_program(save(tmp_path)), scope=s) for s in (scope, scope.child())]

    for executor in executors:
        for names in ([fetch], [fetch, feed]):
            np.testing.assert_array_equal(executor.run({feed: rows(150)}, names)[0], wanted)
    assert len(packed) == count > 0

    del model, executor, executors
    gc.collect()
    assert not any(array() is not None for array in packed)


def test_another_version_of_a_weight_is_never_taken_for_the_one_in_the_store():
    first = oarlock.load(PROGRAM, PARAMS)
    wanted, child = check(first), first.scope.child()
    child["w"] = np.zeros_like(WEIGHTS)

    assert not np.array_equal(oarlock.Model(first._program, {}, child).predict(rows(150))[0], wanted)
    np.testing.assert_array_equal(check(first), wanted)
