"""Whole programs through the public API: inference, new sizes, the next device, and training."""

import pickle

import numpy as np
import pytest

import oarlock
from oarlock.backends.cpu import CpuDevice
from oarlock.ir import activations
from oarlock.ir.ops.linear import Conv
from oarlock.ir.ops.reduction import Softmax
from oarlock.ir.ops.resize import Resize
from oarlock.runtime.cost import Meter
from tests.api.classifier import MAIN, MODEL, STARTUP, batch, contents, recorded, trainer
from tests.api.sampling import SAMPLER, samples
from tests.cuda import networks
from tests.cuda.harness import NARROW_TOLERANCES, Planned
from tests.cuda.networks import SAME, normal, weights
from tests.kernels.harness import assert_close


@pytest.mark.parametrize("precision, tolerance", [("fp32", 1e-5), *NARROW_TOLERANCES.items()])
def test_a_model_gives_paddles_answers(precision, tolerance):
    model, (feed, wanted) = oarlock.load(MODEL, device="cuda", precision=precision), recorded()
    for got, want in zip(model.predict(feed), wanted, strict=True):
        assert_close(got, want, tolerance)
        assert got.flags.writeable


def image_network():
    def build(g, x):
        x = activations.relu(g, g.apply(Conv(*SAME, 1), g.move_axis(x, 1, -1), weights(g, 3, 3, 3, 16)))
        x = g.mul(g.apply(Conv(*SAME, 16), x, weights(g, 3, 3, 1, 16)), g.reduce("mean", x, [1, 2], keep=True))
        x = g.apply(Resize("nearest", "origin", (x.shape[1] * 2, x.shape[2] * 2)), x)
        return g.apply(Softmax(3), g.move_axis(g.apply(Conv(*SAME, 1), x, weights(g, 3, 3, 16, 24)), -1, 1))

    return build, [[normal(1, 3, *size)] for size in ((8, 8), (5, 7), (64, 96), (33, 2))], [(0, 2), (0, 3)]


def text_network():
    feeds = [[np.zeros((1, n), np.int64), normal(1, 1, 1, n)] for n in (32, 7, 200, 24)]
    return networks.transformer()[0], feeds, [(0, 1), (1, 3)]


@pytest.mark.parametrize("network", [image_network, text_network])
def test_new_sizes_need_no_new_kernels(half, monkeypatch, network):
    build, feeds, free = network()
    planned, kernels = Planned([half.device()], build, feeds[0], free), []
    monkeypatch.setattr(half.gpu, "function", lambda kernel: kernels[-1].add(kernel))
    monkeypatch.setattr(half.gpu, "launch", lambda *_: None)
    for arrays in feeds:
        kernels.append(set())
        planned(*arrays)
    assert kernels[0] and [[x.source for x in later - kernels[0]] for later in kernels[1:]] == [[]] * 3


def test_a_function_with_no_kernel_goes_to_the_next_device(bench):
    x, meter = np.arange(6), Meter()
    planned = Planned([bench.device(), CpuDevice(1)], lambda g, x: g.add(g.elementwise("pow", g.add(x, 1), x), x), [x])
    assert planned(x, meter=meter)[0].tolist() == ((x + 1) ** x + x).tolist()
    assert [op.device for op in meter.ops.values()] == ["cuda:0", "cpu", "cuda:0"]


@pytest.mark.parametrize("device", ["cuda", ["cuda", "cpu"]])
def test_a_seed_gives_the_cpus_samples_and_a_copy_goes_on_with_them(device):
    model = oarlock.load(SAMPLER, device=device, seed=7)
    assert samples(model, 1) + samples(pickle.loads(pickle.dumps(model)), 1) == samples(oarlock.load(SAMPLER, seed=7))


def test_training_is_in_float32_and_its_state_stays_on_the_gpu(gpu, monkeypatch, tmp_path):
    programs = oarlock.load_program(MAIN), oarlock.load_program(STARTUP)
    executor, reference = oarlock.Executor(*programs, seed=0, device="cuda", precision="fp16"), trainer()
    moved, graphs = [], []
    for name in ("to_device", "to_host"):
        copy = getattr(gpu, name)
        monkeypatch.setattr(gpu, name, lambda *x, copy=copy: (moved.append(x[2]), copy(*x)))
    monkeypatch.setattr(gpu, "capture", lambda work: graphs.append(work) or work)
    for step in range(5):
        moved.clear()
        assert_close(executor.run(batch(step), "loss")[0], reference.run(batch(step), "loss")[0], 1e-5)
    assert len(moved) == 2 and sum(moved) <= 6 * 256  # The batch one way, and the loss the other.
    assert len(graphs) == 2

    for name, array in reference.scope.items():
        assert_close(executor.scope[name], array, 1e-4)
    assert contents(pickle.loads(pickle.dumps(executor.scope))) == contents(executor.scope)
    on_cpu = oarlock.Executor(programs[0], scope=executor.scope)
    assert_close(on_cpu.run(batch(5), "loss")[0], reference.run(batch(5), "loss")[0], 1e-4)


def test_a_step_that_fails_changes_nothing():
    executor, feed = trainer(device="cuda"), batch(0)
    before = contents(executor.scope)
    with pytest.raises(oarlock.InputError, match="index 7 is out of range"):
        executor.run(feed | {"label": feed["label"] * 0 + 7}, "loss")
    assert contents(executor.scope) == before
