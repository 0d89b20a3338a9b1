"""Reading ONNX files: their tensors, their external data, and what is refused."""

import os
import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import oarlock
from oarlock import FormatError, InputError, UnsupportedError, limits
from oarlock.formats.onnx.tensors import dtype_of
from tests.onnx.files import assert_same, loaded, normal, parsed, saved

PRODUCT = "g (float[n,96] x) => (float[] y) { y = MatMul(x, w) }"
W, X = normal(96, 80), normal(2, 96)


def check(path):
    assert_same(oarlock.load(path, device="reference").predict(X), [X @ W])


def save_external(folder, **entries):
    folder.mkdir(exist_ok=True)
    model = parsed(PRODUCT, w=W)
    (tensor,) = model.graph.initializer
    (folder / "weights").write_bytes(bytes(16) + tensor.raw_data)
    tensor.ClearField("raw_data")
    tensor.data_location = tensor.EXTERNAL
    for key, value in {"location": "weights", "offset": "16", **entries}.items():
        tensor.external_data.add(key=key, value=value)
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    return folder / "m.onnx"


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("count", [3, 5000])
@pytest.mark.parametrize("code", [code for code in range(1, 17) if code != onnx.TensorProto.STRING])
def test_every_dtype_is_read_from_either_field(code, count, raw):
    array = (np.arange(count) - 1).astype(helper.tensor_dtype_to_np_dtype(code))
    model = parsed("g () => (y) { y = Identity(w) }")
    tensor = numpy_helper.from_array(array, "w") if raw else helper.make_tensor("w", code, [count], array)
    model.graph.initializer.append(tensor)
    (y,) = oarlock.load(model.SerializeToString(), device="reference").predict()
    assert y.dtype == dtype_of(code) and np.array_equal(y, array.astype(y.dtype))


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]], [1, 6], [[0, 3], [1, 2]]])
def test_a_sparse_initializer(indices):
    model = parsed("g () => (y) { y = Neg(w) }")
    parts = numpy_helper.from_array(np.float32([7, 8]), "w"), numpy_helper.from_array(np.int64(indices))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2, 3]))
    if np.max(indices) in (3, 6):
        with pytest.raises(FormatError, match="'w' has indices outside"):
            oarlock.load(model.SerializeToString())
    else:
        assert_same(oarlock.load(model.SerializeToString()).predict(), [[[0, -7, 0], [0, 0, -8]]])


@pytest.mark.parametrize("place", ["initializer", "float_data", "constant"])
def test_large_weights_stay_in_the_file(place, tmp_path):
    w, model = normal(96, 10000), parsed(PRODUCT)
    tensor = helper.make_tensor("w", 1, w.shape, w) if place == "float_data" else numpy_helper.from_array(w, "w")
    if place == "constant":
        model.graph.node.insert(0, helper.make_node("Constant", [], ["w"], value=tensor))
    else:
        model.graph.initializer.append(tensor)
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    oarlock.load_program(saved(PRODUCT, w=W))  # So that imports do not count.
    tracemalloc.start()
    try:
        program = oarlock.load_program(tmp_path / "m.onnx")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < w.nbytes / 4 and np.array_equal(oarlock.Executor(program).scope["w"], w)


def test_a_model_is_found_by_its_folder_or_prefix_and_with_its_external_data(tmp_path):
    for path in (save_external(tmp_path), tmp_path, tmp_path / "m"):
        check(path)
    with pytest.raises(InputError, match="names its own weights"):
        oarlock.load(tmp_path, tmp_path / "weights")
    with pytest.raises(FormatError, match="must be loaded by its path"):
        oarlock.load((tmp_path / "m.onnx").read_bytes())


@pytest.mark.parametrize(
    "entries, problem",
    [
        ({"location": "../outside"}, "leads out of the model's folder"),
        ({"location": "..\\outside"}, "leads out of the model's folder"),
        ({"location": "{}/outside"}, "leads out of the model's folder"),
        ({"location": "absent"}, "cannot open"),
        ({"location": "a\0b"}, "not a usable path"),
        ({"offset": "17"}, "truncated"),
        ({"offset": "-1"}, "truncated"),
        ({"offset": "x"}, "does not say where"),
        ({"length": "8"}, "has 8 bytes of data"),
    ],
)
def test_bad_external_data(entries, problem, tmp_path):
    (tmp_path / "outside").write_bytes(bytes(16) + W.tobytes())
    path = save_external(tmp_path / "model", **{key: value.format(tmp_path) for key, value in entries.items()})
    with pytest.raises(FormatError, match=problem):
        oarlock.load(path)


@pytest.mark.skipif(os.name == "nt", reason="links need a privilege")
def test_a_link_may_lead_only_to_where_the_model_really_lies(tmp_path):
    store, view = save_external(tmp_path / "store").parent, tmp_path / "view"
    view.mkdir()
    (view / "weights").symlink_to(store / "weights")
    (view / "linked.onnx").symlink_to(store / "m.onnx")
    (view / "copied.onnx").write_bytes((store / "m.onnx").read_bytes())
    check(view / "linked.onnx")
    with pytest.raises(FormatError, match="leads out"):
        oarlock.load(view / "copied.onnx")


def test_all_unknown_operators_and_attributes_are_listed_at_once():
    text = """g (float[2] x, bool c) => (float[] y) {
        a = com.example.Foo(x) b = Relu<leak=0.5>(a)
        y = If<then_branch = t () => (d) { d = TfIdfVectorizer(b) }, else_branch = e () => (f) { f = Neg(b, b) }>(c)
    }"""
    listing = r"Neg .*2 inputs.*Relu .*\['leak'\].*TfIdfVectorizer.*com.example.Foo .*custom ops: TfIdfVectorizer, com"
    with pytest.raises(UnsupportedError, match=listing):
        loaded(text)


@pytest.mark.parametrize(
    "text, opset, problem",
    [
        ("g (float[2] x) => (y) { y = Neg(x) }", 6, "is for opset 6"),
        ("g (float[2] x) => (y) { y = Neg(x) }", 99, "is for opset 99"),
        ("g (string[2] x) => (y) { y = Identity(x) }", 18, "'x' has the dtype string"),
        ("g (seq(float[2]) x) => (y) { y = SequenceLength(x) }", 18, "'x' is a sequence"),
        ("g (float[2] x) => (y) { y = Cast<to=17>(x) }", 19, "Cast.*float8e4m3fn"),
        ('g () => (y) <string[1] w={"a"}> { y = Shape(w) }', 18, "'w' has the dtype string"),
        ('g (float[2] x) => (y) { y = Gelu<approximate="fast">(x) }', 20, "'approximate'.*'fast'"),
        ("g (float[2] x) => (y) { y = local.f(x) } function f (a) => (b) { b = local.f(a) }", 18, "nests calls of 'f'"),
    ],
)
def test_what_is_refused_is_named(text, opset, problem):
    with pytest.raises(UnsupportedError, match=problem):
        loaded(text, opset)


@pytest.mark.parametrize(
    "nodes, problem",
    [
        ("y = Neg(z)", "uses 'z', but does not define it"),
        ("y = Neg(x) y = Abs(x)", "defines 'y' twice"),
        ("y = Neg(z) z = Neg(y)", "depend on themselves"),
        ("y = Add(x)", "Add.*lacks 'b'"),
        ("y = Concat<axis=3>(x, x)", "Concat.*axis 3"),
        ('y = Flatten<axis="a">(x)', "expected a number"),
    ],
)
def test_damage_is_named(nodes, problem):
    with pytest.raises(FormatError, match=problem):
        loaded(f"g (float[2] x) => (y) {{ {nodes} }}")


def test_every_truncation_is_a_format_error():
    data = saved("g (float[2] x) => (y) { y = Add(x, w) }", w=normal(2))
    for length in range(data.index(b"\x42\x04\x0a\x00\x10\x12") + 1):  # Up to the opset.
        with pytest.raises(FormatError):
            oarlock.load(data[:length])


def test_functions_cannot_multiply_past_the_limit(monkeypatch):
    monkeypatch.setattr(limits, "MOST_OPS", 1000)
    doubling = "".join(
        f"function f{n} (a) => (c) {{ b = local.f{n + 1}(a) c = local.f{n + 1}(b) }}\n" for n in range(60)
    )
    with pytest.raises(UnsupportedError, match="more than 1000 ops"):
        loaded(f"g (float[2] x) => (y) {{ y = local.f0(x) }} {doubling} function f60 (a) => (b) {{ b = Neg(a) }}")


@pytest.mark.parametrize(
    "node, problem",
    [
        ('Loop<body = b (i, c) => (c, z) {{ z = {} }}>("", a)', "nests loops more than 8 deep"),
        ("If<then_branch = t () => (z) {{ z = {} }}, else_branch = e () => (a) {{ }}>(a)", "nests blocks more than 48"),
    ],
)
def test_functions_cannot_nest_past_the_limits(node, problem):
    depth = 9 if "Loop" in node else 50
    nested = "".join(f"function f{n} (a) => (b) {{ b = {node.format(f'local.f{n + 1}(a)')} }}\n" for n in range(depth))
    with pytest.raises(UnsupportedError, match=problem):
        loaded(f"g (bool x) => (y) {{ y = local.f0(x) }} {nested}")
