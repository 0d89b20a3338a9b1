"""Fused and old ops, special functions, factorisations and axes that arrive as data, against the frameworks."""

from pathlib import Path

import numpy as np
import pytest

import oarlock
from oarlock import InputError, UnsupportedError
from tests.importers.mindir_files import Model
from tests.importers.paddle_programs import op, program_desc, variable
from tools.differential import archives
from tools.differential.compare import mismatches

ARCHIVE = Path(__file__).parents[1] / "fixtures" / "rare.tar.xz"
X = np.random.default_rng(0).standard_normal((2, 3, 4, 4)).astype(np.float32)


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    return archives.unpack(ARCHIVE, tmp_path_factory.mktemp("rare"))


@pytest.mark.parametrize("name", archives.case_names(ARCHIVE))
def test_results_match_the_frameworks(cases, name):
    assert mismatches(cases / name, "reference") == []


@pytest.mark.parametrize("name", ["pd2-incubate-norm-before", "mindspore-2.10.0-decoding-1"])
def test_generated_kernels_match_the_frameworks(cases, name):
    assert mismatches(cases / name, "cpu") == []


def computed(type_, inputs, output="Out", **attributes):
    """One op, whose inputs are named after its slots."""
    variables = [variable("y"), *(variable(name, x.shape, x.dtype.name) for name, x in inputs.items())]
    program = program_desc((variables, [op(type_, {name: name for name in inputs}, {output: "y"}, **attributes)]))
    return oarlock.Executor(oarlock.load_program(program), device="reference").run(inputs, ["y"])[0]


CONV = "conv2d", {"Input": X, "Filter": X[:, :, :2, :2]}, "Output"
NORM = "batch_norm", {"X": X, **dict(zip(["Scale", "Bias", "Mean", "Variance"], abs(X[0, :, 0].T)))}, "Y"
DENSE = "fc", {"Input": X[0, 0], "W": X[1, 0]}, "Out"


@pytest.mark.parametrize(
    "layer, fused, activation",
    [
        (CONV, {"fuse_relu": True}, lambda y: y.clip(0)),
        (CONV, {"fuse_activation": b"relu6", "fuse_alpha": 6.0}, lambda y: y.clip(0, 6)),
        (CONV, {"fuse_activation": b"leaky_relu", "fuse_alpha": 0.25}, lambda y: np.maximum(y, y / 4)),
        (CONV, {"fuse_activation": b"hard_swish"}, lambda y: y * (y + 3).clip(0, 6) / 6),
        (NORM, {"fuse_with_relu": True}, lambda y: y.clip(0)),
        (DENSE, {"activation_type": b"tanh"}, np.tanh),
    ],
)
def test_older_optimisers_fuse_into_an_op_without_renaming_it(layer, fused, activation):
    want = activation(computed(*layer, is_test=True))
    np.testing.assert_allclose(computed(*layer, is_test=True, **fused), want, atol=1e-5)


@pytest.mark.parametrize("fused", [{"fuse_activation": b"elu"}, {"fuse_brelu": True}])
def test_an_unknown_fusion_is_refused(fused):
    with pytest.raises(UnsupportedError, match=f"conv2d .*{next(iter(fused))}"):
        computed(*CONV, **fused)


@pytest.mark.parametrize("axis", [4, -5])
def test_a_fed_axis_must_be_in_range(axis):
    with pytest.raises(InputError, match=r"gather .*out of range"):
        computed("gather", {"X": X, "Index": np.int64([0]), "Axis": np.int64([axis])})


def test_greedy_decoding_refuses_a_length_beyond_the_scores(tmp_path):
    model = Model(scores=("float32", [3, 4, 4]), lengths=("int32", [4]))
    model.returns(model.main.TupleGetItem(model.main.CTCGreedyDecoder(*model.main.inputs), 3))
    decoder = oarlock.load(model.save(tmp_path / "m.mindir"), device="reference")
    with pytest.raises(InputError, match=r"CTCGreedyDecoder .*more than its padded length"):
        decoder.predict([X[0], np.int32([3, 4, 0, 1])])
