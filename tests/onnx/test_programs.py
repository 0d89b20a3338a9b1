"""Whole ONNX programs: their meaning, their plans, half precision and random numbers."""

import numpy as np
import pytest

import oarlock
from oarlock import InputError, UnsupportedError
from oarlock.ir.ops.sizes import ReadSizes
from oarlock.ir.types import rounded_to_bfloat16
from tests.onnx.files import assert_same, loaded, normal, saved
from tests.onnx.programs import PROGRAMS, X


@pytest.mark.parametrize("device", ["reference", "cpu"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_has_its_meaning(name, device):
    program = PROGRAMS[name]
    model = oarlock.load(program.data, device=device)
    for feed in program.feeds:
        assert_same(model.predict(feed), program.meaning(*feed))


def planned(model):
    return model._session.plan_ahead().graph


def test_pytorchs_shape_arithmetic_is_done_while_planning():
    model = loaded(
        """g (float[n,m] x) => (float[] y) <int64[1] two={2}, int64[1] any={-1}, int64[3] ones={1,1,1}> {
            n = Shape<end=1>(x) m = Shape<start=1>(x) half = Div(m, two)
            wanted = Concat<axis=0>(half, n, any) is_kept = Equal(wanted, any) shape = Where(is_kept, ones, wanted)
            y = Expand(x, shape)
        }"""
    )
    assert not any(isinstance(node.op, ReadSizes) for node in planned(model).nodes)
    assert_same(model.predict(x := normal(3, 5)), [[x, x]])


def test_sizes_of_one_name_are_one_size_in_the_plan():
    model = loaded("g (float[n,m] a, float[n,k] b) => (float[] y) { y = Concat<axis=1>(a, b) }")
    a, b = planned(model).parameters
    assert a.shape[0] is b.shape[0] and a.shape[1] is not b.shape[1]
    assert model.inputs[0].shape == (None, None)
    with pytest.raises(InputError, match="cannot join"):
        model.predict([X, X[:2]])


def test_axes_from_a_large_input_are_refused():
    model = "g (float[4,3] x, float[100] v) => (float[] y) { axes = ArgMax(v) y = ReduceSum(x, axes) }"
    with pytest.raises(UnsupportedError, match=r"ReduceSum.*'axes'.*depend on data"):
        loaded(model)


def test_a_loop_whose_state_changes_rank_is_refused():
    with pytest.raises(UnsupportedError, match=r"Loop.*float32\[4, 3\] before a turn, but float32\[\] after"):
        loaded(
            """g (float[4,3] x, int64 n) => (float[] y) {
                y = Loop<body = b (i, c, s) => (c, t) { t = ReduceSum<keepdims=0>(s) }>(n, "", x)
            }"""
        )


@pytest.mark.parametrize("result", ["y", "x"])
def test_a_loops_placeholder_matters_only_if_it_is_read_after_no_turn(result):
    model = loaded(
        f"""g (float[n,3] x, int64 count) => (float[] z) <float any={{7}}> {{
            y = Loop<body = b (i, c, s) => (c, t) {{ t = Abs(x) }}>(count, "", any) z = Abs({result})
        }}"""
    )
    assert_same(model.predict([X, 2]), [abs(X)])
    if result == "x":
        assert_same(model.predict([X, 0]), [abs(X)])
    else:
        with pytest.raises(InputError, match="must make a turn"):
            model.predict([X, 0])


def test_squeezing_every_axis_keeps_one_that_depends_on_data_or_fails():
    model = loaded("g (float[100] x) => (y) { places = NonZero(x) y = Squeeze(places) }")
    assert_same(model.predict(np.arange(100) < 3), [[0, 1, 2]])
    with pytest.raises(InputError, match="name the axes"):
        model.predict(np.arange(100) < 1)


@pytest.mark.parametrize(
    "nodes, problem",
    [
        ("y, z = Split(x, v)", "Split"),
        ("y = Gather(x, v)", "index 7 is out of range"),
        ("s = SplitToSequence(x) i = ReduceMax(v) t = SequenceErase(s, i) y = SequenceAt(t, zero)", "out of range"),
        ("i = ReduceMin<keepdims=0>(v) r = Range(zero, zero, i) y = Cast<to=1>(r)", "step cannot be 0"),
    ],
)
def test_bad_numbers_in_a_feed_are_errors(nodes, problem):
    model = loaded(f"g (float[n,3] x, int64[2] v) => (float[] y) <int64 zero={{0}}> {{ {nodes} }}")
    with pytest.raises(InputError, match=problem):
        model.predict([normal(8 if "y, z" in nodes else 4, 3), [0, 7]])


def test_an_optional_input_may_be_left_out():
    model = loaded("g (optional(float[2]) x) => (bool y) { y = OptionalHasElement(x) }")
    assert [model.predict(feed)[0] for feed in ({"x": [1.0, 2.0]}, {})] == [True, False]


@pytest.mark.parametrize("device", ["reference", "cpu"])
def test_float16_is_rounded_only_where_it_is_stored_or_cast(device):
    x, w = (100 * normal(4, 64)).astype("float16"), normal(64, 80).astype("float16")  # The squares would overflow.
    text = "g (float16[n,64] x) => (y, z) { a = MatMul(x, w) b = Mul(a, a) c = Sqrt(b) y = Neg(c) z = Cast<to=1>(y) }"
    y, z = loaded(text, device=device, w=w).predict(x)
    assert (y.dtype, z.dtype) == (np.float16, np.float32) and np.array_equal(y, z)
    np.testing.assert_allclose(y, -abs(x.astype("float64") @ w), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("device", ["reference", "cpu"])
def test_bfloat16_is_rounded_after_each_op_even_in_a_loop(device):
    model = loaded(
        """g (bfloat16[n,3] x, float[n,3] v, int64 count) => (bfloat16[] y, float[] z) {
            w = CastLike(v, x)
            y = Loop<body = b (i, c, s) => (c, t) { t = Mul(s, w) }>(count, "", x)
            wide = Cast<to=1>(y) z = Mul(wide, v)
        }""",
        device=device,
    )
    y = w = rounded_to_bfloat16(X)
    for _ in range(3):
        y = rounded_to_bfloat16(y * w)
    assert_same(model.predict([X, X, 3]), [y, y * X], tolerance=0)


@pytest.mark.parametrize(
    "node, mean, deviation",
    [
        ("RandomUniform<shape=[4000], low=1.0, high=4.0>()", 2.5, 0.75**0.5),
        ("RandomUniformLike(x)", 0.5, 12**-0.5),
        ("RandomNormal<shape=[4000], mean=2.0, scale=0.5, seed=3.0>()", 2, 0.5),
        ("RandomNormalLike<dtype=10>(x)", 0, 1),
        ("Bernoulli(x)", 0.2, 0.4),
        ("Dropout(x, half, on)", 0.2, 0.2),
        ("Multinomial<sample_size=4000>(logits)", 0.8, 0.4),
    ],
)
def test_random_ops_follow_their_laws(node, mean, deviation):
    constants = {"half": np.float32(0.5), "on": True, "logits": np.log(np.float32([[1, 4]]))}
    model = loaded(f"g (float[n] x) => (y) {{ y = {node} }}", **constants)
    (first,), (second,) = (model.predict(np.full(4000, 0.2)) for _ in range(2))
    assert not np.array_equal(first, second)
    assert (first.mean(dtype="float64"), first.std(dtype="float64")) == pytest.approx((mean, deviation), abs=0.05)


def test_each_turn_and_branch_draws_anew_and_a_seed_in_the_file_repeats():
    data = saved(
        """g (int64 count, bool on) => (float[] all, float[] last) {
            all = Loop<body = b (int64 i, bool c) => (bool c, float[] y) {
                y = If<then_branch = t () => (float[] a) { a = RandomUniform<shape=[2], seed=1.0>() },
                       else_branch = e () => (float[] z) { z = Constant<value_floats=[0.0, 0.0]>() }>(on)
            }>(count, "")
            last = RandomUniform<shape=[1,2], seed=1.0>()
        }"""
    )
    first, second = (np.concatenate(oarlock.load(data, device="reference").predict([5, True])) for _ in range(2))
    assert len(np.unique(first)) == 12 and np.array_equal(first, second)


@pytest.mark.parametrize("node", ["STFT(x, step, window)", "DFT<axis=1>(windowed)"])
def test_a_faint_bin_has_a_phase(node):
    window = (0.5 - 0.5 * np.cos(np.arange(20) * np.pi / 10)).astype(np.float32)
    x = (np.float32(-0.135) + np.float32(1e-8) * normal(400, 20, 1).cumsum(1)).astype(np.float32)
    graph = f"g (float[400,20,1] x) => (y) {{ windowed = Mul(x, column) y = {node} }}"
    (y,) = loaded(graph, 17, step=np.int64(20), window=window, column=window[:, None]).predict(x)
    exact = np.fft.rfft((x[..., 0] * window).astype(np.float64))
    assert y.reshape(400, -1, 2).any(-1)[:, :11][abs(exact) > 1e-12].all()
