"""What the MindIR importer makes of names, calls, loops, writes and layouts."""

import math
import tracemalloc

import numpy as np
import pytest

import oarlock
from oarlock import FormatError, InputError, OarlockError, UnsupportedError
from oarlock.formats.files import FileBlob
from oarlock.importers.mindir import open_mindir
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.dims import Symbol
from oarlock.ir.ops.control import Check, Control, While
from oarlock.ir.types import FLOAT32, TensorType
from oarlock.passes.prune import prune
from tests.importers.mindir_files import Model, described

X = np.arange(6, dtype=np.float32).reshape(2, 3)
ZERO, ONE = np.float32(0), np.float32(1)


@pytest.fixture
def load(tmp_path):
    return lambda model: oarlock.load(model.save(tmp_path / "m.mindir"), device="reference")


@pytest.fixture
def lowered_ops(tmp_path):
    def lower(model):
        source, g = open_mindir(FileBlob(model.save(tmp_path / "m.mindir"))), GraphBuilder()
        values = {name: g.stored(weight) for name, weight in source.weights.items()}
        for spec in source.inputs:
            shape = tuple(Symbol(of_input=True) if size is None else size for size in spec.shape)
            values[spec.name] = g.parameter(TensorType(FLOAT32, shape))
        return [node.op for node in prune(g.finish(source.lower(g, values.__getitem__, None).fetched)).nodes]

    return lower


def identity(model, name="done"):
    function = model.function(name, "x")
    function.returns(*function.inputs)
    return function


def counting_model(step):
    """i = 0; while i < n: x = step(x, w); i += 1"""
    model = Model(x=("float32", [2, 3]), n=("float32", []))
    head, body = model.function("head", "x w i n"), model.function("body", "x w i n")
    head.returns(head.switch(head.Less(*head.inputs[2:]), (body, *head.inputs), (identity(model), head.inputs[0])))
    x, w, i, n = body.inputs
    again = body.call(head.name, step(body, x, w), w, body.Add(i, ONE), n)
    body.returns(body.Depend(again, body.UpdateState({"type": 23}, again)))
    x, n = model.main.inputs
    model.returns(model.main.call(head.name, x, model.weight("w", X), ZERO, n))
    return model


def test_inputs_weights_and_nodes_go_by_short_and_full_names(tmp_path):
    model = Model(x=("float32", [-1, 3]), unused=("float32", [1]))
    total = model.main.Add(model.main.inputs[0], model.weight("fc.bias", X[1]))
    pair = model.main.MakeTuple(total, total)
    model.returns(model.main.Neg(model.main.TupleGetItem(pair, 1)))
    program = oarlock.load_program(model.save(tmp_path / "m.mindir"))
    executor = oarlock.Executor(program, device="reference")

    results = executor.run({"main:x": X}, [total, total.partition(":")[2], "fc.bias", "output_0"])

    assert [(spec.name, spec.shape) for spec in program.inputs] == [("x", (None, 3)), ("unused", (1,))]
    for result, expected in zip(results, [X + X[1], X + X[1], X[1], -X - X[1]], strict=True):
        np.testing.assert_array_equal(result, expected)
    for name, message in [("absent", "no input, weight, output or node"), (pair, "not a tensor")]:
        with pytest.raises(InputError, match=message):
            executor.run({"x": X}, [name])


@pytest.mark.parametrize("turns", [0, 1, 3000])
def test_recursion_becomes_one_loop_with_no_branch_inside(load, lowered_ops, turns):
    model = counting_model(lambda g, x, w: g.Add(x, w))

    (loop,) = [op for op in lowered_ops(model) if isinstance(op, Control)]
    inside = loop.regions[0].nodes

    assert isinstance(loop, While)
    assert not any(isinstance(node.op, Control) for node in inside)
    assert any(x.is_constant and x.shape == X.shape for node in inside for x in node.inputs)  # The weight.
    np.testing.assert_array_equal(load(model).predict([X, np.float32(turns)])[0], X * (1 + turns))


def test_a_tensor_may_grow_in_a_loop(load):
    model = counting_model(lambda g, x, w: g.Concat(g.MakeTuple(x, w), 0))

    np.testing.assert_array_equal(load(model).predict([X, np.float32(3)])[0], np.tile(X, (4, 1)))


def test_a_tensor_may_not_change_rank_in_a_loop(load):
    with pytest.raises(UnsupportedError, match=r"float32\[2, 3\] where another gives float32\[1, 2, 3\]"):
        load(counting_model(lambda g, x, w: g.ExpandDims(x, 0))).predict([X, ONE])


@pytest.mark.parametrize(
    ("after_call", "message"), [(lambda g, y: y, "never ends"), (lambda g, y: g.Neg(y), "calls itself")]
)
def test_endless_and_general_recursion_are_refused(load, after_call, message):
    model = Model(x=("float32", [2, 3]))
    f = model.function("f", "x")
    f.returns(after_call(f, f.call(f.name, f.Add(*f.inputs, ONE))))
    model.returns(model.main.call(f.name, *model.main.inputs))

    with pytest.raises(UnsupportedError, match=message):
        load(model).predict(X)


def test_recursion_through_a_function_value_is_refused(load):
    model = Model(x=("float32", [2, 3]))
    f = model.function("f", "itself")
    f.returns(f.call(*f.inputs, *f.inputs))
    model.returns(model.main.call(f.name, f.name))

    with pytest.raises(UnsupportedError, match="without end"):
        load(model).predict(X)


@pytest.mark.parametrize(
    "grow", [lambda g, t: g.MakeTuple(t, t), lambda g, t: g.MakeTuple(t), lambda g, t: g.SequenceAdd(t, t)]
)
def test_sequences_cannot_grow_without_bound(load, grow):
    model = Model(x=("float32", [2, 3]))
    items = model.main.MakeTuple(*model.main.inputs)
    for _ in range(2000):
        items = grow(model.main, items)
    model.returns(items)

    with pytest.raises(UnsupportedError, match="a sequence has over"):
        load(model).predict(X)


@pytest.mark.parametrize(
    ("start", "grow", "message"),
    [
        (lambda g: 3, lambda g, n: g.ScalarMul(n, n), "does not fit in 64 bits"),
        (lambda g: "text", lambda g, s: g.JoinedStr(s, s), "not a function"),
        (lambda g: identity(g.model).name, lambda g, f: g.Switch(g.inputs[0], f, f), "without end"),
    ],
)
def test_python_values_cannot_double_at_every_node(load, start, grow, message, monkeypatch):
    monkeypatch.setattr("oarlock.importers.mindir.evaluator._VISITS_PER_NODE", 2)  # To give up sooner.
    model = Model(x=("float32", []))
    item = start(model.main)
    for _ in range(64):
        item = grow(model.main, item)
    model.returns(model.main.call(item, *model.main.inputs))

    with pytest.raises(OarlockError, match=message):
        load(model).predict(ONE)


@pytest.mark.parametrize(
    "make",
    [
        lambda g, n: g.TensorToTuple(g.Zeros((n,))),
        lambda g, n: g.SequenceMul((1,), n),
        lambda g, n: g.make_range(n),
    ],
)
def test_a_sequence_that_is_too_long_is_refused_before_it_is_made(load, make):
    model = Model(x=("float32", []))
    model.returns(make(model.main, 2**31))

    with pytest.raises(UnsupportedError, match="a sequence has over"):
        load(model).predict(ONE)


@pytest.mark.parametrize(
    "node",
    [
        lambda g: g.Assign(variable=1.0),
        lambda g: g.ExpandDimsView(x=1.0, axis=0),
        lambda g: g.Neg(g.shape_mul((2**62, 2**62))),
    ],
)
def test_arguments_that_mindspore_could_not_export_are_a_format_error(load, node):
    model = Model(x=("float32", []))
    model.returns(node(model.main))

    with pytest.raises(FormatError, match="main:node"):
        load(model).predict(ONE)


def test_memory_for_importing_in_place_operators_grows_only_with_their_number(lowered_ops):
    def peak(count):
        model = Model(x=("float32", [2, 3]))
        (x,) = model.main.inputs
        for _ in range(count):
            x = model.main.InplaceReLU(model.main.Neg(x))
        model.returns(x)
        tracemalloc.start()
        try:
            lowered_ops(model)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(400) < 6 * peak(100)


def test_a_fetched_node_shows_what_it_gave_before_later_writes(tmp_path):
    model = Model(x=("float32", [2, 3]))
    g = model.main
    doubled = g.InplaceMuls(g.Load(*g.inputs), 2)
    row = g.SelectExtView(doubled, 0, 1)
    model.returns(g.InplaceMuls(doubled, 5))
    executor = oarlock.Executor(oarlock.load_program(model.save(tmp_path / "m.mindir")), device="reference")

    for result, expected in zip(executor.run({"x": X}, [doubled, row, "output_0"]), [2 * X, 2 * X[1], 10 * X]):
        np.testing.assert_array_equal(result, expected)


def test_code_after_a_chain_of_branches_is_built_once(load, lowered_ops):
    model = Model(x=("float32", [2, 3]), n=("float32", []))
    following = model.function("end", "x n")
    following.returns(following.inputs[0])
    for level in range(40):
        test, add, keep = (model.function(f"{name}{level}", "x n") for name in ("test", "add", "keep"))
        test.returns(test.switch(test.Greater(test.inputs[1], float(level)), (add, *test.inputs), (keep, *test.inputs)))
        add.returns(add.call(following.name, add.Add(add.inputs[0], ONE), add.inputs[1]))
        keep.returns(keep.call(following.name, *keep.inputs))
        following = test
    model.returns(model.main.call(following.name, *model.main.inputs))

    assert sum(isinstance(op, Control) for op in lowered_ops(model)) == 40
    np.testing.assert_array_equal(load(model).predict([X, np.float32(6.5)])[0], X + 7)


def test_an_argument_check_on_a_free_size_needs_no_branch(load, lowered_ops):
    model = Model(x=("float32", [-1, 3]))
    g, complain = model.main, model.function("complain")
    complain.returns(getattr(complain, "raise")("ValueError", complain.JoinedStr("at most ", 2, " rows")))
    rows = g.TupleGetItem(g.Shape(*g.inputs), 0)
    model.returns(g.switch(g.ScalarGt(rows, 2), (complain,), (identity(model), *g.inputs)))

    assert [type(op) for op in lowered_ops(model) if isinstance(op, Control | Check)] == [Check]
    np.testing.assert_array_equal(load(model).predict(X)[0], X)
    with pytest.raises(InputError, match="ValueError: at most 2 rows"):
        load(model).predict(np.ones((3, 3), np.float32))


@pytest.mark.parametrize("test", ["Lt", "Le", "Gt", "Ge", "Eq", "Ne"])
def test_a_size_chosen_by_a_size_needs_no_branch(load, lowered_ops, test):
    model = Model(x=("float32", [-1, 3]))
    g = model.main
    holds = getattr(g, f"Scalar{test}")(g.TupleGetItem(g.Shape(*g.inputs), 0), 2)
    count = g.switch(holds, (identity(model, "one"), 1), (identity(model, "two"), 2))
    model.returns(g.Tile(*g.inputs, g.MakeTuple(1, count)))

    assert not any(isinstance(op, Control) for op in lowered_ops(model))
    for rows in (1, 2, 3):
        width = 3 if getattr(rows, f"__{test.lower()}__")(2) else 6
        assert load(model).predict(np.ones((rows, 3), np.float32))[0].shape == (rows, width)


def test_a_loop_over_the_axes_of_a_shape_is_unrolled(load):
    """sizes = (); for i in range(len(shape)): sizes = (shape[i],) + sizes"""
    model = Model(x=("float32", [-2]))
    g, head, body = model.main, model.function("head", "i shape sizes"), model.function("body", "i shape sizes")
    i, shape, sizes = head.inputs
    head.returns(
        head.switch(head.ScalarLt(i, head.sequence_len(shape)), (body, *head.inputs), (identity(model), sizes))
    )
    i, shape, sizes = body.inputs
    longer = body.SequenceAdd(body.MakeTuple(body.RealTupleGetItem(shape, i)), sizes)
    body.returns(body.call(head.name, body.ScalarAdd(i, 1), shape, longer))
    model.returns(g.Reshape(*g.inputs, g.call(head.name, 0, g.Shape(*g.inputs), ())))

    np.testing.assert_array_equal(load(model).predict(X)[0], X.reshape(3, 2))


def test_a_write_through_a_view_reaches_every_view_of_the_weight(load):
    model = Model(x=("float32", [2]))
    g, w = model.main, model.weight("w", X)
    before, row = g.Load(w), g.SelectExtView(w, 0, 1)
    g.InplaceAddExt(g.TupleGetItem(g.UnstackExtView(g.TransposeExtView(w, 0, 1), 0), 2), *g.inputs, 1)
    model.returns(before, g.Load(row))
    loaded, step = load(model), np.float32([[0, 0, 10], [0, 0, 20]])

    for run in range(2):
        old, new_row = loaded.predict(step[:, 2])
        np.testing.assert_array_equal(old, X + step * run)
        np.testing.assert_array_equal(new_row, (X + step * (run + 1))[1])


@pytest.mark.parametrize("reads_original", [False, True])
def test_a_write_to_a_chosen_tensor_is_never_lost(load, reads_original):
    model = Model(x=("float32", [2, 3]), n=("float32", []))
    g, (x, n) = model.main, model.main.inputs
    chosen = g.switch(g.Greater(n, ZERO), (identity(model, "a"), x), (identity(model, "b"), g.Neg(x)))
    g.InplaceMuls(chosen, 2)
    model.returns(g.Load(x if reads_original else chosen))

    if reads_original:
        with pytest.raises(UnsupportedError, match="under another name"):
            load(model).predict([X, ONE])
    else:
        np.testing.assert_array_equal(load(model).predict([X, ONE])[0], X * 2)


def test_channels_last_layers_match_channels_first_ones(load):
    """MindSpore runs NHWC only on a GPU. Sizes are spelt as its primitives spell them."""
    rng = np.random.default_rng(0)
    x, w, vector = (rng.random(shape, np.float32) for shape in ((1, 4, 7, 6), (4, 4, 3, 2), (4,)))
    model = Model(x=("float32", x.shape))
    g = model.main

    def layers(format, order):
        def arranged(sizes):
            return tuple(sizes[axis] for axis in order)

        filters, y = w.transpose(order), g.Transpose(*g.inputs, order)
        y = g.Conv2D(y, filters, stride=(1, 1, 2, 1), pad_mode="same", format=format)
        y = g.TupleGetItem(g.BatchNorm(g.BiasAdd(y, vector, format=format), *[vector] * 4, format=format), 0)
        y = g.MaxPool(y, kernel_size=arranged((1, 1, 2, 3)), strides=arranged((1, 1, 1, 2)), format=format)
        y = g.AvgPool(y, kernel_size=arranged((1, 1, 2, 1)), strides=(1, 1, 1, 1), pad_mode="SAME", data_format=format)
        return g.Conv2DTranspose(y, filters, arranged((1, 4, 7, 3)), stride=arranged((1, 1, 2, 1)), format=format)

    model.returns(layers("NCHW", (0, 1, 2, 3)), layers("NHWC", (0, 2, 3, 1)))
    first, last = load(model).predict(x)

    np.testing.assert_allclose(last.transpose(0, 3, 1, 2), first, rtol=1e-5)


def test_strided_slice_honours_ellipsis_and_new_axis_masks(load):
    """MindSpore's own CPU kernel does not, so it cannot be the judge."""
    x = np.arange(120, dtype=np.float32).reshape(2, 3, 4, 5)
    model = Model(x=("float32", x.shape))
    masks = {"ellipsis_mask": 2, "new_axis_mask": 4, "shrink_axis_mask": 1, "end_mask": 8}
    model.returns(model.main.StridedSlice(*model.main.inputs, (-1, 0, 0, 3), (0, 0, 0, 0), (1, 1, 1, -2), **masks))

    np.testing.assert_array_equal(load(model).predict(x)[0], x[-1, ..., None, 3::-2])


def test_layers_that_only_accelerators_run(load):
    x = np.random.default_rng(0).random((2, 3, 2, 2), np.float32)
    model = Model(x=("float32", x.shape))
    g, gamma, beta = model.main, X[0], X[1]
    normalised = g.TupleGetItem(g.InstanceNorm(*g.inputs, gamma, beta, beta, beta, epsilon=0.5), 0)
    model.returns(g.DepthwiseConv2dNative(*g.inputs, X.reshape(2, 3, 1, 1)), normalised)

    depthwise, instance = load(model).predict(x)

    np.testing.assert_allclose(depthwise, x.repeat(2, 1) * X.T.reshape(6, 1, 1), rtol=1e-6)
    standard = (x - x.mean((2, 3), keepdims=True)) / np.sqrt(x.var((2, 3), keepdims=True) + 0.5)
    np.testing.assert_allclose(instance, standard * gamma[:, None, None] + beta[:, None, None], rtol=1e-5)


def test_erfc_keeps_its_precision_in_the_tail(load):
    model, x = Model(x=("float32", [4])), np.float32([-3, 0.5, 5, 9])
    model.returns(model.main.Erfc(*model.main.inputs))

    np.testing.assert_allclose(load(model).predict(x)[0], list(map(math.erfc, x)), rtol=1e-6)


@pytest.mark.parametrize("has_sorter", [False, True])
def test_searching_a_sorted_sequence_does_not_compare_every_pair(load, has_sorter):
    x, values = np.random.default_rng(0).standard_normal((2, 100_000), np.float32)
    model = Model(x=("float32", [100_000]), values=("float32", [10, 10_000]))
    model.returns(model.main.SearchSorted(*model.main.inputs, *[np.argsort(x)] * has_sorter))

    (places,) = load(model).predict([x if has_sorter else np.sort(x), values.reshape(10, -1)])
    np.testing.assert_array_equal(places.ravel(), np.searchsorted(np.sort(x), values))


def test_rms_norm_takes_half_precision_numbers_whose_squares_would_overflow(load):
    model = Model(x=("float16", [2]))
    g = model.main
    model.returns(g.TupleGetItem(g.RmsNorm(*g.inputs, np.float16([2, 3])), 0))

    np.testing.assert_array_equal(load(model).predict(np.float16([300, -300]))[0], [2, -3])


def test_a_result_that_differs_from_the_recorded_shape_is_refused(load):
    model = Model(x=("float32", [2, 3]))
    y = model.main.ReLU(*model.main.inputs)
    model.main.message.node[-1].attribute.add(name="shape", type=19, tensors=[described("float32", [3, 2])])
    model.returns(y)

    with pytest.raises(UnsupportedError, match=r"recorded the shape \[3, 2\]"):
        load(model).predict(X)
