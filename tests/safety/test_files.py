"""Files in odd places, and files that change under a loaded model. tests/importers has odd names and encodings."""

import gc
import os
import pickle
import sys
import weakref
import zipfile
from functools import lru_cache

import numpy as np
import pytest

import oarlock
from oarlock import FormatError
from oarlock.formats import files
from oarlock.formats.arrays import read_arrays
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


def overwrite_in_secret(path):
    """As `cp -p` does, from a file of the same age."""
    status = path.stat()
    while path.stat().st_ctime_ns == status.st_ctime_ns:
        path.write_bytes(record(WEIGHTS[::-1]))
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def touch(path):
    os.utime(path, (2e9, 2e9))


def copy_over(path):
    path.write_bytes(path.read_bytes())


def replace(path):
    path.with_name("new").write_bytes(record(-WEIGHTS))
    path.with_name("new").replace(path)


@devices
@pytest.mark.parametrize("change", [replace, os.remove, touch, copy_over])
def test_a_model_keeps_its_weights_while_their_bytes_stay_as_they_were(change, device, tmp_path):
    model = oarlock.load(save(tmp_path), device=device)
    change(tmp_path / "net.pdiparams")
    truncate(tmp_path / "net.pdmodel")

    check(model)
    np.testing.assert_array_equal(model.scope["w"], WEIGHTS)
    check(pickle.loads(pickle.dumps(model)))


def test_a_read_waits_for_a_copy_of_the_same_bytes_to_end(tmp_path, monkeypatch):
    model, path = oarlock.load(save(tmp_path)), tmp_path / "net.pdiparams"
    truncate(path)
    monkeypatch.setattr(files.time, "sleep", lambda _: path.write_bytes(PARAMS))
    check(model)


def test_checksums_that_several_threads_take_cover_the_whole_file(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_STRETCH", 2 * files._CHUNK)
    path, data = tmp_path / "weights", np.random.default_rng(0).bytes(7 * files._CHUNK + 5)
    path.write_bytes(data)
    blob = files.FileBlob(path)
    blob.remember()
    touch(path)
    assert files.read_bytes(blob, 0, len(data)) == data


def test_no_single_read_is_longer_than_every_system_allows(tmp_path, monkeypatch):
    lengths, read = [], files.FileBlob._read_some
    monkeypatch.setattr(files, "_LONGEST_READ", 1000)
    monkeypatch.setattr(files.FileBlob, "_read_some", lambda *given: lengths.append(len(given[2])) or read(*given))
    check(oarlock.load(save(tmp_path)))
    assert max(lengths) == 1000


@posix
@devices
@pytest.mark.parametrize("change", [truncate, overwrite, overwrite_in_secret])
def test_weights_that_are_rewritten_in_place_are_never_used(change, device, tmp_path):
    model = oarlock.load(save(tmp_path), device=device)
    check(model)
    change(tmp_path / "net.pdiparams")

    check(model)
    with pytest.raises(FormatError, match="has changed since it was loaded"):
        model.scope["w"]


@posix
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
    file, held = session.source.weights["w"].blob._file, list(map(weakref.ref, [session, *session.devices]))

    del model, session
    gc.collect()

    assert file.closed
    assert [reference() for reference in held if reference()] == []


def test_loading_never_pauses_the_garbage_collector(tmp_path, monkeypatch):
    seen, read = [], files.FileBlob.read_into
    monkeypatch.setattr(files.FileBlob, "read_into", lambda *given: seen.append(gc.isenabled()) or read(*given))
    oarlock.load(save(tmp_path))
    assert set(seen) == {True}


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
