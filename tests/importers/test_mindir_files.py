"""MindIR files of every layout open, and those that cannot be run are refused by name."""

import tracemalloc

import numpy as np
import pytest

import oarlock
from oarlock import FormatError, UnsupportedError
from oarlock.formats.files import FileBlob, MemoryBlob
from oarlock.formats.mindir import looks_like_mindir, read_mindir
from oarlock.formats.mindir.records import Recorded, Token
from oarlock.formats.mindir.schema import SCHEMA, Kind
from oarlock.importers.mindir import open_mindir
from tests.importers.mindir_files import Model, described, scaling_model, tensor

WEIGHTS = np.arange(6, dtype=np.float32)


def scaled_ones(path, weights=WEIGHTS):
    return oarlock.load(path, device="reference").predict(np.ones_like(weights))[0]


def external_model(location, offset=64):
    return scaling_model(WEIGHTS, raw_data=None, external_data={"location": location, "offset": offset, "length": 24})


def write_weights(path):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(b"\x01".ljust(64, b"\0") + WEIGHTS.tobytes())


def test_large_weights_and_constants_stay_in_the_file(tmp_path):
    large = np.random.default_rng(0).random(2**20, np.float32)
    model = Model(x=("float32", large.shape))
    model.returns(model.main.Add(model.main.Mul(*model.main.inputs, model.weight("w", large)), large[::-1]))
    path = model.save(tmp_path / "large.mindir")

    tracemalloc.start()
    read_mindir(FileBlob(path))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert peak < large.nbytes / 10
    np.testing.assert_array_equal(scaled_ones(path, large), large + large[::-1])


@pytest.mark.parametrize("location", ["m_variables/data_0", "m_variables\\data_0", "./m_variables/data_0"])
def test_external_weights_are_found_beside_the_model(tmp_path, location):
    write_weights(tmp_path / "m_variables" / "data_0")

    np.testing.assert_array_equal(scaled_ones(external_model(location).save(tmp_path / "m_graph.mindir")), WEIGHTS)


def test_release_1_5_finds_split_weights_by_the_name_of_the_file(tmp_path):
    model = Model(x=("float32", [6]))
    model.message.ir_version = "0.1.0"
    product = {"input": ["main:x", "main:w"], "output": ["main:y"], "op_type": "Mul"}
    recorded = {"ref_attr_name": "shape:shape1,", "tensors": [described("float32", [6])]}
    model.main.message.node.add(**product, attribute=[recorded])
    model.main.returns("main:y")
    path = model.save(tmp_path / "m_graph.mindir")
    with pytest.raises(FormatError, match="_variables folder"):
        scaled_ones(path)

    (tmp_path / "m_variables").mkdir()
    for n, name in enumerate(["main:unused", "main:w"]):
        part = SCHEMA.new("Graph", parameter=[tensor(WEIGHTS * n, name=name)])
        (tmp_path / "m_variables" / f"data_{n}").write_bytes(part.SerializeToString())

    np.testing.assert_array_equal(scaled_ones(path), WEIGHTS)


@pytest.mark.parametrize(
    "location", ["../outside", "inner/../../outside", "..\\outside", "{root}/outside", "link", "up/outside"]
)
def test_weights_cannot_lie_outside_the_models_folder(tmp_path, location):
    write_weights(tmp_path / "outside")
    folder = tmp_path / "model"
    (folder / "inner").mkdir(parents=True)
    (folder / "link").symlink_to(tmp_path / "outside")
    (folder / "up").symlink_to(tmp_path)
    if location in ("link", "up/outside") and not (folder / "link").is_symlink():
        pytest.skip("this system makes no symbolic links")

    with pytest.raises(FormatError, match="out of the model's folder"):
        oarlock.load(external_model(location.format(root=tmp_path)).save(folder / "m.mindir"))


@pytest.mark.parametrize(
    ("location", "offset", "message"),
    [("absent", 64, "cannot open"), ("data", 65, "truncated"), ("data", -1, "truncated"), ("", 0, "not a regular file"),
     ("a\0b", 0, "not a usable path")],
)  # fmt: skip
def test_external_weights_must_be_there(tmp_path, location, offset, message):
    write_weights(tmp_path / "data")

    with pytest.raises(FormatError, match=message):
        oarlock.load(external_model(location, offset).save(tmp_path / "m.mindir"))


def test_a_model_with_external_weights_cannot_come_from_bytes(tmp_path):
    with pytest.raises(FormatError, match="by its path"):
        oarlock.load_program(external_model("data").save(tmp_path / "m.mindir").read_bytes())


@pytest.mark.parametrize(("mark", "cipher"), [(0xD8, "AES-GCM"), (0xD9, "AES-CBC"), (0xDA, "SM4-CBC")])
def test_encrypted_files_are_told_from_damaged_ones(tmp_path, mark, cipher):
    data = bytes([mark, 0x5E, 0x3A, 0x7F]) + np.random.default_rng(0).bytes(200)
    (tmp_path / "m.mindir").write_bytes(data)

    assert looks_like_mindir(data)
    with pytest.raises(UnsupportedError, match=f"encrypted with {cipher}.*enc_key"):
        oarlock.load(tmp_path / "m.mindir")


@pytest.mark.parametrize(
    ("fields", "message"),
    [({"mind_ir_version": 4}, "revision 4"), ({"ir_version": "2.0"}, "'2.0'"), ({"little_endian": False}, "big-endian"),
     ({"graph": {"map_parameter": [{"name": "table"}]}}, "hash tables.*table")],
)  # fmt: skip
def test_unknown_kinds_of_model_are_refused(tmp_path, fields, message):
    model = scaling_model(WEIGHTS)
    model.message.MergeFrom(SCHEMA.new("Model", **fields))

    with pytest.raises(UnsupportedError, match=message):
        oarlock.load(model.save(tmp_path / "m.mindir"))


@pytest.mark.parametrize(
    ("fields", "error", "message"),
    [({"compression_type": 3}, UnsupportedError, "compressed"),
     ({"quant_params": [b""]}, UnsupportedError, "quantised"),
     ({"data_type": 18}, UnsupportedError, "int4"), ({"dims": [7]}, FormatError, "24 bytes"),
     ({"dims": [-2, -3]}, FormatError, "24 bytes"), ({"dims": [0, 2**62], "raw_data": b""}, FormatError, "0 bytes")],
)  # fmt: skip
def test_unusable_weights_are_refused_by_name(tmp_path, fields, error, message):
    with pytest.raises(error, match=f"the weight 'w'.*{message}"):
        oarlock.load(scaling_model(WEIGHTS, **fields).save(tmp_path / "m.mindir"))


@pytest.mark.parametrize(
    ("encoding", "expected"),
    [
        ({"ref_attr_name": "scalar:value0", "type": 7, "i": -3}, -3),
        ({"ref_attr_name": "scalar:value0", "type": Kind.BOOL, "i": 0}, False),
        ({"ref_attr_name": "scalar:value0", "type": Kind.DOUBLE, "d": 0.1}, 0.1),
        ({"ref_attr_name": "scalar:value0", "type": Kind.STRING, "s": b"same"}, "same"),
        ({"ref_attr_name": "scalar:Tuple[],"}, ()),
        ({"ref_attr_name": "scalar:List[value1,],", "type": Kind.FLOAT, "floats": [0.5]}, (0.5,)),
        ({"ref_attr_name": "scalar:Tuple[Tuple[value1,value2,],value3,],", "type": 7, "ints": [1, 2, 3]}, ((1, 2), 3)),
        ({"ref_attr_name": "type:value0", "type": Kind.TENSORS, "tensors": [{"data_type": 10}]}, np.dtype("float16")),
        ({"ref_attr_name": "Monad:UMonad"}, Token()),
        ({"ref_attr_name": "none"}, None),
    ],
)
def test_release_1_5_encodes_values_in_its_own_way(tmp_path, encoding, expected):
    model = scaling_model(WEIGHTS)
    name = model.main.constant(encoding)

    found = read_mindir(FileBlob(model.save(tmp_path / "m.mindir"))).constants[name]

    assert (found, type(found)) == (expected, type(expected))


def test_release_1_5_records_nested_result_types(tmp_path):
    model = scaling_model(WEIGHTS)
    tensors = [described("float32", [2, -1]), described("int32", [])]
    model.main.message.node[0].attribute.add(ref_attr_name="shape:Tuple[shape1,Tuple[shape2,],],", tensors=tensors)

    node = read_mindir(FileBlob(model.save(tmp_path / "m.mindir"))).main.nodes[0]

    assert node.type == (Recorded(np.dtype("float32"), (2, None)), (Recorded(np.dtype("int32"), ()),))


def test_all_unknown_operators_and_attributes_are_listed_at_once(tmp_path):
    model = Model(x=("float32", [2]))
    g, inner = model.main, model.function("inner", "x")
    inner.returns(inner.Zeta(*inner.inputs))
    model.returns(g.Eig(g.ReLU(g.call(inner.name, *g.inputs), leak=0.5)))

    with pytest.raises(UnsupportedError, match=r"Eig \(first at.*ReLU \(unknown attributes \['leak'\].*Zeta"):
        oarlock.load(model.save(tmp_path / "m.mindir"))


def test_no_function_may_have_the_main_graphs_name(tmp_path):
    model = scaling_model(WEIGHTS)
    twin = model.function("main", "x")
    twin.returns(*twin.inputs)

    with pytest.raises(FormatError, match="defines the graph 'main' twice"):
        oarlock.load(model.save(tmp_path / "m.mindir"))


def test_every_truncation_is_a_format_error(tmp_path):
    data = scaling_model(np.ones(5000, np.float32)).save(tmp_path / "m.mindir").read_bytes()

    for size in [*range(300), *range(300, len(data) - 300, 97), *range(len(data) - 300, len(data))]:
        with pytest.raises(FormatError):
            open_mindir(MemoryBlob(data[:size], "cut"))
