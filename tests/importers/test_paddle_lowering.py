"""How ops meet their rules, and what becomes of variables."""

import numpy as np
import pytest

import oarlock
from oarlock import FormatError, InputError, UnsupportedError
from oarlock.importers import open_source
from oarlock.importers.paddle import registry, supported_ops
from tests.importers.paddle_programs import RECORDED, edited_pir, inference, op, program_desc, variable

X = np.array([1.5, -2.5], np.float32)
XY = [variable("x"), variable("y")]


def unary(type_, inputs=None, **attributes):
    return op(type_, {"X": "x", **(inputs or {})}, {"Out": "y"}, **attributes)


def predict(program, x=X):
    return oarlock.load(program, device="reference").predict(x)[0]


def executor(program, **state):
    scope = oarlock.Scope()
    for name, value in state.items():
        scope[name] = value
    return oarlock.Executor(oarlock.load_program(program), scope=scope, device="reference")


def test_every_unsupported_op_is_listed_at_once():
    ops = [unary("warp"), unary("var_conv_2d"), unary("requantize"), unary("relu", leak=0.1)]
    with pytest.raises(UnsupportedError) as caught:
        predict(inference(XY, ops))
    for part in ["warp (first at op 1, which writes 'y')", "packed sequences", "oneDNN", "attribute leak=0.1"]:
        assert part in str(caught.value)


def test_unknown_pir_ops_and_operands_are_refused():
    def change(_, ops):
        next(each for each in ops if each["#"] == "1.tanh")["#"] = "custom_op.warp"
        next(each for each in ops if each["#"] == "1.add")["I"].append({"%": 1})

    with pytest.raises(UnsupportedError, match=r"add .*input 'number 2'.*custom_op\.warp"):
        oarlock.load(edited_pir("dense", change), RECORDED["pir-dense"].params, device="reference")


@pytest.mark.parametrize(
    "bad, error, cause",
    [
        (unary("relu", {"Gate": "x"}), UnsupportedError, "input 'gate'"),
        (unary("relu", fuse_tanh=True), UnsupportedError, "fuse_tanh=True"),
        (unary("prelu", {"Alpha": "x"}, mode=b"row"), UnsupportedError, "mode: it is 'row'"),
        (unary("cast", out_dtype=32), UnsupportedError, "dtype number 32"),
        (unary("cast"), FormatError, "dtype: it is missing"),
        (unary("softmax", axis=b"last"), FormatError, "axis: it cannot be 'last'"),
        (unary("softmax", axis=3), FormatError, r"softmax \(op 1, which writes 'y'\): axis 3"),
        (unary("hard_swish", scale=0.0), FormatError, "hard_swish .* do not fit together"),
    ],
)
def test_a_bad_op_is_named_with_the_cause(bad, error, cause):
    with pytest.raises(error, match=cause):
        predict(inference(XY, [bad]))


def test_harmless_attributes_are_ignored():
    relu = unary("relu", use_cudnn=True, fuse_tanh=False, op_role=0)
    assert predict(inference(XY, [relu])).tolist() == [1.5, 0]


def test_a_tensor_wins_over_its_attribute():
    ops = [op("mean", {"X": "x"}, {"Out": "m"}), unary("scale", {"ScaleTensor": "m"}, scale=100.0)]
    assert predict(inference([*XY, variable("m", ())], ops)).tolist() == [-0.75, 1.25]


@pytest.mark.parametrize("version, rounded", [(2_006_002, [2, -3]), (3_000_000, [2, -2])])
def test_rounding_follows_the_producer(version, rounded):
    assert predict(inference(XY, [unary("round")], version=version)).tolist() == rounded


@pytest.mark.parametrize("version, declared", [(1_008_005, (1,)), (0, (1,)), (2_006_002, ())])
def test_scalars_have_one_axis_before_paddle_2_5(version, declared):
    program = inference([variable("x"), variable("y", declared)], [unary("mean")], version=version)
    assert predict(program).shape == declared


def test_a_result_that_no_rule_gives_is_an_error_only_if_read():
    norm = op("norm", {"X": "x"}, {"Out": "y", "Spare": "s"}, axis=0)
    assert predict(inference([*XY, variable("s")], [norm])).shape == (2,)
    with pytest.raises(UnsupportedError, match="'s' has no value"):
        predict(inference([*XY, variable("s")], [norm, op("relu", {"X": "s"}, {"Out": "y"})]))


def test_a_block_hides_outer_variables_of_the_names_that_it_declares():
    variables = [*XY, variable("t"), variable("m", ()), variable("c", (), "bool")]
    inner = [op("abs", {"X": "x"}, {"Out": "t"}), op("scale", {"X": "t"}, {"Out": "x"}, scale=10.0)]
    ops = [
        op("relu", {"X": "x"}, {"Out": "t"}),
        op("mean", {"X": "x"}, {"Out": "m"}),
        op("cast", {"X": "m"}, {"Out": "c"}, out_dtype=0),
        op("conditional_block", {"Cond": "c"}, {}, sub_block=1, is_scalar_condition=True),
        unary("elementwise_add", {"Y": "t"}),
    ]
    program = inference(variables, ops, ([variable("t")], inner))
    assert predict(program).tolist() == [16.5, 25]
    assert predict(program, np.array([1, -1], np.float32)).tolist() == [2, -1]


def test_a_loop_updates_persistables():
    variables = [variable(name, (1,), persistable=name == "n") for name in "nx"] + [variable("c", (1,), "bool")]
    test = op("less_than", {"X": "n", "Y": "x"}, {"Out": "c"})
    body = [op("increment", {"X": "n"}, {"Out": "n"}, step=2.0), test]
    program = program_desc((variables, [test, op("while", {"Condition": "c"}, {}, sub_block=1)]), ([], body))
    running = executor(program, n=np.zeros(1, np.float32))
    for limit, count in [(5, 6), (1, 6), (7, 8)]:
        running.run({"x": np.array([limit], np.float32)})
        assert running.scope["n"] == [count]


@pytest.mark.parametrize("is_test", [False, True])
def test_batch_norm_writes_its_statistics_only_in_training(is_test):
    variables = [variable("x", (2, 1)), variable("y"), *(variable(name, (1,), persistable=True) for name in "mv")]
    inputs, outputs = {"X": "x", "Mean": "m", "Variance": "v"}, {"Y": "y", "MeanOut": "m", "VarianceOut": "v"}
    program = program_desc((variables, [op("batch_norm", inputs, outputs, is_test=is_test, momentum=0.75)]))
    running = executor(program, m=np.zeros(1, np.float32), v=np.ones(1, np.float32))

    (y,) = running.run({"x": X[:, None]}, ["y"])

    assert open_source(program, with_weights=False).written == (set() if is_test else {"m", "v"})
    np.testing.assert_allclose(y[:, 0], X if is_test else [1, -1], rtol=1e-4)
    assert [running.scope[name].item() for name in "mv"] == ([0, 1] if is_test else [-0.125, 1.75])


def test_only_the_inputs_that_a_fetch_needs_are_fed():
    ops = [unary("relu"), op("elementwise_sub", {"X": "y", "Y": "label"}, {"Out": "loss"})]
    running = executor(program_desc(([*XY, variable("label"), variable("loss")], ops)))
    assert running.run({"x": X}, ["y"])[0].tolist() == [1.5, 0]
    for name, cause in [("loss", "'label' was not fed"), ("nothing", "no variable of that name")]:
        with pytest.raises(InputError, match=cause):
            running.run({"x": X}, [name])


def test_pir_values_are_fetched_by_number_or_by_name():
    case = RECORDED["pir-activations"]
    (x,), outputs = case.runs[0]
    name = open_source(case.program).outputs[0].name
    by_name, the_input = executor(case.program).run({"x0": x}, [name, "%1"])
    np.testing.assert_allclose(by_name, outputs[0], rtol=1e-5)
    np.testing.assert_array_equal(the_input, x)


def test_signatures_name_only_what_their_rules_take():
    for table in registry.SIGNATURES.values():
        for name, signature in table.items():
            assert signature.defaults.keys() <= {parameter.name for parameter in signature.parameters}, name


def test_supported_ops_are_listed_by_format():
    listed = supported_ops()
    assert {"feed", "elementwise_add", "while"} <= set(listed["ProgramDesc"]) - {"add"}
    assert {"data", "add", "builtin.combine", "if"} <= set(listed["PIR"])
