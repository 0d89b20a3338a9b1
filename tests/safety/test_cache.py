"""The disk cache of kernels."""

import errno
import itertools
import os
import stat
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import llvmlite
import pytest

import oarlock
from oarlock.backends.cpu.codegen import cache, compiler
from oarlock.backends.cpu.codegen.dispatcher import Lead, Serve
from oarlock.backends.cpu.codegen.target import host_target
from tests.safety.models import PARAMS, PROGRAM, check, finish, start

posix = pytest.mark.skipif(not hasattr(os, "geteuid"), reason="needs owners and modes")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("OARLOCK_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache" / "kernels"


def compiles(routine=None, target=None):
    """Whether a new process would have to compile the routine."""
    fresh, modules = compiler.Compiler(target or host_target()), []
    optimised = fresh._optimised
    fresh._optimised = lambda text: modules.append(text) or optimised(text)
    assert fresh[routine or Serve()].address
    return bool(modules)


def test_a_kernel_is_compiled_once(folder):
    assert [compiles(), compiles(), compiles(Lead()), compiles()] == [True, False, True, False]


def test_entries_are_keyed_by_cpu_and_versions(folder, monkeypatch):
    assert compiles()
    assert compiles(target=replace(host_target(), registers=8))
    assert compiles(target=replace(host_target(), features=host_target().features + ","))
    monkeypatch.setattr(llvmlite, "__version__", "99")
    assert compiles()
    monkeypatch.setattr(compiler, "_generators_version", lambda: "another release")
    assert compiles()


def test_the_key_covers_all_code_that_a_generator_can_import():
    script = """
        from oarlock.backends.cpu.codegen.compiler import generator_sources
        import ast, importlib.util
        found, waiting = set(), [path for path in generator_sources() if "cpu" in path.parts]
        while waiting:
            for node in ast.walk(ast.parse(waiting.pop().read_text("utf-8"))):
                if isinstance(node, ast.ImportFrom) and node.module.startswith("oarlock."):
                    path = Path(importlib.util.find_spec(node.module).origin)
                    waiting += {path} - found
                    found.add(path)
        print(len(found) > 60, found - set(generator_sources()))
    """
    assert finish(start(script)) == "True set()\n"


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-1],
        lambda data: data + b"\0",
        lambda data: bytes(len(data)),
        lambda data: data[:200] + bytes([data[200] ^ 1]) + data[201:],
    ],
)
def test_a_damaged_entry_is_rebuilt(folder, damage):
    compiles()
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [compiles(), compiles()] == [True, False]


def test_an_entry_under_another_name_is_not_used(folder):
    cache.write("a", b"code")
    (folder / "b").write_bytes((folder / "a").read_bytes())
    assert (cache.read("a"), cache.read("b")) == (b"code", None)


@posix
def test_the_cache_is_private_whatever_the_umask(folder):
    before = os.umask(0)
    try:
        cache.write("a", b"code")
    finally:
        os.umask(before)
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, folder / "a")] == [0o700, 0o600]


@posix
@pytest.mark.parametrize("name, mode", [(".", 0o770), (".", 0o707), ("a", 0o620), ("a", 0o602)])
def test_nothing_is_used_that_others_can_write_to(folder, name, mode):
    cache.write("a", b"code")
    (folder / name).chmod(mode)
    assert cache.read("a") is None


@posix
def test_another_users_cache_is_neither_read_nor_written(folder, monkeypatch):
    cache.write("a", b"code")
    monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    cache.write("b", b"code")
    assert (cache.read("a"), os.listdir(folder)) == (None, ["a"])


def test_the_cache_stays_bounded_and_keeps_the_newest(folder, monkeypatch):
    monkeypatch.setattr(cache, "_MOST_ENTRIES", 20)
    monkeypatch.setattr(cache, "_WRITES_BETWEEN_TRIMS", 5)
    for n in range(100):
        cache.write(str(n), b"code")
        os.utime(folder / str(n), (n, n))
        assert len(os.listdir(folder)) <= 25
    assert all(cache.read(str(n)) for n in range(90, 100))


@pytest.mark.parametrize("failing", ["mkdir", "touch", "write_bytes", "replace"])
def test_an_unwritable_cache_costs_only_time(folder, failing, monkeypatch):
    def fail(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, failing, fail)
    assert [compiles(), compiles()] == [True, True]
    assert not list(folder.glob("*"))


def test_a_file_in_the_place_of_the_cache_costs_only_time(folder):
    folder.parent.touch()
    assert [compiles(), compiles()] == [True, True]


def test_a_user_without_a_home_gets_no_cache(tmp_path, monkeypatch):
    monkeypatch.delenv("OARLOCK_CACHE_DIR", raising=False)
    monkeypatch.setattr("platformdirs.user_cache_dir", lambda name: f"~/.cache/{name}")
    monkeypatch.chdir(tmp_path)
    assert compiles()
    assert not os.listdir(tmp_path)


@posix
def test_a_reader_never_sees_half_of_a_write(folder):
    payloads = [bytes([n]) * 50_000 * n for n in range(1, 5)]

    def rewrite(payload):
        return {cache.write("a", payload) or cache.read("a") for _ in range(40)}

    with ThreadPoolExecutor(4) as writers:
        assert set(itertools.chain(*writers.map(rewrite, payloads))) <= set(payloads)
    assert os.listdir(folder) == ["a"]


def test_processes_can_fill_one_cache_together(folder):
    script = "print(check(oarlock.load(PROGRAM, PARAMS)).sum())"
    results = set(map(finish, [start(script) for _ in range(3)]))

    assert results == {f"{check(oarlock.load(PROGRAM, PARAMS)).sum()!s}\n"}
    assert {cache.read(name) is not None for name in os.listdir(folder)} == {True}
