"""Paddle programs with a loop, and a model that samples in one."""

import numpy as np

from tests.importers.paddle_programs import op, program_desc, variable


def counted_program(variables, before, body):
    """It is fed "x" and "count", runs the ops `before`, then `body` so many times, and fetches "y"."""
    counters = [variable("count", (1,), "int64"), variable("i", (1,), "int64"), variable("again", (1,), "bool")]
    compare = op("less_than", {"X": "i", "Y": "count"}, {"Out": "again"})
    ops = [
        op("feed", {}, {"Out": "x"}, col=0),
        op("feed", {}, {"Out": "count"}, col=1),
        *before,
        op("fill_constant", {}, {"Out": "i"}, shape=[1], dtype=3, value=0.0),
        compare,
        op("while", {"Condition": "again"}, {}, sub_block=1),
        op("fetch", {"X": "y"}, {}, col=0),
    ]
    turn = [*body, op("increment", {"X": "i"}, {"Out": "i"}, step=1.0), compare]
    return program_desc(([*variables, *counters], ops), ([], turn))


_DRAW = op("multinomial", {"X": "x"}, {"Out": "drawn"}, num_samples=4, replacement=True)

# Given the odds of each class, it draws four before its loop and four more in each turn.
SAMPLER = counted_program(
    [variable("x", (50,)), variable("drawn", (4,), "int64"), variable("y", (-1,), "int64")],
    [_DRAW, op("assign", {"X": "drawn"}, {"Out": "y"})],
    [_DRAW, op("concat", {"X": "y drawn"}, {"Out": "y"}, axis=0)],
)
FEED = {"x": np.linspace(1, 2, 50, dtype="float32"), "count": np.array([2])}


def samples(model, calls=2):
    return [model.predict(FEED)[0].tolist() for _ in range(calls)]
