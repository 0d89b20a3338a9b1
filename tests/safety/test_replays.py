"""An executable that is replayed for a new size is as good as one made from scratch."""

import contextlib
import math
import sys

import numpy as np
import pytest

from oarlock.backends.cpu import CpuDevice, segment
from oarlock.errors import InputError
from oarlock.ir import activations
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.dims import Sizes, Symbol
from oarlock.ir.ops.linear import Conv
from oarlock.ir.ops.movement import Reshape
from oarlock.ir.ops.reduction import Softmax
from oarlock.ir.ops.resize import Resize
from oarlock.ir.recording import fixed
from oarlock.ir.types import FLOAT32, TensorType
from oarlock.runtime.cost import Meter
from oarlock.runtime.schedule import Schedule
from oarlock.runtime.steps import Run
from tests.safety.fences import Fences
from tests.safety.random_graphs import SIDES
from tests.safety.test_random_graphs import SEEDS, Runner


def outcome(schedule, sizes, image, meter=None):
    """With a meter, nothing is replayed."""
    run = Run(meter)
    run.define(sizes.items())
    with contextlib.suppress(InputError):
        return [(y.shape, y.tobytes()) for y in schedule(run, [image])]


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
@pytest.mark.parametrize("seed", SEEDS)
def test_results_and_refusals_are_the_same(seed, monkeypatch):
    fences = Fences("end")
    fences.install(monkeypatch)
    runner = Runner(seed, threads=2)
    network = runner.network
    for _ in range(8):
        sizes = {dim: network.pick([1, 2, 3] if dim is network.input.shape[0] else SIDES) for dim in network.sizes[0]}
        shape = Sizes(sizes).substitute(network.input.shape)
        if math.prod(shape) < 100_000:
            image = fences.copy(network.numbers.standard_normal(shape, np.float32))
            assert outcome(runner.schedule, sizes, image) == outcome(runner.schedule, sizes, image, Meter()), shape
    fences.check()


def reader(g, x):
    """The layers of a text detector and of a recogniser."""

    def conv(x, filters, side=1, stride=1, groups=1):
        w = g.constant(np.full((side, side, x.shape[3] // groups, filters), 0.01, np.float32))
        return activations.hard_swish(g, g.apply(Conv((stride,) * 2, (1, 1), ((side // 2,) * 2,) * 2, groups), x, w))

    x = conv(conv(conv(g.move_axis(x, 1, -1), 16, 3, 2), 16, 3, groups=16), 32)
    x = conv(g.mul(x, conv(g.reduce("mean", x, [1, 2], keep=True), 32)), 32)
    coarse = g.apply(Resize("nearest", "origin", x.shape[1:3]), conv(x, 32, 3, 2))
    words = g.reduce("mean", conv(g.concat([x, coarse], 3), 32, 3), [1])
    return g.matmul(g.apply(Softmax(2), g.matmul(words, words, transpose_b=True)), words)


def test_new_sizes_of_an_ocr_network_are_not_lowered_again(monkeypatch):
    g, free = GraphBuilder(), [Symbol(of_input=True) for _ in range(2)]
    device, lowered, lower = CpuDevice(2), [], segment.CpuSegment._lower
    schedule = Schedule(
        device.prepare(g.finish([reader(g, g.parameter(TensorType(FLOAT32, (1, 3, *free))))])), [device]
    )
    monkeypatch.setattr(segment.CpuSegment, "_lower", lambda *given: lowered.append(1) or lower(*given))

    for size in [(64, 96), (96, 128), (32, 80), (128, 288), (48, 200), (160, 72)]:
        assert outcome(schedule, dict(zip(free, size)), np.ones((1, 3, *size), np.float32))

    assert len(lowered) == 2


def doubled_pairs():
    """A schedule that suits only an even length, and the symbol for that length."""
    g, length, device = GraphBuilder(), Symbol(of_input=True), CpuDevice(1)
    pairs = g.reshape(g.parameter(TensorType(FLOAT32, (length,))), (length // 2, 2))
    return Schedule(device.prepare(g.finish([g.add(pairs, pairs)])), [device]), length


@pytest.mark.parametrize("use", [int, range, np.arange, lambda n: [0] * n])
def test_a_rule_that_cannot_be_recorded_is_named_and_still_gives_the_right_result(use, monkeypatch):
    (schedule, length), infer = doubled_pairs(), Reshape.infer

    def careless_rule(op, x):
        return (use(x.shape[0]), infer(op, x))[1]

    monkeypatch.setattr(Reshape, "infer", careless_rule)
    with pytest.warns(RuntimeWarning, match=r"at line \d+ of .*test_replays.py, uses a size in a way that cannot"):
        for size in (4, 6, 8):
            x = np.arange(size, dtype=np.float32)
            assert outcome(schedule, {length: size}, x) == [((size // 2, 2), (x + x).tobytes())]


def test_recordings_that_serve_no_other_shape_become_rare_but_never_stop(monkeypatch, caplog):
    (schedule, length), infer = doubled_pairs(), Reshape.infer
    monkeypatch.setattr(Reshape, "infer", lambda op, x: (fixed(x.shape[0]), infer(op, x))[1])
    with caplog.at_level("DEBUG", "oarlock"):
        for size in range(4, 604, 2):
            assert outcome(schedule, {length: size}, np.ones(size, np.float32))

    ways = [message.split()[0] for message in caplog.messages]
    assert len(ways) == 300 and ways.count("recorded") < 15 and "recorded" in ways[-70:]


def test_a_refused_size_does_not_stop_later_ones_from_being_replayed(monkeypatch):
    (schedule, length), lowered, lower = doubled_pairs(), [], segment.CpuSegment._lower
    monkeypatch.setattr(segment.CpuSegment, "_lower", lambda *given: lowered.append(1) or lower(*given))

    ran = [bool(outcome(schedule, {length: size}, np.ones(size, np.float32))) for size in (20, 21, 22, 24, 25, 26)]

    assert ran == [True, False, True, True, False, True]
    assert len(lowered) == 2
