"""Quantised files give what Paddle computed, and reach the passes as integers.

The cases are made by tools/differential/paddle_quantised.py.
"""

import pickle
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import oarlock
from oarlock import FormatError, InputError, OarlockError
from oarlock.importers import open_source
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.ops.linear import Conv, MatMul
from oarlock.ir.ops.narrow import Dequantize, IntegerProduct
from oarlock.ir.types import FLOAT32, INT8, UINT8, TensorType
from oarlock.passes.pipeline import optimise
from tests.importers.paddle_programs import inference, op, record, variable
from tools.differential import archives
from tools.differential.compare import mismatches

ARCHIVE = Path(__file__).parents[1] / "fixtures" / "paddle_quantised.tar.xz"
NAMES = archives.case_names(ARCHIVE)
KINDS = {name: name.rpartition("-")[2] for name in NAMES}
INTEGER_MODELS = [name for name in NAMES if KINDS[name].startswith(("post", "static", "imperative", "layered"))]

X = np.array([[1.5, -2.5]], np.float32)
XY = [variable("x", (1, 2)), variable("y", (1, 2))]
W = variable("w", (2, 2), persistable=True)
BYTES = np.array([[1, -128], [127, 3]], np.int8)


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    return archives.unpack(ARCHIVE, tmp_path_factory.mktemp("paddle_quantised"))


def lowered(source):
    """The program's graph for a batch of 2, and the variables that it writes."""
    g = GraphBuilder()

    def read(name):
        if name in source.weights:
            return g.stored(source.weights[name])
        return g.parameter(TensorType(FLOAT32, tuple(size or 2 for size in source.variables[name].shape)))

    result = source.lower(g, read, None)
    return g.finish(result.fetched), result.written


@pytest.mark.parametrize("name", NAMES)
def test_results_match_paddle(cases, name):
    assert mismatches(cases / name, "reference") == []


@pytest.mark.parametrize("name", [name for name in NAMES if "2.6.2" in name])  # The others' are much alike.
def test_generated_kernels_match_paddle(cases, name):
    assert mismatches(cases / name, "cpu") == []


@pytest.mark.parametrize("name", INTEGER_MODELS)
def test_every_product_becomes_an_integer_one_and_nothing_is_written(cases, name):
    graph, written = lowered(open_source(cases / name))
    kinds = Counter(type(node.op) for node in optimise(graph, UINT8).nodes)
    assert kinds[IntegerProduct] >= 3 and not kinds[Conv] and not kinds[MatMul]
    assert not written


def product(**notes):
    return inference([*XY, W], [op("mul", {"X": "x", "Y": "w"}, {"Out": "y"}, **notes)])


def weights_only(scales):
    return product(quantization_type=b"post_weight_channel_wise_abs_max", quantize_weight_bits=8, w_quant_scale=scales)


def test_bytes_that_are_declared_as_floats_stay_bytes():
    graph, _ = lowered(open_source(product(), record(BYTES)))
    (node,) = [node for node in graph.nodes if isinstance(node.op, Dequantize)]
    assert node.inputs[0].is_constant and node.inputs[0].dtype == INT8


@pytest.mark.parametrize("weights", [BYTES, BYTES.astype(np.float16)], ids=["int8", "float16"])
def test_narrow_weights_are_widened(weights):
    (y,) = oarlock.load(product(), record(weights), device="reference").predict(X)
    assert y.dtype == FLOAT32 and np.array_equal(y, X @ BYTES)


def test_other_dtypes_are_still_not_the_weights_of_a_float_program():
    with pytest.raises(FormatError, match="should be float32"):
        oarlock.load(product(), record(BYTES.astype(np.int32)))


def test_noted_scales_survive_pickling_and_saving(tmp_path):
    program = tmp_path / "model.pdmodel"
    program.write_bytes(weights_only([0.5, 2.0]))
    program.with_suffix(".pdiparams").write_bytes(record(BYTES))
    model = oarlock.load(program, device="reference")
    model.scope.save_pdiparams(tmp_path / "saved", oarlock.load_program(program))
    for each in model, pickle.loads(pickle.dumps(model)), oarlock.load(program, tmp_path / "saved", device="reference"):
        assert np.array_equal(each.predict(X)[0], X @ (BYTES * [0.5, 2]))


def test_a_weight_that_is_stored_as_integers_is_set_as_integers():
    model = oarlock.load(weights_only([0.5, 2.0]), record(BYTES), device="reference")
    model.scope["w"] = BYTES.T
    assert np.array_equal(model.predict(X)[0], X @ (BYTES.T * [0.5, 2]))
    with pytest.raises(InputError, match="must be int8"):
        model.scope["w"] = BYTES * 0.3


@pytest.mark.parametrize("scales", [[0, 0], [1.0, 2.0, 3.0]])
def test_weights_whose_scales_are_lost_are_refused(scales):
    with pytest.raises(FormatError, match=r"mul .* has no scales that fit its weight 'w'"):
        oarlock.load(weights_only(scales), record(BYTES))


@pytest.mark.parametrize("device", ["reference", "cpu"])
def test_an_embedding_of_bytes_is_dequantised_after_the_lookup(device):
    ops = [
        op("lookup_table_v2", {"Ids": "x", "W": "w"}, {"Out": "rows"}),
        op("dequantize_abs_max", {"X": "rows", "Scale": "s"}, {"Out": "y"}, max_range=127.0),
    ]
    stored = [variable("s", (1,), persistable=True), variable("w", (2, 2), "int8", persistable=True)]
    variables = [variable("x", (3,), "int64"), variable("rows", (3, 2), "int8"), variable("y", (3, 2)), *stored]
    model = oarlock.load(inference(variables, ops), record(np.float32([254])) + record(BYTES), device=device)
    assert np.array_equal(model.predict(np.array([1, 0, 1]))[0], BYTES[[1, 0, 1]] * 2.0)


def test_a_measured_scale_can_be_read_by_later_ops():
    ops = [
        op("fake_quantize_abs_max", {"X": "x"}, {"Out": "q", "OutScale": "s"}),
        op("fake_dequantize_max_abs", {"X": "q", "Scale": "s"}, {"Out": "y"}, max_range=127.0),
    ]
    variables = [*XY, variable("q", (1, 2)), variable("s", (1,), persistable=True)]
    model = oarlock.load(inference(variables, ops), record(np.zeros(1, np.float32)), device="reference")
    np.testing.assert_allclose(model.predict(X)[0], [[76 * 2.5 / 127, -2.5]], rtol=1e-6)


LINEAR = {"X": "x", "Scale": "x", "ZeroPoint": "x"}, {"Y": "y"}
UNARY = {"X": "x"}, {"Out": "y"}


@pytest.mark.parametrize(
    "refused, cause",
    [
        (op("quantize_linear", *LINEAR, qmax=448), "8-bit floats"),
        (op("quantize_linear", *LINEAR, bit_length=40), "40 bits"),
        (op("quantize_linear", *LINEAR, round_type=2), "round_type"),
        (op("quantize_linear", *LINEAR, quant_axis=-1, is_test=False), "InAccum"),
        (op("dequantize_linear", *LINEAR, quant_axis=0), "2 scales for axis 0"),
        (op("fake_quantize_range_abs_max", {"X": "x", "InScale": "x"}, {"Out": "y"}), "count of steps"),
        (op("fake_channel_wise_quantize_abs_max", *UNARY, is_test=True), "an earlier run"),
        (op("dequantize", *UNARY), "oneDNN"),
        (op("weight_only_linear", *UNARY), "GPU"),
    ],
    ids=lambda item: item if isinstance(item, str) else item["type"],
)
def test_a_refusal_names_the_op_and_the_cause(refused, cause):
    with pytest.raises(OarlockError, match=f"{refused['type']} .*{cause}"):
        oarlock.load(inference(XY, [refused]), device="reference")
