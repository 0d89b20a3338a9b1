"""Which graphs are proved to keep their rows apart, and how requests come to share a run."""

import asyncio
import json
import threading
from contextlib import ExitStack

import numpy as np
import pytest

import oarlock
from oarlock.engine.budget import MemoryLimit
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.dims import Symbol, minimum
from oarlock.ir.flow import branch
from oarlock.ir.ops.reduction import Normalize, Scan, Softmax, TopK
from oarlock.ir.types import FLOAT32, INT64, TensorType
from oarlock.serve.limits import Limits
from oarlock.serve.metrics import Metrics
from oarlock.serve.models import ServedModel
from oarlock.serve.rows import RowsMayMix, row_axes, row_axes_of
from oarlock.serve.scheduler import Scheduler
from tests.importers.paddle_programs import RECORDED, inference, op, variable
from tests.serve.programs import TABLE
from tests.serve.servers import message, tensor

EYE = np.eye(4, dtype=np.float32)

APART = {
    "a product": (lambda g, x, n: g.matmul(x, g.constant(EYE)), 0),
    "attention": (lambda g, x, n: g.matmul(g.apply(Softmax(2), g.matmul(x, x, transpose_b=True)), x), 0),
    "time first": (lambda g, x, n: g.transpose(x, [1, 0, 2]), 1),
    "flattened": (lambda g, x, n: g.apply(Softmax(1), g.reshape(x, [-1, 4])), 0),
    "a class token": (lambda g, x, n: g.concat([g.full([n, 1, 4], 1, FLOAT32), x], 1), 0),
    "positions": (lambda g, x, n: g.add(x, g.reshape(g.iota(x.shape[1], FLOAT32), [1, -1, 1])), 0),
    "no rows": (lambda g, x, n: g.iota(x.shape[1]), None),
}
MIXED = {
    "a sum": lambda g, x, n: g.reduce("sum", x, [0]),
    "centring": lambda g, x, n: g.sub(x, g.reduce("mean", x, [0], keep=True)),
    "a dynamic scale": lambda g, x, n: g.div(x, g.reduce("max", x, [0, 1, 2])),
    "softmax": lambda g, x, n: g.apply(Softmax(0), x),
    "batch statistics": lambda g, x, n: g.apply(Normalize((0, 1), 1e-5), x),
    "running totals": lambda g, x, n: g.apply(Scan("sum", 0), x),
    "similarities": lambda g, x, n: g.matmul(*[g.reduce("sum", x, [1])] * 2, transpose_b=True),
    "a transposed sum": lambda g, x, n: g.add(y := g.reduce("sum", x, [1, 2], keep=True), g.transpose(y, [1, 0, 2])),
    "reversed": lambda g, x, n: g.flip(x, [0]),
    "the first row": lambda g, x, n: g.narrow(x, 0, 0, 1),
    "the first rows": lambda g, x, n: g.narrow(x, 0, 0, minimum(n, 8)),
    "twice": lambda g, x, n: g.concat([x, x], 0),
    "a row more": lambda g, x, n: g.pad(x, [(1, 0), (0, 0), (0, 0)]),
    "rows by index": lambda g, x, n: g.gather(x, g.cast(g.reduce("max", x, [1, 2]), INT64), 0),
    "reshaped across": lambda g, x, n: g.reshape(x, [x.shape[1], n, 4]),
    "divided by the count": lambda g, x, n: g.div(x, g.cast(g.size_tensor(n), FLOAT32)),
    "each row's number": lambda g, x, n: g.add(x, g.reshape(g.iota(n, FLOAT32), [n, 1, 1])),
    "a constant for each row": lambda g, x, n: g.add(x, g.constant(EYE[:, None])),
    "a constant stretched": lambda g, x, n: g.broadcast(g.constant(EYE), [n, 4]),
    "a column by the count": lambda g, x, n: g.narrow(x, 1, n, 1),
    "as many columns": lambda g, x, n: g.apply_all(TopK(n, 1), x)[0],
    "padded by the count": lambda g, x, n: g.narrow(g.pad(x, [(0, 0), (n, 0), (0, 0)]), 1, 0, 2),
    "a branch": lambda g, x, n: branch(g, g.reduce("max", x, [0, 1, 2]), lambda r: [r.add(x, 1)], lambda r: [x])[0],
}


def axes_of(function):
    g, rows = GraphBuilder(), Symbol(of_input=True)
    x = g.parameter(TensorType(FLOAT32, (rows, Symbol(of_input=True), 4)))
    return row_axes_of(g.finish([function(g, x, rows)]), rows)


@pytest.mark.parametrize("name", APART)
def test_rows_that_stay_apart(name):
    function, axis = APART[name]
    assert axes_of(function) == [axis]


@pytest.mark.parametrize("name", MIXED)
def test_rows_that_may_mix(name):
    with pytest.raises(RowsMayMix):
        axes_of(MIXED[name])


def test_recorded_models_that_are_proved_give_each_row_its_own_answer():
    proved = 0
    for case in RECORDED.values():
        model, (inputs, _) = oarlock.load(case.program, case.params, device="reference"), case.runs[0]
        try:
            axes = row_axes(model._session.source)
        except RowsMayMix:
            continue
        others, proved = [np.flip(x) for x in inputs], proved + 1
        together = model.predict([np.concatenate(pair) for pair in zip(inputs, others)])
        for axis, got, *alone in zip(axes, together, model.predict(inputs), model.predict(others)):
            np.testing.assert_allclose(got, alone[0] if axis is None else np.concatenate(alone, axis), 1e-4, 1e-5)
    assert proved >= 4


class Gated(ServedModel):
    """It runs nothing until its gate is open, and notes the rows of each run's requests."""

    def __init__(self, model, limits):
        super().__init__("gated", model, limits, {})
        self.gate, self.runs = threading.Event(), []

    def answer(self, queries, budget):
        self.gate.wait()
        self.runs.append([len(query.feed["x"]) for query in queries])
        return super().answer(queries, budget)


def outcomes(path, arrays, leaving=(), **limits):
    """The first request has the only thread while the others queue. Gives their outputs or statuses, and the runs."""
    limits = Limits(**limits)
    model = Gated(oarlock.load(path), limits)

    async def submit():
        scheduler = Scheduler(model, limits, MemoryLimit(limits.memory), Metrics(["m"]).of["m"], width=1)
        stacks = [ExitStack() for _ in arrays]
        queries = [model.read(json.dumps(message(x=x)).encode(), "", None, None) for x in arrays]
        futures = [stack.enter_context(scheduler.submitted(query)) for stack, query in zip(stacks, queries)]
        for n in leaving:
            stacks[n].close()
        model.gate.set()
        try:
            return await asyncio.gather(*(x for x in futures if not x.cancelled()), return_exceptions=True)
        finally:
            scheduler.close()

    results = asyncio.run(submit())
    return [
        model.refusal(x).status if isinstance(x, Exception) else json.loads(b"".join(x.parts))["outputs"][0]
        for x in results
    ], model.runs


def ids(rows, columns=2):
    return np.random.default_rng(rows).integers(0, 10, (rows, columns))


def test_waiting_requests_of_one_shape_share_a_run(saved):
    arrays = [ids(1), ids(2), ids(3, 5), ids(4), ids(0), ids(5, 5), ids(6), ids(20)]
    answers, runs = outcomes(saved["lookup"], arrays, batch=10)
    assert runs == [[1], [2, 4], [3, 5], [0], [6], [20]]
    assert answers == [tensor("y", TABLE[x]) for x in arrays]


def test_a_bad_request_fails_alone(saved):
    answers, runs = outcomes(saved["lookup"], [ids(1), ids(2), ids(3) + 10, ids(4)])
    assert runs == [[1], [2, 3, 4], [2], [3], [4]]
    assert answers[1:] == [tensor("y", TABLE[ids(2)]), 400, tensor("y", TABLE[ids(4)])]


def test_requests_that_fit_in_memory_only_alone_succeed(saved):
    arrays = [ids(1), *[ids(4, 2000)] * 4]
    answers, runs = outcomes(saved["lookup"], arrays, memory=2**20)
    assert runs[1] == [4] * 4 and answers == [tensor("y", TABLE[x]) for x in arrays]


def test_a_request_that_has_left_is_not_run(saved):
    answers, runs = outcomes(saved["lookup"], [ids(1), ids(2), ids(3), ids(4)], leaving=[0, 2])
    assert runs == [[1], [2, 4]] and answers == [tensor("y", TABLE[ids(n)]) for n in (2, 4)]


@pytest.mark.parametrize("name", ["totals", "noise"])
def test_other_models_take_one_request_at_a_time(saved, name):
    assert outcomes(saved[name], [np.ones((n, 2), np.float32) for n in (1, 2, 3)])[1] == [[1], [2], [3]]


@pytest.mark.parametrize(
    "moving, function",
    [
        (op("transpose2", {"X": "x"}, {"Out": "y"}, axis=[1, 0]), np.transpose),
        (op("reshape2", {"X": "x"}, {"Out": "y"}, shape=[-1]), np.ravel),
    ],
)
def test_rows_are_found_wherever_an_output_has_them(moving, function):
    program = inference([variable("x", (-1, 2), "int64"), variable("y", (-1,), "int64")], [moving])
    answers, runs = outcomes(program, [ids(n) for n in (1, 2, 3)])
    assert runs == [[1], [2, 3]] and answers == [tensor("y", function(ids(n))) for n in (1, 2, 3)]
