"""Variables that a step leaves in a form of its own must look to everyone else as they always do."""

import pickle

import numpy as np
import pytest

import oarlock
from oarlock.runtime.entries import Patched, Reordered
from tests.api.classifier import FIXTURES

SAVED = dict(np.load(FIXTURES / "sparse.npz"))
FEEDS = [{"first": first, "second": second} for first, second in SAVED["words"]]
ROW_WISE = ["lazy_adam", "adagrad", "clipped_sgd", "dense_sgd"]


@pytest.fixture
def bag_of_words(tmp_path):
    def start(kind):
        for part in ("main", "startup"):
            (tmp_path / part).write_bytes(SAVED[f"{kind}.{part}"].tobytes())
        executor = oarlock.Executor(*(oarlock.load_program(tmp_path / part) for part in ("main", "startup")))
        executor.scope["table"] = SAVED[f"{kind}.start"]
        return executor

    return start


def assert_trained(executor, kind, feeds=FEEDS):
    for feed in feeds:
        executor.run(feed, [])
    np.testing.assert_allclose(executor.scope["table"], SAVED[f"{kind}.end"], atol=1e-6)


@pytest.mark.parametrize("kind", [*ROW_WISE, "adam", "decayed_sgd"])
def test_a_table_is_trained_as_paddle_trains_it(bag_of_words, kind):
    assert_trained(bag_of_words(kind), kind)


@pytest.mark.parametrize("kind", ROW_WISE)
def test_a_step_makes_nothing_of_the_size_of_the_table(bag_of_words, kind):
    ops = bag_of_words(kind).dry_run(FEEDS[0], []).ops
    assert ops and [op.name for op in ops if "5000" in op.shapes.partition("->")[2]] == []


def test_reading_copying_and_failing_between_steps_change_nothing(bag_of_words, tmp_path):
    executor = bag_of_words("lazy_adam")
    executor.run(FEEDS[0], [])
    table, copy = executor.scope["table"], pickle.loads(pickle.dumps(executor))
    before = table.copy()
    executor.scope.save(tmp_path / "checkpoint")
    executor.dry_run(FEEDS[2], [])
    with pytest.raises(oarlock.InputError, match="5000"):
        executor.run({**FEEDS[1], "second": FEEDS[1]["second"] + 5000}, [])
    assert_trained(executor, "lazy_adam", FEEDS[1:])
    np.testing.assert_array_equal(table, before)
    assert_trained(copy, "lazy_adam", FEEDS[1:])
    executor.scope.load(tmp_path / "checkpoint")
    assert_trained(executor, "lazy_adam", FEEDS[1:])


@pytest.mark.parametrize("seed", range(5))
def test_every_version_of_a_table_keeps_its_contents(seed):
    rng = np.random.default_rng(seed)
    first = rng.standard_normal((20, 3))
    versions = [(Patched.of(first), first)]
    for _ in range(200):
        version, contents = versions[-1 if rng.random() < 0.9 else rng.integers(len(versions))]
        np.testing.assert_array_equal(version.borrowed(), contents)
        indices, changed = rng.integers(0, 20, 4), contents.copy()
        changed[indices] += 1
        versions.append((version.with_rows(indices, changed[indices]), changed))
        versions = [pair for pair in versions[:-1] if rng.random() < 0.8] + versions[-1:]
        for version, contents in versions:
            np.testing.assert_array_equal(version.read(), contents)


def test_steps_share_one_array_and_an_old_version_holds_no_more_than_a_copy():
    version = Patched.of(np.zeros((20, 3)))
    array = version.borrowed()
    for row in range(100):
        version = version.with_rows(np.array([row % 20]), np.ones((1, 3)))
        assert version.borrowed() is array
    old = version
    for row in range(100):
        version = version.with_rows(np.array([row % 20]), np.full((1, 3), 2.0))
        version.borrowed()
    assert len(old.state[0].replaced) <= 20 and (old.read() == 1).all() and (version.read() == 2).all()


def test_reordered_filters_read_as_the_file_declares_them():
    filters = np.arange(24.0).reshape(4, 3, 2, 1)
    entry = Reordered(filters.transpose(2, 3, 1, 0).copy(), (2, 3, 1, 0))
    assert entry.shape == filters.shape and entry.read().flags.c_contiguous and not entry.read().flags.writeable
    np.testing.assert_array_equal(entry.read(), filters)
