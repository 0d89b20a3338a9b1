"""MindSpore's training cells, losses and gradients. `tools/differential/mindspore_training` records the cases."""

from pathlib import Path

import numpy as np
import pytest

import oarlock
from oarlock import InputError
from tests.importers.mindir_files import Model
from tests.parallel.threads import Threads
from tools.differential import archives
from tools.differential.compare import Case, difference, mismatches
from tools.differential.mindspore_training.cells import CELLS

ARCHIVE = Path(__file__).parents[1] / "fixtures" / "mindir" / "training.tar.xz"
NAMES = archives.case_names(ARCHIVE)
CELL_NAMES = [name for name in NAMES if name.split("-")[2] in CELLS]


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    return archives.unpack(ARCHIVE, tmp_path_factory.mktemp("mindir"))


@pytest.fixture
def cell(cases):
    """An executor for a cell, and its batches."""

    def make(family):
        folder = cases / f"mindspore-2.10.0-{family}-0"
        executor = oarlock.Executor(oarlock.load_program(folder / "model.mindir"), device="reference", seed=0)
        return executor, Case(folder, {}).feeds

    return make


@pytest.fixture
def load(tmp_path):
    return lambda model: oarlock.load(model.save(tmp_path / "m.mindir"), device="reference", seed=0)


def test_every_cell_is_recorded():
    assert {name.split("-")[2] for name in CELL_NAMES if "2.10.0" in name} == CELLS.keys()


@pytest.mark.parametrize("name", sorted({*NAMES} - {*CELL_NAMES}))
def test_losses_and_gradients_match_mindspore(cases, name):
    assert mismatches(cases / name, "reference") == []


@pytest.mark.parametrize(
    "name, device", [*((name, "reference") for name in CELL_NAMES), ("mindspore-2.10.0-mobile-0", "cpu")]
)
def test_a_cell_gives_mindspore_s_losses_and_variables(cases, name, device):
    case, model = Case(cases / name, {}), oarlock.load(cases / name / "model.mindir", device=device, seed=0)
    rtol = case.settings["rtol"]
    found = {
        step: difference(model.predict(x)[0], y, rtol) for step, (x, (y,)) in enumerate(zip(case.feeds, case.expected))
    }
    with np.load(cases / name / "final.npz") as final:
        found |= {name: difference(model.scope[name], final[name], rtol) for name in model.scope}
    if "2.0.0" in name:  # That release records the biased variance.
        found = {where: fault for where, fault in found.items() if not str(where).endswith("moving_variance")}
    assert {where: fault for where, fault in found.items() if fault} == {}


def test_workers_share_a_cell_s_step(cell):
    executor, feeds = cell("mobile")
    workers = Threads(executor, 3)
    for feed in feeds[:2]:
        np.testing.assert_allclose(workers.run(feed, ("output_0",)), executor.run(feed, ["output_0"]), rtol=1e-5)
    assert workers.exchanged and not workers.report.bottleneck
    for name, value in workers.variables().items():
        np.testing.assert_allclose(value, executor.scope[name], atol=1e-5, err_msg=name)


@pytest.mark.parametrize("family, rate", [("nll", 0.1), ("adamw", 0.1), ("centred", 0.05)])
def test_the_learning_rate_scales_a_cell_s_first_step(cell, family, rate):
    def change(factor):
        executor, feeds = cell(family)
        assert executor.learning_rate == rate
        executor.learning_rate *= factor
        before = executor.scope["net.0.weight"]
        executor.run(feeds[0])
        return executor.scope["net.0.weight"] - before

    assert change(1).any()
    np.testing.assert_allclose(change(3), 3 * change(1), atol=1e-6)


@pytest.mark.parametrize(
    "family, message",
    [("groups", "differ.*learning_rate_group_0"), ("adam", "computes its own"), ("nesterov", "computes its own")],
)
def test_rates_that_are_not_one_variable_are_explained(cell, family, message):
    with pytest.raises(InputError, match=message):
        cell(family)[0].learning_rate = 0.5


@pytest.mark.parametrize("operator, shared", [("Dropout", ()), ("Dropout2D", (3, 4)), ("Dropout3D", (2, 3, 4))])
def test_dropout_draws_a_new_mask_in_each_run_and_its_gradient_uses_that(load, operator, shared):
    model, ones = Model(x=("float32", [50, 40, 2, 2, 2])), np.ones((50, 40, 2, 2, 2), "float32")
    g, (x,) = model.main, model.main.inputs
    both = getattr(g, operator)(x, keep_prob=0.8)
    model.returns(g.TupleGetItem(both, 0), g.DropoutGrad(x, g.TupleGetItem(both, 1), keep_prob=0.8))
    loaded = load(model)

    (first, gradient), (second, _) = loaded.predict(ones), loaded.predict(ones)

    assert set(first.flat) == {0, 1.25} and first.mean() == pytest.approx(1, abs=0.04)
    assert [axis for axis in range(5) if not np.ptp(first, axis).any()] == list(shared)
    assert (gradient == first).all() and (second != first).any()


def test_only_a_network_in_training_mode_writes_variables(tmp_path):
    def written(is_training):
        model = Model(x=("float32", [2, 3]))
        g, weights = model.main, (model.weight(name, np.ones(3, "float32")) for name in "abcd")
        y = g.TupleGetItem(g.BatchNorm(*g.inputs, *weights, is_training), 0)
        model.returns(g.TupleGetItem(g.Dropout(y, keep_prob=0.5 if is_training else 1.0), 0))
        return oarlock.load_program(model.save(tmp_path / "m.mindir"))._source.written

    assert (written(False), written(True)) == (set(), {"c", "d", "@random"})


def test_ftrl_shrinks_weights_of_either_sign_towards_0(load):
    """MindSpore's CPU kernel takes every sign as positive."""
    model = Model(gradient=("float32", [3]))
    variables = (model.weight(name, np.zeros(3, "float32")) for name in ("weights", "squares", "linear"))
    model.returns(model.main.ApplyFtrl(*variables, *model.main.inputs, 1.0, 0.5, 0.0, -0.5))

    (weights,) = load(model).predict(np.array([-2, 0.25, 2], "float32"))

    np.testing.assert_allclose(weights, [0.75, 0, -0.75])


@pytest.mark.parametrize("label", [-1, 3])
def test_a_label_out_of_range_is_an_error(cell, label):
    executor, (feed, *_) = cell("lenet")
    before = executor.scope["net.0.weight"]
    x, y = feed
    with pytest.raises(InputError, match=f"SparseSoftmaxCrossEntropyWithLogits.*index {label} is out of range"):
        executor.run({x: feed[x], y: np.full(4, label, "int32")})
    assert (executor.scope["net.0.weight"] == before).all()
