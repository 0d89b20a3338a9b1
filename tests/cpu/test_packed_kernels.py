"""Recurrent layers and Viterbi decoding on packed sequences."""

import numpy as np
import pytest

from oarlock.ir.ops.decoding import PackedViterbi
from oarlock.ir.ops.packed_recurrent import PackedGru, PackedLstm
from oarlock.ir.ops.sequences import offsets_for

RAGGED = [3, 0, 7, 1, 0]


def gru(bench, op, offsets, hidden, rows=None):
    rows, count = offsets[-1] if rows is None else rows, len(offsets) - 1
    weights = (bench.normal(hidden, n * hidden) / hidden**0.5 for n in (2, 1))
    return lambda g, *x: g.apply(op, *x), bench.normal(rows, 3 * hidden), offsets, bench.normal(count, hidden), *weights


def lstm(bench, op, offsets, hidden, peepholes=3, projected=0, rows=None):
    rows, count, state = offsets[-1] if rows is None else rows, len(offsets) - 1, projected or hidden
    first = bench.normal(count, state), bench.normal(count, hidden)
    weights = bench.normal(state, 4 * hidden) / state**0.5, bench.normal(peepholes, hidden)
    projection = [bench.normal(hidden, projected) / hidden**0.5] * bool(projected)
    return lambda g, *x: g.apply_all(op, *x), bench.normal(rows, 4 * hidden), offsets, *first, *weights, *projection


def viterbi(bench, offsets, tags, rows=None):
    """Small whole numbers, so that there are ties."""
    scores, transitions = (bench.normal(n, tags).round() for n in (offsets[-1] if rows is None else rows, tags + 2))
    return lambda g, *x: g.apply(PackedViterbi(), *x), scores, transitions, offsets


def test_each_kernel_at_every_width(bench):
    bench.check(*gru(bench, PackedGru(), offsets_for(RAGGED), 19))
    bench.check(*lstm(bench, PackedLstm(reverse=True), offsets_for(RAGGED), 19))
    bench.check(*viterbi(bench, offsets_for(RAGGED), 53))


def test_other_cells(host):
    offsets = offsets_for(RAGGED)
    host.check(*gru(host, PackedGru(True, "tanh", "relu", update_keeps=True), offsets, 5))
    op = PackedLstm(candidate="identity", projected="tanh", cell_limit=0.7, projected_limit=0.3)
    for hidden, projected in ((21, 4), (3, 40)):
        host.check(*lstm(host, op, offsets, hidden, peepholes=0, projected=projected))


@pytest.mark.parametrize("lengths", [[1], [0, 0, 40], [200, *[1] * 99], [n % 7 for n in range(500)]], ids=len)
@pytest.mark.parametrize("hidden", [1, 32])
def test_sequences_take_over_slots_and_are_shared_among_tasks(host, lengths, hidden):
    host.check(*gru(host, PackedGru(), offsets_for(lengths), hidden))
    host.check(*lstm(host, PackedLstm(reverse=True), offsets_for(lengths), hidden), tolerance=5e-5)
    host.check(*viterbi(host, offsets_for(lengths), hidden))


@pytest.mark.parametrize("offsets", [[0, 99], [-9, 4, 2, 6], [2**62, -(2**62), 3], [5]])
def test_senseless_offsets_reach_no_memory_outside(host, offsets):
    offsets = np.int64(offsets)
    for case in gru(host, PackedGru(), offsets, 3, 6), viterbi(host, offsets, 3, 6):
        results, ops = host.run(*case)
        assert len(results[0]) == 6 and {op.device for op in ops} == {"cpu"}
