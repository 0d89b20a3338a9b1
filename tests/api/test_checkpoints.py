"""`Scope.save`, `Scope.load` and `Scope.save_pdiparams`."""

import errno
import itertools
import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy

import oarlock
from oarlock import FormatError, InputError, UnsupportedError
from oarlock.formats.checkpoint import write_checkpoint
from tests.api.classifier import FIXTURES, MAIN, MODEL, batch, contents, recorded, trainer
from tests.importers.paddle_programs import program_desc, variable

VERSION_1 = FIXTURES / "version-1.safetensors"  # Never write this file again: users have others like it.


def scope_of(**arrays):
    scope = oarlock.Scope()
    scope.update(arrays)
    return scope


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a 检查点.safetensors"


@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_a_resumed_run_continues_bit_for_bit_dropout_included(path, device):
    whole, resumed = trainer(seed=1, device=device), trainer(seed=2, device=device)
    for step in range(3):
        whole.run(batch(step))
    whole.scope.save(path)
    resumed.run(batch(9))
    resumed.scope.load(path)
    for step in range(3, 6):
        np.testing.assert_equal(resumed.run(batch(step), "loss"), whole.run(batch(step), "loss"))
    assert contents(resumed.scope) == contents(whole.scope)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int16", "int32", "int64", "float16", "float32", "float64"])
def test_every_dtype_and_shape_comes_back(path, dtype):
    shapes = (), (1,), (0, 3), (2, 3, 4)
    saved = scope_of(**{f"名 {s}": np.arange(np.prod(s)).reshape(s).T.astype(dtype) for s in shapes})
    saved.save(path)
    loaded = oarlock.Scope()
    loaded.load(str(path))
    assert contents(loaded) == contents(saved)
    np.testing.assert_equal(safetensors.numpy.load_file(path), dict(saved))


def test_a_version_1_checkpoint_opens():
    scope = oarlock.Scope()
    scope.load(VERSION_1)
    expected = scope_of(weight=np.arange(6, dtype="float32").reshape(2, 3) / 4, step=np.int64(7), mask=[True, False])
    assert contents(scope) == contents(expected)
    assert scope["@random"].tolist() == [42, 3]


def test_a_child_saves_its_parents_variables_and_loads_them_where_they_live(path):
    parent = scope_of(shared=[1.0, 2.0])
    child = parent.child()
    child["own"] = [3, 4]
    child.save(path)
    parent["shared"] = [0.0, 0.0]
    child.load(path)
    assert (parent["shared"].tolist(), "own" in parent) == ([1.0, 2.0], False)


@pytest.mark.parametrize("dtype", ["float64", "float16", "int64"])
def test_a_weight_that_was_assigned_in_another_dtype_is_saved_in_the_programs(path, dtype):
    executor, fresh = trainer(), trainer(seed=1)
    executor.scope["input.b"] = np.arange(8, dtype=dtype)
    executor.scope.save(path)
    np.testing.assert_array_equal(safetensors.numpy.load_file(path)["input.b"], np.arange(8, dtype="f4"), strict=True)
    fresh.scope.load(path)
    assert fresh.run(batch(0), "loss") == executor.run(batch(0), "loss")


@pytest.mark.parametrize("dtype", ["float64", "int64"])
def test_a_checkpoint_that_holds_a_weight_in_another_dtype_opens_whole(path, dtype):
    executor, fresh, bias = trainer(), trainer(seed=1), (np.arange(8) / 3).astype(dtype)
    executor.run(batch(0))
    write_checkpoint(path, {**executor.scope, "@random": executor.scope["@random"], "input.b": bias})
    executor.scope["input.b"] = bias.astype("float32")
    fresh.scope.load(path)
    assert contents(fresh.scope) == contents(executor.scope)
    assert fresh.run(batch(1), "loss") == executor.run(batch(1), "loss")


def test_a_weight_that_was_assigned_before_there_was_an_executor_is_no_obstacle(path):
    trainer().scope.save(path)
    scope = scope_of(**{"input.b": np.ones(8)})
    oarlock.Executor(oarlock.load_program(MAIN), scope=scope)
    scope.load(path)
    assert contents(scope) == contents(trainer().scope)


def test_floats_are_not_loaded_into_a_programs_integers(path):
    main = oarlock.load_program(program_desc(([variable("count", dtype="int64", persistable=True)], [])))
    scope_of(count=[0.5, 1.5]).save(path)
    scope = oarlock.Executor(main).scope
    with pytest.raises(InputError, match="does not fit this scope: variable 'count' must be int64"):
        scope.load(path)
    assert not scope


def test_a_scalar_that_was_set_from_python_still_fits(path):
    scope_of(rate=0.5).save(path)
    scope = scope_of(rate=np.ones(1, "float32"))
    scope.load(path)
    assert scope["rate"] == 0.5


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({}, "it lacks 'b'"),
        ({"b": np.zeros((3, 2))}, r"'b' is float64\[3, 2\], not float64\[2, 3\]"),
        ({"b": np.zeros((2, 3), "int64")}, "'b' is int64"),
    ],
)
def test_a_checkpoint_that_does_not_fit_changes_nothing(path, other, message):
    scope_of(a=np.zeros(2), c=np.zeros(2), **other).save(path)
    scope = scope_of(a=np.ones(2), b=np.ones((2, 3)))
    before = contents(scope)
    with pytest.raises(InputError, match=message):
        scope.load(path)
    assert contents(scope) == before


def test_any_truncation_or_changed_bit_is_noticed(path):
    data, scope = VERSION_1.read_bytes(), oarlock.Scope()
    changed = [data[:n] + bytes([data[n] ^ 1 << n % 8]) + data[n + 1 :] for n in range(len(data))]
    for damaged in (*changed, *(data[:n] for n in range(len(data))), data + b"\0"):
        path.write_bytes(damaged)
        with pytest.raises((FormatError, UnsupportedError), match="safetensors"):
            scope.load(path)
        assert not scope


def test_a_header_with_anything_in_any_place_is_refused(path):
    """The added tensor takes any shape that has a 0. If nothing else refuses a file, its checksum does."""
    data = VERSION_1.read_bytes()
    end = 8 + int.from_bytes(data[:8], "little")
    dtypes = ["BF16", "F8_E4M3", "F4", "C64", "U64", "BOOL", "", "\ud800"]
    lists = [[], [0, 0], [-1], [0, 2**62], [0, 2**64 - 1], [2**32] * 3, [1] * 70, [0] * 70, [1.5], [[0]], [16, 8]]
    for odd in (*dtypes, *lists, None, True, 2**64, {}):
        places = itertools.product(["__metadata__", "step", "empty"], ["dtype", "shape", "data_offsets", None])
        for name, key in places:
            header = json.loads(data[8:end]) | {"empty": {"dtype": "F32", "shape": [0], "data_offsets": [0, 0]}}
            header[name] = header[name] | {key: odd} if key else odd
            text = json.dumps(header).encode()
            path.write_bytes(len(text).to_bytes(8, "little") + text + data[end:])
            with pytest.raises(FormatError):
                oarlock.Scope().load(path)


@pytest.mark.parametrize("z", [np.complex64([[1 + 2j, 3]]), np.array(-1j), np.zeros((0, 2), np.complex64)])
def test_complex_tensors_come_back_as_they_were(path, z):
    write_checkpoint(path, {"z": z})
    scope = oarlock.Scope()
    scope.load(path)
    np.testing.assert_array_equal(scope["z"], z, strict=True)


def test_other_files_are_refused(path):
    scope = oarlock.Scope()
    for other, message in [(path, "cannot open"), (path.parent, "not a regular file"), (MODEL, "not a checkpoint")]:
        with pytest.raises(FormatError, match=message):
            scope.load(other)
    path.write_bytes(safetensors.numpy.save({"a": np.ones(1)}))
    with pytest.raises(FormatError, match="not an oarlock checkpoint"):
        scope.load(path)
    path.write_bytes(safetensors.numpy.save({"a": np.ones(1)}, {"oarlock.checkpoint": "2"}))
    with pytest.raises(UnsupportedError, match=r"version '2'.*upgrade"):
        scope.load(path)


@pytest.mark.parametrize("name", ["__metadata__", "\ud800"], ids=["reserved", "not text"])
def test_a_name_that_the_format_cannot_hold_is_refused(path, name):
    with pytest.raises(InputError, match="cannot save"):
        scope_of(**{name: 1}).save(path)


def test_a_place_that_cannot_be_written_is_named(tmp_path):
    for place in (tmp_path, tmp_path / "no" / "folder", "a\0b"):
        with pytest.raises(FormatError, match="cannot write"):
            scope_of(a=1).save(place)


def test_a_full_disk_leaves_the_old_checkpoint_and_no_litter(path, monkeypatch):
    def no_space(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    shutil.copy(VERSION_1, path)
    monkeypatch.setattr(os, "fsync", no_space)
    with pytest.raises(FormatError, match="No space left"):
        scope_of(a=1).save(path)
    assert (path.read_bytes(), list(path.parent.iterdir())) == (VERSION_1.read_bytes(), [path])


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
@pytest.mark.parametrize("is_killed", [False, True])
def test_a_write_that_stops_halfway_leaves_the_old_checkpoint(path, is_killed):
    script = f"""
import os, resource, signal, sys, numpy, oarlock, oarlock.formats.checkpoint
scope = oarlock.Scope()
scope["a"] = numpy.ones(10_000)
signal.signal(signal.SIGXFSZ, lambda *_: {is_killed} and os.kill(os.getpid(), signal.SIGKILL))
resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, 40_000))
scope.save(sys.argv[1])
"""
    shutil.copy(VERSION_1, path)
    child = subprocess.run([sys.executable, "-c", script, path], capture_output=True)
    assert child.returncode == -9 if is_killed else b"FormatError: cannot write" in child.stderr
    assert path.read_bytes() == VERSION_1.read_bytes()
    assert [draft.stat().st_size for draft in path.parent.glob(".*")] == [40_000] * is_killed
    scope_of(a=1).save(path)  # What is left does not stand in the way.


@pytest.mark.skipif(sys.platform == "win32", reason="needs links and modes")
def test_saving_keeps_a_link_and_the_files_mode(path, tmp_path):
    path.touch(0o600)
    (link := tmp_path / "latest").symlink_to(path)
    scope_of(a=1).save(link)
    assert link.is_symlink() and path.stat().st_size and path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("suffix", [".pdmodel", ".json"])
def test_pdiparams_are_byte_for_byte_what_paddle_writes(path, suffix):
    model = MODEL.with_suffix(suffix)
    scope = oarlock.load(model).scope.child()
    scope["unrelated"], scope["input.w"] = 1, scope["input.w"].astype("float64")
    scope.save_pdiparams(path, oarlock.load_program(model))
    assert path.read_bytes() == MODEL.with_suffix(".pdiparams").read_bytes()


def test_trained_weights_go_into_the_inference_model(path):
    executor = trainer()
    for step in range(60):
        executor.run(batch(step))
    executor.scope.save_pdiparams(path, oarlock.load_program(MODEL))
    x, labels = batch(99).values()
    _, classes = oarlock.load(MODEL, path).predict([x, np.zeros((1, 1), "int64")])
    assert (classes == labels[:, 0]).mean() > 0.8
    assert not np.allclose(oarlock.load(MODEL, path).predict(recorded()[0])[0], recorded()[1][0])


def test_pdiparams_need_every_variable_in_its_shape(path):
    scope, program = oarlock.load(MODEL).scope, oarlock.load_program(MODEL)
    scope["input.w"] = np.zeros((8, 4))
    with pytest.raises(InputError, match=r"'input\.w' has the wrong size"):
        scope.save_pdiparams(path, program)
    del scope["Output.b"]
    with pytest.raises(InputError, match=r"lacks: 'Output\.b'"):
        scope.save_pdiparams(path, program)
    with pytest.raises(InputError, match="is for a Paddle program"):
        scope.save_pdiparams(path, MODEL)
    assert not list(path.parent.iterdir())
