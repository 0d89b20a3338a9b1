"""Finding and reading Paddle's files, whole and damaged."""

import codecs
import contextlib
import io
import json
import pickle
import random
import tarfile
import zipfile

import numpy as np
import pytest

import oarlock
from oarlock import FormatError, InputError, OarlockError, UnsupportedError
from oarlock.importers import open_source
from tests.importers.paddle_programs import RECORDED, edited_pir, inference, op, record, variable

LEGACY, PIR = RECORDED["legacy-dense"], RECORDED["pir-dense"]
both_formats = pytest.mark.parametrize("case", [LEGACY, PIR], ids=["legacy", "pir"])


def load(*where):
    return oarlock.load(*where, device="reference")


def adding(name="w", **declared):
    variables = [variable("x"), variable("y"), variable(name, persistable=True, **declared)]
    return inference(variables, [op("elementwise_add", {"X": "x", "Y": name}, {"Out": "y"})])


@both_formats
def test_a_model_is_named_by_its_file_folder_or_prefix(case, tmp_path):
    path = case.write(tmp_path / "模型 v1.0", "net.best")
    (path.parent / "config.json").write_text('{"labels": []}')
    (path.parent / "net.best.pdiparams.info").write_bytes(pickle.dumps({}))
    for name in (path, str(path), path.parent, path.with_name("net.best")):
        case.check(load(name))


@both_formats
@pytest.mark.parametrize("name", ["MODEL.PDMODEL", "model.JSON", "model", "model.onnx"])
def test_the_format_is_told_from_the_content(case, name, tmp_path):
    path = case.write(tmp_path).rename(tmp_path / name)
    (tmp_path / "model.pdiparams").rename(tmp_path / "Model.PDIPARAMS")
    case.check(load(path))


@both_formats
def test_weights_can_be_given_apart(case, tmp_path):
    path = case.write(tmp_path)
    params = (tmp_path / "model.pdiparams").rename(tmp_path / "other.bin")
    for model, weights in [(path, params), (case.program, params), (path, case.params)]:
        case.check(load(model, weights))
    for model in (path, case.program):
        with pytest.raises(FormatError, match="needs weights"):
            load(model)
    assert not open_source(path, with_weights=False).weights


@pytest.mark.parametrize("combined", [True, False])
def test_paddle_1_folders(combined, tmp_path):
    (tmp_path / "__model__").write_bytes(LEGACY.program)
    weights = open_source(LEGACY.program, LEGACY.params).weights
    files = {"__params__": LEGACY.params} if combined else {name: record(w.read()) for name, w in weights.items()}
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    LEGACY.check(load(tmp_path))
    LEGACY.check(load(tmp_path / "__model__"))


def test_a_folder_must_hold_one_model(tmp_path):
    with pytest.raises(FormatError, match="holds no"):
        load(tmp_path)
    with pytest.raises(FormatError, match="does not exist"):
        load(tmp_path / "absent")
    LEGACY.write(tmp_path, "det"), PIR.write(tmp_path, "rec")
    with pytest.raises(FormatError, match=r"several models.*det\.pdmodel, rec\.json"):
        load(tmp_path)


@pytest.mark.parametrize("name", [None, 3, ["model"], "a\0b", "x" * 5000])
def test_impossible_names_are_refused(name):
    with pytest.raises((InputError, FormatError)):
        open_source(name)


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: ("\n" + text).replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-16"),
    ],
    ids=["bom", "crlf", "utf-16"],
)
def test_json_may_be_reformatted(encode, tmp_path):
    PIR.write(tmp_path).write_bytes(encode(json.dumps(json.loads(PIR.program), indent=1, sort_keys=True)))
    PIR.check(load(tmp_path))


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_pir_versions(version):
    PIR.check(load(edited_pir("dense", lambda document, _: document["base_code"].update(version=version)), PIR.params))


def test_pir_without_training_flags():
    def strip(document, ops):
        document["base_code"]["trainable"] = False
        for each in ops:
            each.pop("OA", None)

    case = RECORDED["pir-recurrent"]
    case.check(load(edited_pir("recurrent", strip), case.params))


def test_versions_from_the_future_are_refused():
    with pytest.raises(UnsupportedError, match="PIR version 5"):
        load(edited_pir("dense", lambda document, _: document["base_code"].update(version=5)), PIR.params)
    with pytest.raises(UnsupportedError, match=r"Paddle 4\.1\.0"):
        load(inference([variable("x"), variable("y")], [], version=4_001_000))


def archive(kind):
    data = io.BytesIO()
    if kind == "zip":
        with zipfile.ZipFile(data, "w") as file:
            file.writestr("model.pdmodel", "")
    else:
        with tarfile.open(fileobj=data, mode=kind) as file:
            file.addfile(tarfile.TarInfo("model.pdmodel"))
    return data.getvalue()


FOREIGN = {
    "empty": b"",
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n",
    "pickle": pickle.dumps({"w": 1}, 2),
    "zip": archive("zip"),
    "tar archive": archive("w"),
    "compressed": archive("w:gz"),
    "ONNX Runtime": b"\x14\x00\x00\x00ORTM" + bytes(40),
    "Paddle Lite": b"\x02\x00v2.12" + bytes(40),
    "MindSpore Lite": b"\x24\x00\x00\x00MSL2" + bytes(40),
    "MindSpore checkpoint": b"\x0a\x1e\x0a\x09fc.weight\x12\x11\x08\x01\x12\x07Float32\x1a\x04" + bytes(4),
    "web page": b"<!DOCTYPE html><html>Not found</html>",
    "weights but no program": LEGACY.params,
    "JSON, but not": b'{"labels": []}',
    "not a Paddle": b"some notes",
}


@pytest.mark.parametrize("kind", FOREIGN)
def test_foreign_files_are_refused_by_name(kind, tmp_path):
    (tmp_path / "m.pdmodel").write_bytes(FOREIGN[kind])
    with pytest.raises(FormatError, match=rf"m\.pdmodel .*{kind}"):
        load(tmp_path / "m.pdmodel")


@pytest.mark.parametrize("kind", ["Git LFS", "pickle", "zip"])
def test_foreign_weights_are_refused_by_name(kind):
    with pytest.raises(FormatError, match=kind):
        load(LEGACY.program, FOREIGN[kind])


@pytest.mark.parametrize(
    "params, cause",
    [
        (b"", "ends after 0 of 1 tensors"),
        (record(np.zeros(3, np.float32)), r"'w' should be float32\[2\], but is float32\[3\]"),
        (record(np.zeros((2, 1), np.float32)), r"but is float32\[2, 1\]"),
        (record(np.zeros(2, np.int32)), r"but is int32\[2\]"),
        (record(np.zeros(2, np.float32)) * 2, "bytes are left"),
        (record(np.zeros(2, np.float32))[:-1], "truncated"),
        (LEGACY.program, "no tensor where 'w' should be"),
    ],
    ids=["none", "size", "rank", "dtype", "extra", "short", "program"],
)
def test_weights_must_match_the_program(params, cause):
    with pytest.raises(FormatError, match=cause):
        load(adding(), params)


def test_an_unsupported_dtype_is_named():
    weight = variable("w", persistable=True)
    weight["type"]["tensor"]["desc"]["dtype"] = 32  # An 8-bit float.
    with pytest.raises(UnsupportedError, match=r"'w'.*dtype number 32"):
        open_source(inference([variable("x"), weight, variable("y")], []), with_weights=False)


@pytest.mark.parametrize("name", ["../w", "a/../../w", "..\\w", "C:w", "{outside}/w"])
def test_a_variable_cannot_name_a_file_outside_the_folder(name, tmp_path):
    (tmp_path / "w").write_bytes(record(np.zeros(2, np.float32)))
    (tmp_path / "model" / "a").mkdir(parents=True)
    (tmp_path / "model" / "__model__").write_bytes(adding(name.format(outside=tmp_path)))
    with pytest.raises(FormatError, match="outside its folder"):
        load(tmp_path / "model", tmp_path / "model")
    with pytest.raises(FormatError, match=r"outside its folder|needs weights"):
        load(tmp_path / "model")


@both_formats
def test_truncated_files_are_refused(case):
    for length in range(0, len(case.program) - 100, len(case.program) // 60):
        with pytest.raises(FormatError):
            load(case.program[:length], case.params)
    for length in range(0, len(case.params), 13):
        with pytest.raises(FormatError):
            load(case.program, case.params[:length])


def survives(case, program, params):
    """Anything but a result or an OarlockError fails the test. Gives whether there was a result."""
    with contextlib.suppress(OarlockError):
        return bool(load(program, params).predict(case.runs[0][0]))
    return False


@pytest.mark.parametrize("name", ["legacy-dense", "legacy-branches", "legacy-pooling", "legacy-recurrent", "pir-dense"])
def test_corrupted_bytes_give_a_result_or_a_clear_error(name):
    case, rng = RECORDED[name], random.Random(0)

    def corrupted(data):
        at = rng.randrange(len(data))
        return data[:at] + bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :]

    outcomes = {survives(case, corrupted(case.program), case.params) for _ in range(80)}
    outcomes |= {survives(case, case.program, corrupted(case.params)) for _ in range(20) if case.params}
    assert outcomes == {True, False}


def places(item):
    for key, child in item.items() if isinstance(item, dict) else enumerate(item):
        yield item, key
        if isinstance(child, dict | list):
            yield from places(child)


@pytest.mark.parametrize("name", ["dense", "branches", "pooling", "recurrent", "resizing", "convolutions"])
def test_json_of_the_wrong_form_gives_a_result_or_a_clear_error(name):
    case, rng = RECORDED[f"pir-{name}"], random.Random(0)

    def change(document, _):
        parent, key = rng.choice(list(places(document)))
        parent[key] = rng.choice([None, True, -1, 0, 1, 3, 2**70, 0.5, "", "1.if", [], [[]], {}])

    assert {survives(case, edited_pir(name, change), case.params) for _ in range(60)} == {True, False}


def test_a_number_that_no_float_can_hold_is_damage():
    def change(document, ops):
        ops[-1]["A"].append({"N": "scale", "AT": {"#": "0.a_f64", "VD": 10**400}})

    with pytest.raises(FormatError, match="damaged near op"):
        load(edited_pir("dense", change), PIR.params)


def test_lists_cannot_double_at_every_op():
    def change(document, ops):
        number = ops[-1]["I"][0]["%"]
        for result in range(1000, 1064):
            made = {"%": result, "TT": {"#": "0.t_vec", "D": []}}
            ops.append({"#": "0.combine", "I": [{"%": number}] * 2, "O": [made]})
            number = result

    with pytest.raises(FormatError, match=r"builtin\.combine.*wrong operands"):
        load(edited_pir("dense", change), PIR.params)


def test_deep_nesting_is_refused():
    with pytest.raises(FormatError):
        load(b'{"a":' * 100_000)
    for depth, cause in [(2000, "nests blocks"), (40, "nests loops")]:
        blocks = [([], [op("while", {"Condition": "x"}, {}, sub_block=n + 1)]) for n in range(depth)]
        with pytest.raises(UnsupportedError, match=cause):
            load(inference([variable("x"), variable("y")], blocks[0][1], *blocks[1:], ([], []))).predict(np.zeros(2))


@pytest.mark.parametrize("block", [0, 7])
def test_a_block_must_exist_and_cannot_contain_itself(block):
    with pytest.raises(FormatError, match=f"block {block}"):
        load(inference([variable("x"), variable("y")], [op("while", {"Condition": "x"}, {}, sub_block=block)]))
