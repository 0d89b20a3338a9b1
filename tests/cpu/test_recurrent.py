"""Recurrent layers, forward and backward."""

import numpy as np
import pytest

from oarlock.autodiff import pull_back
from oarlock.ir.ops.recurrent import GATES, Recurrent


def check_layer(bench, op, time, batch, hidden, length_dtype=np.int64):
    """The results, and their gradients by every operand."""
    width = GATES[op.cell] * hidden
    lengths = bench.rng.integers(0, time + 2, batch).astype(length_dtype)
    state = [bench.normal(batch, hidden) for _ in range(1 + (op.cell == "lstm"))]
    floats = [bench.normal(time, batch, width), bench.normal(hidden, width) / hidden**0.5, bench.normal(width), *state]

    def build(g, lengths, *floats):
        def layer(builder, x, w, bias, *first):
            return builder.apply_all(op, x, w, bias, lengths, *first)

        results = layer(g, *floats)
        return [*results, *pull_back(g, layer, floats, [g.add(y, 1) for y in results])]

    bench.check(build, lengths, *floats, tolerance=2e-5)


@pytest.mark.parametrize("cell", GATES)
def test_cells(bench, cell):
    check_layer(bench, Recurrent(cell, reverse=cell in ("gru", "relu")), 5, 7, 19)


@pytest.mark.parametrize("time, batch, hidden", [(1, 1, 1), (0, 2, 3), (3, 101, 16), (6, 2, 70)])
@pytest.mark.parametrize("reverse", [False, True])
def test_sizes(host, time, batch, hidden, reverse):
    check_layer(host, Recurrent("lstm", reverse), time, batch, hidden, np.int32)


def test_constant_weights_and_free_sizes(host):
    w, bias = host.normal(24, 8) / 3, host.normal(24)

    def build(g, x):
        time, batch, _ = x.shape
        operands = g.constant(w.T), g.constant(bias), g.full([batch], time, np.int64), g.full((batch, 8), 0, x.dtype)
        return g.apply_all(Recurrent("gru"), x, *operands)

    host.check(build, host.normal(4, 3, 24), free=[(0, 0), (0, 1)])
