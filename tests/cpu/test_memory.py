"""Results are the caller's for as long as any view of them lives, and weights are never taken for whole too soon."""

import numpy as np
import pytest

from oarlock.backends.cpu.execution.arena import Arena
from oarlock.backends.cpu.execution.results import Results
from oarlock.backends.cpu.execution.weights import Weights
from oarlock.backends.lowering.tensor import Tensor
from oarlock.errors import FormatError
from oarlock.ir.constants import Held
from oarlock.ir.types import FLOAT32

SHAPE = (300, 400)


@pytest.mark.parametrize("keep", [lambda x: x, lambda x: x[3:].T, memoryview, lambda x: np.frombuffer(x, np.int32)])
def test_memory_is_lent_again_only_when_nothing_sees_it(keep):
    (allocate,) = Results().allocators([Tensor.holding(np.empty(SHAPE, FLOAT32))])
    first = allocate()
    address, kept = first.ctypes.data, keep(first)
    del first
    second = allocate()
    assert second.ctypes.data != address

    del kept
    assert allocate().ctypes.data == address


def test_results_of_changing_sizes_settle_on_one_block_unless_they_are_far_smaller():
    results = Results()

    def address(rows):
        return results.allocators([Tensor.holding(np.empty((rows, 400), FLOAT32))])[0]().ctypes.data

    *_, largest = map(address, [300, 900, 3000])
    assert {address(rows) for rows in [1000, 2999, 1500, 3000]} == {largest}
    assert address(170) != largest


@pytest.mark.parametrize("keeps_gradient", [False, True])
def test_a_result_takes_the_place_of_a_temporary_only_if_that_is_dead(host, monkeypatch, keeps_gradient):
    needs, reserve = [], Arena.reserve
    monkeypatch.setattr(Arena, "reserve", lambda arena, nbytes: needs.append(nbytes) or reserve(arena, nbytes))

    def step(g, w, x, dy):
        gradient = g.matmul(x, dy)
        updated = g.sub(w, g.mul(gradient, g.reduce("max", gradient, [0, 1], keep=True)))
        return [updated, g.reduce("sum", gradient, [0])] if keeps_gradient else updated

    w = host.normal(*SHAPE)
    host.check(step, w, host.normal(300, 4), host.normal(4, 400))
    assert (max(needs) > w.nbytes) == keeps_gradient


@pytest.mark.parametrize("threads", [1, 3])
def test_a_weight_that_could_not_be_read_is_tried_again(threads):
    weights, is_readable = Weights(), False

    def fill(array):
        if not is_readable:
            raise FormatError("the file has changed")
        array[:] = 1

    forms = [weights.arranged(Held(np.zeros(1, FLOAT32)), "form", (1 << 20,), fill) for _ in range(4)]
    with pytest.raises(FormatError):
        weights.fill(threads)
    is_readable = True
    weights.fill(threads)

    assert all(form.buffer.array.all() for form in forms)
