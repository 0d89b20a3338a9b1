"""Executors and scopes: what lives on between runs, who sees it, and what a failed run leaves behind."""

import numpy as np
import pytest

import oarlock
from oarlock import Executor, InputError, Scope
from oarlock.runtime.session import Session
from tests.api.classifier import MAIN, STARTUP, batch, contents, trainer
from tests.importers.paddle_programs import op, program_desc, variable


@pytest.fixture(params=["reference", "cpu"])
def device(request):
    return request.param


def program(*ops):
    """Over the persistables "total" and "rate", the input "x" and the temporaries "a", "b" and "c"."""
    kept = [variable(name, persistable=True) for name in ("total", "rate")]
    return oarlock.load_program(program_desc(([*kept, *map(variable, "xabc")], ops)))


def fill(name, value):
    return op("fill_constant", {}, {"Out": name}, shape=[2], dtype=5, value=value)


START = program(fill("total", 0.0), fill("rate", 2.0))
# total += exp(x * rate) - 1
ACCUMULATE = program(
    op("elementwise_mul", {"X": "x", "Y": "rate"}, {"Out": "a"}),
    op("exp", {"X": "a"}, {"Out": "b"}),
    op("scale", {"X": "b"}, {"Out": "c"}, bias=-1.0),
    op("elementwise_add", {"X": "total", "Y": "c"}, {"Out": "total"}),
)
COUNT = program(op("elementwise_add", {"X": "total", "Y": "rate"}, {"Out": "total"}))
X = np.array([0.5, 1], np.float32)


def losses(executor, steps=4):
    return [executor.run(batch(n), ["loss"])[0].item() for n in range(steps)]


def test_training_lowers_the_loss(device):
    history = losses(trainer(device=device), 60)
    assert np.mean(history[-10:]) < np.mean(history[:10]) / 2


def test_the_startup_program_runs_once_and_a_run_needs_no_feed_or_fetch(device):
    executor = Executor(COUNT, START, device=device)
    assert executor.scope["total"].tolist() == [0, 0]
    assert [executor.run() for _ in range(3)] == [[]] * 3
    assert executor.scope["total"].tolist() == [6, 6]


@pytest.mark.parametrize("startup", [None, program()], ids=["absent", "empty"])
def test_a_scope_that_is_passed_in_gives_variables_and_inputs(startup, device):
    scope = Scope()
    scope.update(total=[1.0, 1.0], rate=[2.0, 2.0], x=X)
    executor = Executor(ACCUMULATE, startup, scope, device=device)
    np.testing.assert_allclose(executor.run(fetch="total")[0], np.exp(2 * X), rtol=1e-6)
    assert executor.run({"x": X * 0}, "a")[0].tolist() == [0, 0]
    assert executor.scope is scope


def test_the_startup_program_overwrites_only_what_it_sets():
    scope = Scope()
    scope.update(total=[5.0, 5.0], other=[7])
    Executor(COUNT, START, scope)
    assert (scope["total"].tolist(), scope["other"].tolist()) == ([0, 0], [7])


def test_a_new_executor_keeps_what_others_wrote_while_it_started(monkeypatch):
    first, run = Executor(COUNT, START), Session.run

    def interrupted(session, *arguments):
        first.scope["total"] = X
        return run(session, *arguments)

    monkeypatch.setattr(Session, "run", interrupted)
    Executor(COUNT, program(fill("rate", 3.0)), first.scope)
    assert [first.scope[name].tolist() for name in ("total", "rate")] == [X.tolist(), [3, 3]]


def test_temporaries_stay_out_of_the_scope(device):
    executor = Executor(ACCUMULATE, START, device=device)
    executor.run({"x": X}, ["a", "b"])
    assert set(executor.scope) == {"total", "rate"}


def test_an_assignment_reaches_the_next_run_even_if_the_variable_was_folded(device):
    executor = Executor(COUNT, START, device=device)
    executor.run()
    for rate in (10.0, 100.0):
        executor.scope["rate"] = [rate, rate]
        executor.run()
    assert executor.scope["total"].tolist() == [112, 112]


def test_an_assignment_takes_the_widest_dtype_that_a_program_declares():
    scope = Executor(COUNT, START).scope
    halves = oarlock.load_program(program_desc(([variable("rate", dtype="float16", persistable=True)], [])))
    Executor(halves, scope=scope)
    for place in (scope, scope.child()):
        place["rate"], place["other"] = [0.1, 0.2], [0.1, 0.2]
        np.testing.assert_array_equal(place["rate"], np.float32([0.1, 0.2]), strict=True)
        assert place["other"].tolist() == [0.1, 0.2]


def test_executors_that_share_a_scope_see_each_others_updates(device):
    counter = Executor(COUNT, START, device=device)
    doubler = Executor(program(op("scale", {"X": "rate"}, {"Out": "rate"}, scale=2.0)), scope=counter.scope)
    for executor in (counter, doubler, counter, doubler, counter):
        executor.run()
    assert counter.scope["total"].tolist() == [14, 14]


def test_a_child_finds_its_parents_names_and_may_hide_them(device):
    parent = Executor(COUNT, START).scope
    child = parent.child()
    child["rate"] = [5.0, 5.0]
    Executor(COUNT, scope=child, device=device).run()
    assert child["total"].tolist() == parent["total"].tolist() == [5, 5]
    assert parent["rate"].tolist() == [2, 2]


def test_clearing_a_child_removes_its_own_names_and_leaves_its_parents():
    child = Executor(COUNT, START).scope.child()
    child["rate"], child["extra"] = [5.0, 5.0], 1
    child.clear()
    assert sorted(child) == ["rate", "total"] and child["rate"].tolist() == [2, 2]


def test_an_array_that_is_too_large_to_copy_is_an_input_error():
    huge = np.broadcast_to(np.float64(0), (2**55,))
    executor = Executor(ACCUMULATE, START)
    for use in (executor.run, executor.dry_run, executor.scope.update):
        with pytest.raises(InputError, match="memory"):
            use({"x": huge})


def test_provisional_changes_are_undone_wherever_the_variables_live():
    child = Executor(COUNT, START).scope.child()
    executor, before = Executor(COUNT, scope=child), contents(child)
    with pytest.raises(InputError), child._variables.provisionally():
        executor.run()
        child["extra"] = 1
        assert child["total"].tolist() == [2, 2]
        executor.run(fetch="nothing")
    assert contents(child) == before


def test_arrays_going_in_and_out_are_never_shared(device):
    executor, given = Executor(COUNT, START, device=device), np.ones(2, np.float32)
    executor.scope["total"] = given
    given[:] = 9
    (fetched,), read = executor.run(fetch="total"), executor.scope["total"]
    fetched[:] = -1
    executor.run()
    assert (read.tolist(), executor.scope["total"].tolist()) == ([3, 3], [5, 5])
    with pytest.raises(ValueError, match="read-only"):
        read[0] = 0


def test_any_variable_can_be_fetched_even_from_inside_a_fused_chain(device):
    executor = Executor(ACCUMULATE, START, device=device)
    wanted = {"x": X, "rate": [2, 2], "a": 2 * X, "b": np.exp(2 * X), "c": np.expm1(2 * X)}
    for names in (["c"], ["b", "a", "b"], list(wanted), ["c"]):
        for name, got in zip(names, executor.run({"x": X}, names), strict=True):
            np.testing.assert_allclose(got, wanted[name], rtol=1e-6)


def test_what_is_fetched_does_not_change_the_training(device):
    plain, watched = trainer(device=device), trainer(device=device)
    for n, fetch in enumerate([["loss"], ["input.w@GRAD"], ["Output.b", "loss"]]):
        plain.run(batch(n))
        watched.run(batch(n), fetch)
    for name, array in plain.scope.items():
        np.testing.assert_allclose(watched.scope[name], array, rtol=1e-4, atol=1e-7)


def test_a_plan_is_made_once_for_each_set_of_feeds_and_fetches(device, monkeypatch):
    main, lowered = oarlock.load_program(MAIN), []
    lower = main._source.lower
    monkeypatch.setattr(main._source, "lower", lambda g, read, fetch: lowered.append(fetch) or lower(g, read, fetch))
    executor = Executor(main, oarlock.load_program(STARTUP), device=device)
    for rows in (16, 5, 9):
        feed = {name: array[:rows] for name, array in batch(0).items()}
        executor.run(feed, ["loss"])
        executor.run(feed)
    assert lowered == [("loss",), ()]


def test_a_seed_fixes_the_run_on_any_device_and_number_of_threads():
    def history(**options):
        return losses(Executor(oarlock.load_program(MAIN), oarlock.load_program(STARTUP), **options))

    assert history(seed=1, threads=1) == history(seed=1, threads=2) != history(seed=2)
    assert history(seed=1) == pytest.approx(history(seed=1, device="reference"), rel=1e-4)
    assert history() != history()


def test_a_dry_run_reports_costs_and_changes_nothing(device):
    measured, plain = trainer(device=device), trainer(device=device)
    cost = measured.dry_run(batch(0))
    assert cost.seconds > 0 and cost.peak_bytes > 0
    assert sum(each.flops for each in cost.ops) >= 2 * 16 * (4 * 8 + 8 * 3)
    assert {each.device for each in cost.ops} == {device}
    assert contents(measured.scope) == contents(plain.scope)
    assert losses(measured) == losses(plain)  # So dropout's generator did not move either.


def test_dead_temporaries_give_their_memory_back(device):
    def peak(length):
        ops = [op("softmax", {"X": "x"}, {"Out": "x"})] * length
        main = oarlock.load_program(program_desc(([variable("x", (100, 100))], ops)))
        return Executor(main, device=device).dry_run({"x": np.ones((100, 100), np.float32)}, ["x"]).peak_bytes

    assert peak(40) < peak(4) + 100 * 100 * 4


def with_label(label):
    feed = batch(0)
    feed["label"][5] = label
    return feed


@pytest.mark.parametrize(
    "feed, fetch, message",
    [
        (with_label(3), ["loss"], "softmax_with_cross_entropy.*index 3 is out of range"),
        (with_label(-1), [], "index -1 is out of range"),
        (with_label(2**32), [], "index 4294967296 is out of range"),
        (batch(0) | {"lable": 0}, [], "no input named 'lable'.*did you mean 'label'"),
        (batch(0), ["los"], "cannot fetch 'los'"),
        ({"x": batch(0)["x"]}, [], "input 'label' was not fed"),
        (batch(0) | {"label": batch(0)["label"][:3]}, [], r"softmax_with_cross_entropy.*\[3, 1\]"),
        (batch(0) | {"x": np.zeros((16, 5))}, [], "input 'x' has the wrong size"),
        ([1, 2], [], "feed must map names to arrays"),
        (batch(0), [3], "fetch must be a list of names"),
    ],
)
def test_a_bad_run_is_named_and_leaves_the_scope_as_it_was(feed, fetch, message, device):
    failed, plain = trainer(device=device), trainer(device=device)
    with pytest.raises(InputError, match=message):
        failed.run(feed, fetch)
    assert contents(failed.scope) == contents(plain.scope)
    assert losses(failed, 2) == losses(plain, 2)


@pytest.mark.parametrize("name", ["total", "rate"])
def test_a_variable_that_is_missing_or_does_not_fit_is_named(name, device):
    executor = Executor(COUNT, START, device=device)
    executor.run()
    del executor.scope[name]
    with pytest.raises(InputError, match=f"variable '{name}' is not initialised"):
        executor.run()
    executor.scope[name] = np.ones(3)
    with pytest.raises(InputError, match=f"variable '{name}' has the wrong size"):
        executor.run()
    executor.scope[name] = np.full(2, 2.0)
    assert executor.run(fetch="total")[0].tolist() == [4, 4]


def test_a_startup_program_that_fails_leaves_the_scope_as_it_was():
    scope = Scope()
    with pytest.raises(InputError, match="'rate' is not initialised"):
        Executor(COUNT, program(fill("total", 1.0), op("exp", {"X": "rate"}, {"Out": "rate"})), scope)
    assert not scope
