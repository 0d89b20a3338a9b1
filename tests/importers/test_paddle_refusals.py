"""What is refused, what is not, and what a refusal advises."""

import numpy as np
import pytest

import oarlock
from oarlock import InputError, OarlockError, UnsupportedError
from tests.importers.paddle_programs import inference, op, variable

XY = [variable("x"), variable("y")]


def unary(type_, **attributes):
    return op(type_, {"X": "x"}, {"Out": "y"}, **attributes)


def refusal(*arguments):
    with pytest.raises(OarlockError) as caught:
        oarlock.load(inference(*arguments), device="reference")
    return str(caught.value)


@pytest.mark.parametrize(
    "notes",
    [
        {"support_int8": False, "fused_output_scale": 1.0},
        {"grad_merge_cond_name": b"gradient_merge_cond"},
        {"quantization_type": b"post_weight_abs_max", "quantize_weight_bits": 8, "conv2d_0.w_0_quant_scale": 0.1},
        {"X0_threshold": 2.5, "Out0_threshold": 2.5, "out_0_threshold": 2.5, "bit_length": 8, "activation_bits": 8},
        {"conv2d_0.w_0.min": -1.0, "conv2d_0.w_0.max": 1.0},
    ],
)
def test_notes_for_other_tools_change_no_result(notes):
    model = oarlock.load(inference(XY, [unary("relu", **notes)]), device="reference")
    assert model.predict(np.array([1.5, -2.5]))[0].tolist() == [1.5, 0]


@pytest.mark.parametrize("name, value", [("fused_output_scale", 0.5), ("enable_int8", True), ("clip_threshold", 1.0)])
def test_attributes_that_resemble_notes_are_refused(name, value):
    assert f"{name}={value}" in refusal(XY, [unary("relu", **{name: value})])


def test_notes_do_not_make_integer_weights_pass_for_floats():
    product = op("matmul_v2", {"X": "x", "Y": "w"}, {"Out": "y"}, quantize_weight_bits=8, w_quant_scale=0.1)
    message = refusal([*XY, variable("w")], [op("cast", {"X": "x"}, {"Out": "w"}, out_dtype=21), product])
    assert "matmul_v2" in message and "int8" in message


def test_custom_ops_are_advised_only_where_they_can_work():
    ops = [
        unary("warp"),
        unary("relu", leak=0.1),  # A custom op replaces no rule,
        op("spin", {"X": "x"}, {"Out": "z"}),  # holds no complex numbers,
        op("merge", {"X": "x x"}, {"Out": "y"}),  # takes no lists,
        op("halve", {"X": "x"}, {"Out": "half"}),  # or dtypes that NumPy lacks,
        unary("repeat", sub_block=1),  # and runs no blocks.
    ]
    variables, block = [*XY, variable("z", dtype="complex64"), variable("half", dtype="bfloat16")], ([], [])
    assert refusal(variables, ops, block).endswith("as custom ops: warp.")
    assert "custom" not in refusal(variables, ops[1:], block)


def test_a_size_whose_own_length_depends_on_data_must_have_one_element():
    ops = [
        op("where_index", {"Condition": "x"}, {"Out": "places"}),
        op("fill_constant", {"ShapeTensorList": "places"}, {"Out": "y"}, value=7.0),
    ]
    variables = [variable("x", (4,)), variable("places", (-1, 1), "int64"), variable("y", (-1,))]
    model = oarlock.load(inference(variables, ops))
    assert model.predict(np.array([0, 0, 0, 1]))[0].tolist() == [7, 7, 7]
    with pytest.raises(InputError, match=r"fill_constant.*must have one element"):
        model.predict(np.array([0, 1, 0, 1]))


def array_program(*ops):
    """Puts x, 2x and 4x in the tensor array "a", runs `ops`, and stacks the array "b"."""
    filling = []
    for n in range(3):
        filling.append(op("fill_constant", {}, {"Out": "i"}, shape=[1], dtype=3, value=float(n)))
        filling.append(op("scale", {"X": "x"}, {"Out": "y"}, scale=2.0**n))
        filling.append(op("write_to_array", {"X": "y", "I": "i"}, {"Out": "a"}))
    stacking = op("tensor_array_to_tensor", {"X": "b"}, {"Out": "y"}, use_stack=True)
    arrays = [{"name": name, "type": {"kind": 13}} for name in "ab"]
    return inference([*XY, variable("i", (1,), "int64"), *arrays], [*filling, *ops, stacking])


def test_a_tensor_array_can_be_reversed():
    model = oarlock.load(array_program(op("reverse", {"X": "a"}, {"Out": "b"}, axis=[0])))
    assert model.predict(np.array([1, 3]))[0].tolist() == [[4, 12], [2, 6], [1, 3]]


def test_other_ops_refuse_a_tensor_array():
    with pytest.raises(UnsupportedError, match=r"relu.*'a' is a tensor array"):
        oarlock.load(array_program(op("relu", {"X": "a"}, {"Out": "b"})))
