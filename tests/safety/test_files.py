"""Files in odd places, and files that change under a loaded model. tests/importers has odd names and encodings."""

import gc
import os
import sys
import weakref
import zipfile
from functools import lru_cache

import numpy as np
import pytest

import oarlock
from oarlock import FormatError
from oarlock.formats.arrays import read_arrays
from oarlock.ir.graph import Node
from tests.importers.paddle_programs import record
from tests.safety.models import PARAMS, WEIGHTS, check, finish, rows, save, start

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX's files")
devices = pytest.mark.parametrize("device", ["cpu", "reference"])


def truncate(path):
    os.truncate(path, 100)


def overwrite(path):
    later = path.stat().st_mtime_ns + 10**9
    path.write_bytes(record(-WEIGHTS))
    os.utime(path, ns=(later, later))


def replace(path):
    path.with_name("new").write_bytes(record(-WEIGHTS))
    path.with_name("new").replace(path)


@posix
@devices
@pytest.mark.parametrize("change", [replace, os.remove])
def test_a_model_keeps_its_weights_when_their_name_goes_to_another_file(change, device, tmp_path):
    model = oarlock.load(save(tmp_path), device=device)
    change(tmp_path / "net.pdiparams")
    truncate(tmp_path / "net.pdmodel")

    check(model)
    np.testing.assert_array_equal(model.scope["w"], WEIGHTS)


@devices
@pytest.mark.parametrize("change", [truncate, overwrite])
def test_weights_that_are_rewritten_in_place_are_never_used(change, device, tmp_path):
    model = oarlock.load(save(tmp_path), device=device)
    check(model)
    change(tmp_path / "net.pdiparams")

    check(model)
    with pytest.raises(FormatError, match="has changed since it was loaded"):
        model.scope["w"]


@pytest.mark.parametrize("change", [truncate, overwrite])
def test_a_change_before_the_weights_are_packed_is_an_error_every_time(change, tmp_path):
    model = oarlock.load(save(tmp_path))
    change(tmp_path / "net.pdiparams")
    for _ in range(2):
        with pytest.raises(FormatError, match="has changed since it was loaded"):
            model.predict(rows(3))


@posix
@pytest.mark.parametrize("name", ["net.pdmodel", "net.pdiparams"])
def test_a_pipe_or_a_loop_of_links_is_refused_without_waiting(name, tmp_path):
    path = save(tmp_path)
    for make in (os.mkfifo, lambda path: path.symlink_to(path)):
        (tmp_path / name).unlink()
        make(tmp_path / name)
        with pytest.raises(FormatError, match="net"):
            oarlock.load(path)


@posix
def test_a_read_only_folder_is_enough_and_an_unreadable_file_is_named(tmp_path):
    folder = save(tmp_path / "只读 模型").parent
    (folder / "secret").write_bytes(PARAMS)
    (folder / "secret").chmod(0)
    folder.chmod(0o555)
    script = f"""
        check(oarlock.load(PROGRAM, PARAMS))  # Imports everything while it still may.
        os.chdir({str(folder)!r})
        if os.geteuid() == 0:  # Root ignores modes.
            os.seteuid(65534)
        os.environ["OARLOCK_CACHE_DIR"] = "."
        print(check(oarlock.load("net.pdmodel"), 1).shape)
        try:
            oarlock.load("net.pdmodel", "secret")
        except oarlock.FormatError as error:
            print(error)
    """
    assert finish(start(script)) == "(1, 192)\ncannot open secret: Permission denied\n"


@devices
def test_a_dropped_model_lets_go_of_its_file_and_its_memory(device, tmp_path):
    model = oarlock.load(save(tmp_path), device=device)
    check(model)
    session = model._session
    file, held = session.source.weights["w"].blob._file, list(map(weakref.ref, [session, *session._devices]))

    del model, session
    gc.collect()

    assert file.closed
    assert [reference() for reference in held if reference()] == []


def test_the_graphs_of_dropped_models_do_not_wait_for_a_rare_collection(tmp_path):
    path, counts = save(tmp_path), []
    oarlock.load(path).predict(rows(3))
    gc.collect()
    for _ in range(8):
        oarlock.load(path).predict(rows(3))
        counts.append(sum(type(item) is Node for item in gc.get_objects()))
    assert max(counts[4:]) <= max(counts[:4])


def test_runs_and_new_sizes_leave_no_objects_behind(tmp_path):
    model, x = oarlock.load(save(tmp_path)), rows(1200)

    def objects_after(sizes):
        for size in sizes:
            model.predict(x[:size])
        for cache in [item for item in gc.get_objects() if type(item) is type(lru_cache(len))]:
            if cache.cache_info().maxsize:  # Bounded, and partly filled by whichever tests ran before.
                cache.cache_clear()
        gc.collect()
        return len(gc.get_objects())

    settled = objects_after(range(100, 800))
    assert objects_after([*range(800, 1200), *[1199] * 500]) < settled + 50


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_any_damaged_byte_in_a_file_of_arrays_gives_arrays_or_a_format_error(tmp_path, method):
    path = tmp_path / "x.npz"
    with zipfile.ZipFile(path, "w", method) as archive, archive.open("x.npy", "w") as member:
        np.save(member, np.arange(5))
    whole, refusals = path.read_bytes(), 0
    for at in range(len(whole)):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :])
        try:
            assert all(x.tolist() == [0, 1, 2, 3, 4] for x in read_arrays(path).values())
        except oarlock.FormatError:
            refusals += 1
    assert refusals > len(whole) / 3
