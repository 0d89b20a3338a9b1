"""Workers with unequal shares take one worker's step, and exchange no more than they must."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import oarlock
from oarlock.autodiff import gradients
from oarlock.importers.source import Declared, Lowered, Source
from oarlock.ir.ops.indexing import GatherElements, GatherND, ScatterElements, ScatterND
from oarlock.ir.ops.matrices import Inverse
from oarlock.ir.ops.movement import UpdateSlice
from oarlock.ir.ops.reduction import Normalize, Scan, Softmax, TopK
from oarlock.ir.types import FLOAT64, INT64
from tests.api.classifier import batch, trainer
from tests.parallel.threads import Threads
from tests.training import tagger
from tools.differential import archives
from tools.differential.compare import Case

ROWS = 7  # And so is every other size, so that no rule can tell axes apart by that.


class Written(Source):
    """One step of gradient descent on `w`, by the sum of the sines of `function(g, x * w, ids)`."""

    program_digest = operations = lower_each_op = None
    unsupported = dict

    def __init__(self, function):
        self.label, self.op_counts, self.written = "the test's program", Counter(), frozenset("w")
        self._function, self.outputs, self.weights = function, [], {}
        self.inputs = [Declared("x", FLOAT64, (None, ROWS, None)), Declared("ids", INT64, (None, ROWS))]
        self.variables = {x.name: x for x in (*self.inputs, Declared("w", FLOAT64, (ROWS, 1)))}

    def lower(self, g, read, fetch):
        x, w = g.reshape(read("x"), (read("x").shape[0], ROWS, ROWS)), read("w")
        y = self._function(g, g.mul(x, w), g.reshape(read("ids"), x.shape[:2]))
        (gradient,) = gradients(g, [y], [g.elementwise("cos", y)], [w])
        loss = g.reduce("sum", g.elementwise("sin", y), range(y.rank))
        return Lowered([{"y": y, "loss": loss}[name] for name in fetch], {"w": g.sub(w, gradient)})


def table(g, x):
    """A constant that has an axis as long as the batch."""
    return g.constant(np.cos(np.arange(ROWS**3)).reshape(ROWS, ROWS, ROWS), x.dtype)


def masked_mean(g, x, ids):
    counted = g.cast(g.elementwise("gt", ids, 2), x.dtype)
    return g.div(g.reduce("sum", g.mul(g.reduce("max", x, [2]), counted), [0, 1]), g.reduce("sum", counted, [0, 1]))


def steps_joined_and_parted(g, x, ids):
    rows = g.concat([g.squeeze(step, [1]) for step in g.split(x, 1, [1] * ROWS)], 0)
    return g.narrow(g.reshape(g.apply(Softmax(1), rows), [-1]), 0, 2 * ROWS * x.shape[0], 3 * ROWS * x.shape[0])


# With these, no worker ever needs another's rows.
BY_ROWS = {
    "sum": lambda g, x, ids: g.reduce("sum", x, [0, 1, 2]),
    "mean": lambda g, x, ids: g.reduce("mean", x, [0, 2]),
    "sum over the count": lambda g, x, ids: g.div(g.reduce("sum", x, [0]), x.shape[0]),
    "mean and sum": lambda g, x, ids: g.add(g.reduce("mean", x, [0]), g.reduce("sum", g.mul(x, x), [0])),
    "masked mean": masked_mean,
    "centred": lambda g, x, ids: g.sub(x, g.reduce("mean", x, [0], keep=True)),
    "row numbers": lambda g, x, ids: g.mul(x, g.reshape(g.iota(x.shape[0], x.dtype), (-1, 1, 1))),
    "a table of rows": lambda g, x, ids: g.mul(x, table(g, x)),
    "time first": lambda g, x, ids: g.mul(g.reshape(g.move_axis(x, 0, 1), [-1]), g.reshape(table(g, x), [-1])),
    "joined steps": steps_joined_and_parted,
    "products": lambda g, x, ids: g.matmul(g.matmul(x, x), table(g, x)),
    "rows last": lambda g, x, ids: g.matmul(table(g, x), g.move_axis(x, 0, 2)),
    "covariance": lambda g, x, ids: g.matmul(g.move_axis(x, 0, 2), g.move_axis(x, 0, 1)),
    "along a row": lambda g, x, ids: g.apply(Normalize((1,), 1e-3), g.apply(Scan("sum", 2), x)),
    "top": lambda g, x, ids: g.apply_all(TopK(2, 1), x)[0],
    "inverse": lambda g, x, ids: g.apply(Inverse(), g.add(x, g.constant(9 * np.eye(ROWS)))),
    "windows": lambda g, x, ids: g.pad(g.slice(x, {1: (5, 3, -2)}), [(0, 0), (1, 0), (2, 2)], "reflect"),
    "update": lambda g, x, ids: g.apply(UpdateSlice((0, 2, 0), (1, 1, 1)), table(g, x), g.narrow(x, 1, 0, 3)),
    "embedding": lambda g, x, ids: g.gather(g.reduce("mean", x, [0]), ids, 1),
    "columns": lambda g, x, ids: g.gather(g.move_axis(x, 0, 2), g.constant([[0, 1], [1, 5]]), 0),
    "elements": lambda g, x, ids: g.apply(GatherElements(2), x, g.unsqueeze(ids, 2)),
    "elements of a table": lambda g, x, ids: g.apply(GatherElements(0), g.reduce("sum", x, [0]), ids),
    "coordinates": lambda g, x, ids: g.apply(GatherND(), g.reduce("sum", x, [0]), g.narrow(ids, 1, 0, 2)),
    "histogram": lambda g, x, ids: g.apply(ScatterND("add"), table(g, x), g.narrow(ids, 1, 0, 1), x),
}
ACROSS_ROWS = {
    "largest": lambda g, x, ids: g.reduce("max", x, [0]),
    "softmax": lambda g, x, ids: g.apply(Softmax(0), x),
    "running sum": lambda g, x, ids: g.apply(Scan("sum", 0), x),
    "reversed": lambda g, x, ids: g.mul(x, g.flip(x, [0])),
    "the first rows": lambda g, x, ids: g.narrow(x, 0, 0, 3),
    "a row more": lambda g, x, ids: g.pad(x, [(1, 0), (0, 0), (0, 0)]),
    "reflected copies": lambda g, x, ids: g.pad(g.concat([x, x], 0), [(ROWS, 0), (0, 0), (0, 0)], "reflect"),
    "against its transpose": lambda g, x, ids: g.mul(x, g.move_axis(x, 0, 1)),
    "two flattenings": lambda g, x, ids: g.mul(g.reshape(x, [-1]), g.reshape(g.move_axis(x, 0, 1), [-1])),
    "all pairs": lambda g, x, ids: g.matmul(g.move_axis(x, 0, 1), g.move_axis(x, 0, 2)),
    "other rows": lambda g, x, ids: g.gather(x, ids, 0),
    "last write wins": lambda g, x, ids: g.apply(
        ScatterElements(0), table(g, x), g.unsqueeze(ids, 2), g.narrow(x, 2, 0, 1)
    ),
}


def assert_same_step(executor, threads, feed, fetch, tolerance):
    for got, expected in zip(threads.run(feed, fetch), executor.run(feed, fetch), strict=True):
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
        np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance)
    for name, array in threads.variables().items():
        np.testing.assert_allclose(array, executor.scope[name], rtol=tolerance, atol=tolerance, err_msg=name)


@pytest.mark.parametrize("workers", [3, ROWS])
@pytest.mark.parametrize("name", [*BY_ROWS, *ACROSS_ROWS])
def test_any_graph_gives_what_it_does_on_the_whole_batch(name, workers):
    rng = np.random.default_rng(0)
    executor = oarlock.Executor(oarlock.Program(Written((BY_ROWS | ACROSS_ROWS)[name])), device="reference")
    executor.scope["w"] = rng.random((ROWS, 1))
    feed = {"x": rng.standard_normal((ROWS, ROWS, ROWS)), "ids": rng.integers(ROWS, size=(ROWS, ROWS))}
    threads = Threads(executor, workers)
    assert_same_step(executor, threads, feed, ("loss",), 1e-9)
    if name not in ("covariance", "histogram"):  # Their sums are as large as the batch.
        assert (max(map(max, threads.exchanged)) < ROWS**3) == (name in BY_ROWS or name == "last write wins")
    assert_same_step(executor, threads, feed, ("y",), 1e-7)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    archive = Path(__file__).parents[1] / "fixtures" / "paddle_training.tar.xz"
    return archives.unpack(archive, tmp_path_factory.mktemp("training"))


@pytest.mark.parametrize("number", range(7))
def test_whole_models_are_shared_out_to_the_last_layer(recorded, number):
    """Among them are batch norm, attention, recurrent layers, gradient clipping and fixed batch sizes."""
    folder = recorded / f"pd2-models-0-{number}"
    main, startup = (oarlock.load_program(folder / part) for part in ("main", "startup"))
    executor, case = oarlock.Executor(main, startup, device="reference", seed=0), Case(folder, {})
    threads = Threads(executor, 2)
    assert_same_step(executor, threads, case.feeds[0], tuple(case.settings["fetch"]), 1e-4)
    assert threads.exchanged and not threads.report.bottleneck


@pytest.mark.parametrize("device", ["reference", "cpu"])
def test_dropout_drops_what_one_worker_would_and_each_gradient_is_exchanged_once(device):
    executor = trainer(device=device)
    threads = Threads(executor, 3, device)
    for number in range(4):
        assert_same_step(executor, threads, batch(number), ("loss",), 1e-5)
    assert [sorted(sizes) for sizes in threads.exchanged] == [[1, 3, 8, 24, 32]]


@pytest.mark.parametrize("path", [tagger.PIR, tagger.MINDIR], ids=["free size", "fixed size"])
@pytest.mark.parametrize("loss", ["cross_entropy", "squared", "ctc"])
def test_a_derived_step_is_shared_too(path, loss):
    executor = tagger.tuner(path, loss, "momentum", tagger.RATE)
    threads, fetch = Threads(executor, 4), tuple(spec.name for spec in executor._main.outputs)
    for _ in range(2):
        assert_same_step(executor, threads, tagger.batch(loss), fetch, 1e-5)
    assert not threads.report.bottleneck


def test_a_batch_with_fewer_rows_than_workers_is_not_shared():
    executor = trainer()
    threads = Threads(executor, 3)
    assert_same_step(executor, threads, {name: x[:2] for name, x in batch(0).items()}, ("loss",), 0)
    assert threads.exchanged == []


def test_an_op_that_makes_every_worker_repeat_the_products_is_named():
    def sorted_first(g, x, ids):
        return g.matmul(g.apply_all(TopK(ROWS, 0), x)[0], table(g, x))

    executor = oarlock.Executor(oarlock.Program(Written(sorted_first)), device="reference")
    executor.scope["w"] = np.ones((ROWS, 1))
    threads = Threads(executor, 2)
    threads.run({"x": np.ones((ROWS, ROWS, ROWS)), "ids": np.zeros((ROWS, ROWS), int)})
    assert threads.report.bottleneck == "TopK"
