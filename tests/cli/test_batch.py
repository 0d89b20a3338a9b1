"""`oarlock batch` in one process. tests/batch has it on Ray."""

import hashlib
import os
import shutil
import socket
import sys
import zipfile
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import oarlock
from oarlock.cli.commands import batch as batch_command
from tests.api.classifier import FIXTURES, MODEL
from tests.batch.folders import contents, write_inputs
from tests.importers.paddle_programs import inference, op, record, variable


@pytest.fixture
def feeds(tmp_path):
    return write_inputs(tmp_path / "in", 5)


def counts(outcome):
    report = outcome.report
    return report["written"], report["skipped"]


def test_what_ray_prints_stays_out_of_the_report(command, feeds, monkeypatch):
    """Ray tells of a worker's death on standard output, at any time until it has shut down."""

    @contextmanager
    def connected(address):
        print("a worker died")
        yield
        print("a worker died")

    def perform_on_ray(*work):
        yield from batch_command._here(*work)

    monkeypatch.setattr("oarlock.batch.connection.connected", connected)
    monkeypatch.setitem(sys.modules, "oarlock.batch.cluster", SimpleNamespace(perform_on_ray=perform_on_ray))
    outcome = command("batch", MODEL, "in", "out", "--ray", "--json")
    assert counts(outcome) == (5, 0) and outcome.err.count("a worker died") == 2


def test_each_file_gets_the_outputs_of_predict(command, feeds):
    outcome, model = command("batch", MODEL, "in", "out"), oarlock.load(MODEL)
    assert (outcome.status, outcome.err) == (0, "") and outcome.out.startswith("5 written")
    assert contents("out").keys() == feeds.keys()
    for name, feed in feeds.items():
        with np.load(f"out/{name}") as saved:
            assert list(saved) == [spec.name for spec in model.outputs]
            assert [x.tobytes() for x in saved.values()] == [x.tobytes() for x in model.predict(feed)]


@pytest.mark.skipif(sys.platform == "win32", reason="needs pipes and links")
def test_bad_files_are_named_and_the_rest_are_done(command, feeds):
    Path("in/empty.npy").touch()
    np.save("in/pickled.npy", np.array([{}]))
    np.savez("in/misshapen.npz", x=np.ones((2, 5)), offset=[[0], [0]])
    np.savez("in/twin.npz", **feeds["0.npz"])
    np.save("in/twin.npy", np.ones(3))
    os.mkfifo("in/pipe.npy")
    os.symlink("nowhere", "in/dangling.npy")
    Path("in/notes.txt").touch()
    outcome = command("batch", MODEL, "in", "out")
    assert outcome.status == 1 and "5 written, 0 done before, 7 failed" in outcome.out
    for name in ["empty.npy", "pickled.npy", "misshapen.npz", "twin.npz", "twin.npy", "pipe.npy", "dangling.npy"]:
        assert f"in/{name}" in outcome.err
    assert contents("out").keys() == feeds.keys()


def test_an_interrupted_job_resumes(command, feeds, monkeypatch):
    done, perform = [], batch_command.perform

    def interrupted(model, task):
        done.append(task.input)
        if len(done) == 3:
            raise KeyboardInterrupt
        return perform(model, task)

    monkeypatch.setattr(batch_command, "perform", interrupted)
    assert command("batch", MODEL, "in", "out").status == 130
    assert counts(command("batch", MODEL, "in", "out", "--json")) == (3, 2)
    assert counts(command("batch", MODEL, "in", "out", "--json")) == (0, 5)
    assert len(done) == 6 and contents("out").keys() == feeds.keys()


def test_outputs_of_another_input_or_other_weights_are_made_again(command, feeds):
    for suffix in (".pdmodel", ".pdiparams"):
        shutil.copy(MODEL.with_suffix(suffix), f"moved{suffix}")
    command("batch", MODEL, "in", "out")
    np.savez("in/0.npz", *feeds["2.npz"].values())
    assert counts(command("batch", "moved", "in", "out", "--json")) == (1, 4)
    assert contents("out")["0.npz"] == contents("out")["2.npz"]

    model = oarlock.load(MODEL)
    model.scope["Output.b"] = np.ones(3, "float32")
    model.scope.save_pdiparams("moved.pdiparams", oarlock.load_program(MODEL))
    assert counts(command("batch", "moved", "in", "out", "--json")) == (5, 0)


def write_input(path, value, columns=4):
    """Always with one time, as an archive gives. Gives the classifier's scores for it."""
    feed = {"x": np.full((2, columns), value, "float32"), "offset": np.zeros((2, 1), "int64")}
    Path(path).parent.mkdir(exist_ok=True)
    np.savez(path, **feed)
    os.utime(path, (1_700_000_000, 1_700_000_000))
    return oarlock.load(MODEL).predict(feed)[0].tolist() if columns == 4 else None


def scores(path):
    with np.load(path) as arrays:
        return next(iter(arrays.values())).tolist()


def test_another_file_of_the_same_name_size_and_time_is_not_taken_for_done(command):
    for folder, value in (("monday", 1), ("tuesday", -5)):
        expected = write_input(f"{folder}/0.npz", value)
        assert counts(command("batch", MODEL, folder, "out", "--json")) == (1, 0)
        assert scores("out/0.npz") == expected


def test_the_same_bytes_are_done_wherever_and_whenever_they_were_written(command, feeds):
    command("batch", MODEL, "in", "out")
    shutil.copytree("in", "copy", copy_function=shutil.copyfile)
    os.utime("copy/0.npz", (1, 1))
    assert counts(command("batch", MODEL, "copy", "out", "--json")) == (0, 5)


def test_an_input_that_changes_during_the_job_is_stamped_as_it_was_read(command, monkeypatch):
    perform, expected = batch_command.perform, write_input("in/0.npz", 1)
    with monkeypatch.context() as patch:
        patch.setattr(batch_command, "perform", lambda *both: write_input("in/0.npz", 2) and perform(*both))
        command("batch", MODEL, "in", "out")
    write_input("in/0.npz", 1)
    assert counts(command("batch", MODEL, "in", "out", "--json")) == (1, 0) and scores("out/0.npz") == expected


def test_a_changed_input_that_fails_has_no_output_and_the_old_one_is_set_aside(command):
    old = write_input("in/0.npz", 1)
    command("batch", MODEL, "in", "out")
    write_input("in/0.npz", 1, columns=5)
    outcome = command("batch", MODEL, "in", "out")
    assert outcome.status == 1 and "0.npz.stale" in outcome.err
    assert os.listdir("out") == ["0.npz.stale"] and scores("out/0.npz.stale") == old
    new = write_input("in/0.npz", 2)
    assert counts(command("batch", MODEL, "in", "out", "--json")) == (1, 0)
    assert os.listdir("out") == ["0.npz"] and scores("out/0.npz") == new


def test_a_job_with_the_wrong_model_loses_no_output(command, feeds):
    command("batch", MODEL, "in", "out")
    before = contents("out")
    assert "5 failed" in command("batch", FIXTURES / "dense.mindir", "in", "out").out and not contents("out")
    assert counts(command("batch", MODEL, "in", "out", "--json")) == (0, 5) and contents("out") == before


def test_a_file_of_the_users_with_the_name_for_a_stale_output_is_kept(command):
    write_input("in/0.npz", 1)
    os.mkdir("out")
    Path("out/0.npz.stale").write_text("mine")
    command("batch", MODEL, "in", "out")
    write_input("in/0.npz", 1, columns=5)
    assert "is stale, and cannot be renamed" in command("batch", MODEL, "in", "out").err
    assert Path("out/0.npz.stale").read_text() == "mine"


def test_outputs_that_were_stamped_by_size_and_time_are_made_again_once(command):
    """Release 0.1 wrote such stamps, which cannot tell these two inputs apart."""
    write_input("in/0.npz", 1)
    command("batch", MODEL, "in", "out")
    expected, status = write_input("in/0.npz", -5), os.stat("in/0.npz")
    weights = (array.tobytes() for _, array in sorted(oarlock.load(MODEL).scope.items()))
    model = hashlib.sha256(b"".join([MODEL.read_bytes(), *weights])).hexdigest()
    with zipfile.ZipFile("out/0.npz", "a") as archive:
        archive.comment = f"oarlock batch {model} fp32 {status.st_size} {status.st_mtime_ns}".encode()
    assert [counts(command("batch", MODEL, "in", "out", "--json")) for _ in range(2)] == [(1, 0), (0, 1)]
    assert scores("out/0.npz") == expected


@pytest.mark.skipif(sys.platform == "win32", reason="needs links")
def test_an_output_that_a_link_makes_an_input_is_kept(command):
    expected = write_input("in/0.npz", 1)
    command("batch", MODEL, "in", "out")
    os.mkdir("chained")
    os.symlink("../out/0.npz", "chained/0.npz")
    assert "which a link makes an input" in command("batch", MODEL, "chained", "out").err
    assert scores("out/0.npz") == expected


def test_no_file_of_the_users_is_replaced(command, feeds):
    before = contents("in")
    for outputs in ("in", "."):
        assert "could replace the inputs" in command("batch", MODEL, "in", outputs).err
    shutil.copytree("in", "copy", copy_function=shutil.copyfile)
    assert command("batch", MODEL, "in", "copy").err.count("was not written by oarlock batch") == 5
    assert contents("in") == contents("copy") == before


def test_outputs_inside_the_inputs_folder_are_not_inputs(command, feeds):
    assert [counts(command("batch", MODEL, "in", "in/out", "--json")) for _ in range(2)] == [(5, 0), (0, 5)]


def test_a_model_with_state_starts_afresh_for_each_file(command):
    add = op("elementwise_add", {"X": "x", "Y": "total"}, {"Out": "total"}, axis=-1)
    variables = [variable("x"), variable("y"), variable("total", persistable=True)]
    Path("m.pdmodel").write_bytes(inference(variables, [add, op("assign", {"X": "total"}, {"Out": "y"})]))
    Path("m.pdiparams").write_bytes(record(np.float32([10, 20])))
    os.mkdir("in")
    for name in "ab":
        np.save(f"in/{name}", np.float32([1, 2]))
    command("batch", "m.pdmodel", "in", "out")
    assert [np.load(f"out/{name}.npz")["y"].tolist() for name in "ab"] == [[11, 22], [11, 22]]


@pytest.mark.parametrize(
    "arguments, status, message",
    [
        ("absent out", 1, "is not a folder"),
        ("empty out", 1, "holds no .npy or .npz files"),
        ("in in/0.npz", 1, "cannot make the folder"),
        ("in out auto", 2, "needs --ray"),
        ("in out --ray nonsense", 1, "HOST:PORT"),
        ("in out --ray ray://127.0.0.1", 1, "run on a node"),
        ("in out --ray 127.0.0.1:{closed}", 1, "cannot reach Ray"),
    ],
)
def test_misuse_is_explained(command, feeds, arguments, status, message):
    os.mkdir("empty")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        outcome = command("batch", MODEL, *arguments.format(closed=deaf.getsockname()[1]).split())
    assert outcome.status == status and message in outcome.err


@pytest.mark.parametrize("arguments, extra", [("batch {} in out --ray", "`ray`"), ("inspect {} --html p", "`html`")])
def test_a_missing_extra_is_named(command, feeds, monkeypatch, arguments, extra):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    outcome = command(*(word.format(MODEL) for word in arguments.split()))
    assert outcome.status == 1 and f"{extra} extra" in outcome.err
