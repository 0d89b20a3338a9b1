"""A file's bfloat16 is float32 to its user. `test_signals` has the cases that the frameworks recorded."""

import pickle
import struct

import numpy as np
import pytest

import oarlock
from oarlock import InputError
from oarlock.autodiff import gradients
from oarlock.compat.inference import Config, DataType, create_predictor
from oarlock.formats.paddle.program_desc import SCHEMA
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.types import FLOAT32, ROUNDED_FLOAT32, TensorType
from tests.importers.mindir_files import scaling_model
from tests.importers.paddle_programs import inference, op, variable

BITS, VALUES = np.uint16([0x3F81, 0xC020, 0x7F00]), np.float32([1 + 2**-7, -2.5, 2.0**127])


def bits_record(bits):
    desc = SCHEMA.new("TensorDesc", dtype=22, dims=bits.shape).SerializeToString()
    return struct.pack("<IQIi", 0, 0, 0, len(desc)) + desc + bits.tobytes()


def program(shape=(3,)):
    """Gives x and w, one after the other."""
    variables = [variable(name, shape, "bfloat16", persistable=name == "w") for name in "xwy"]
    return inference(variables, [op("concat", {"X": "x w"}, {"Out": "y"})])


@pytest.fixture
def model():
    return oarlock.load(program(), bits_record(BITS), device="reference")


@pytest.mark.parametrize(
    "given",
    [VALUES, VALUES * np.float32(1.001), VALUES.astype(np.float64), BITS, BITS.view("V2"), BITS.repeat(2)[::2]],
    ids=["exact", "to round", "float64", "bits", "raw bytes", "strided bits"],
)
def test_inputs_are_numbers_or_bits_and_outputs_are_float32(model, given):
    for each in (model, pickle.loads(pickle.dumps(model))):
        (y,) = each.predict(given)
        np.testing.assert_array_equal(y, np.tile(VALUES, 2), strict=True)
        assert y.dtype.metadata is None  # Or np.save would warn.


def test_uint16_is_bits_only_for_bfloat16():
    plain = oarlock.load(inference([variable("x", (3,)), variable("y")], [op("assign", {"X": "x"}, {"Out": "y"})]))
    assert plain.predict(BITS)[0].tolist() == BITS.tolist()


def test_arrays_of_ml_dtypes_are_taken(model):
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    assert model.predict(VALUES.astype(bfloat16))[0][:3].tolist() == VALUES.tolist()


def test_a_wrong_input_is_told_the_files_dtype(model):
    with pytest.raises(InputError, match="'x' must hold bfloat16 numbers"):
        model.predict(VALUES + 1j)


def test_weights_are_rounded_when_set_and_saved_as_they_were(model, tmp_path):
    assert model.scope["w"].tolist() == VALUES.tolist()
    model.scope["w"] = VALUES[::-1] * np.float32(1.001)
    assert model.scope["w"].tolist() == VALUES[::-1].tolist()

    model.scope.save_pdiparams(tmp_path / "weights", oarlock.load_program(program()))

    assert (tmp_path / "weights").read_bytes().endswith(BITS[::-1].tobytes())
    assert oarlock.load(program(), tmp_path / "weights").scope["w"].tolist() == VALUES[::-1].tolist()


@pytest.mark.parametrize("declared", ["bfloat16", "float32"])
def test_a_weight_so_large_that_it_is_read_in_strips(declared):
    rng = np.random.default_rng(0)
    w, x = rng.integers(-8, 9, (1100, 1000)).astype(np.float32), rng.integers(-8, 9, (2, 1100)).astype(np.float32)
    variables = [variable("x", x.shape), variable("w", w.shape, declared, persistable=True), *map(variable, "vy")]
    ops = [op("cast", {"X": "w"}, {"Out": "v"}, out_dtype=5), op("matmul_v2", {"X": "x", "Y": "v"}, {"Out": "y"})]
    model = oarlock.load(inference(variables, ops), bits_record((w.view(np.uint32) >> 16).astype(np.uint16)))
    np.testing.assert_array_equal(model.predict(x)[0], x @ w)


@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_a_cast_rounds_ties_to_even(device):
    variables = [variable("x", (5,)), variable("y", (5,), "bfloat16")]
    model = oarlock.load(inference(variables, [op("cast", {"X": "x"}, {"Out": "y"}, out_dtype=22)]), device=device)
    (y,) = model.predict(np.float32([1 + 2**-8, 1 + 3 * 2**-8, -3.4e38, np.inf, np.nan]))
    np.testing.assert_array_equal(y, [1, 1 + 2**-6, -np.inf, np.inf, np.nan])


def test_a_gradient_passes_through_rounding():
    g = GraphBuilder()
    x = g.parameter(TensorType(FLOAT32, (3,)))
    seed = g.constant(VALUES)
    assert gradients(g, [g.cast(x, ROUNDED_FLOAT32)], [seed], [x]) == [seed]


def test_mindir_weights(tmp_path):
    path = scaling_model(VALUES, data_type=16, raw_data=BITS.tobytes()).save(tmp_path / "m.mindir")
    assert oarlock.load(path).predict(np.ones(3))[0].tolist() == VALUES.tolist()


def squaring():
    variables = [variable(name, (1,), "bfloat16") for name in "xy"]
    return inference(variables, [op("elementwise_mul", {"X": "x", "Y": "x"}, {"Out": "y"})])


@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_each_result_is_rounded(device):
    assert oarlock.load(squaring(), device=device).predict(BITS[:1])[0].tolist() == [1 + 2**-6]


def test_the_stand_in_takes_and_gives_bits(tmp_path):
    (tmp_path / "m.pdmodel").write_bytes(program())
    (tmp_path / "m.pdiparams").write_bytes(bits_record(BITS))
    predictor = create_predictor(Config(str(tmp_path / "m.pdmodel"), str(tmp_path / "m.pdiparams")))
    x, y = predictor.get_input_handle("x"), predictor.get_output_handle("y")
    x.copy_from_cpu(BITS)
    predictor.run()
    np.testing.assert_array_equal(y.copy_to_cpu(), np.tile(BITS, 2), strict=True)
    assert x.type() == y.type() == DataType.BFLOAT16


def test_small_steps_add_up_and_the_weights_are_saved_as_bfloat16(tmp_path):
    path = scaling_model(np.ones(1, np.float32), data_type=16, raw_data=b"\x80\x3f").save(tmp_path / "m.mindir")
    startup, main = oarlock.trainable(path, loss="l1", optimizer="sgd", learning_rate=2**-10)
    executor = oarlock.Executor(main, startup, device="reference")
    for _ in range(8):
        executor.run({"x": [1], "label": [5]})
    executor.scope.save_mindir(tmp_path / "tuned.mindir", oarlock.load_program(path))
    assert oarlock.load(tmp_path / "tuned.mindir").scope["w"].tolist() == [1 + 2**-7]
