"""Jobs on a real Ray, which the test starts on loopback, and `Predictor`."""

import sys
from unittest import mock

import numpy as np
import pytest

import oarlock
from oarlock.batch.connection import connected
from oarlock.cli import main
from oarlock.ray import Predictor
from tests.api.classifier import MODEL, recorded
from tests.batch.folders import contents, run_python, write_inputs

FEED, EXPECTED = recorded()


def test_ray_gives_the_bits_of_one_process_even_when_an_actor_is_killed(tmp_path):
    feeds = write_inputs(tmp_path / "in", 300)
    (tmp_path / "in/bad.npy").touch()
    with pytest.raises(SystemExit):
        main(["batch", str(MODEL), str(tmp_path / "in"), str(tmp_path / "alone")])

    run_python("-m", "tests.batch.scenarios", cwd=tmp_path)

    expected = contents(tmp_path / "alone")
    assert expected.keys() == feeds.keys()
    assert contents(tmp_path / "killed") == contents(tmp_path / "joined") == expected


def test_a_ray_that_was_imported_with_its_default_settings_is_not_started(monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: True)
    monkeypatch.setitem(sys.modules, "ray", fake := mock.Mock())
    monkeypatch.delenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", raising=False)
    with pytest.raises(oarlock.DeviceError, match="cannot keep Ray to this machine"), connected(None):
        pass
    fake.init.assert_not_called()


@pytest.mark.parametrize("opened", [str, oarlock.load, oarlock.load_program])
def test_a_predictor_adds_the_outputs_to_the_columns(opened):
    columns = Predictor(opened(MODEL))(FEED | {"id": np.arange(5)})
    assert list(columns)[:3] == ["x", "offset", "id"]
    for got, expected in zip(list(columns.values())[3:], EXPECTED, strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-5)


def test_a_predictor_explains_what_does_not_fit():
    with pytest.raises(oarlock.InputError, match=r"needs the columns \['offset'\]"):
        Predictor(MODEL)({"x": FEED["x"]})
    with pytest.raises(oarlock.InputError, match="cannot be a column"):
        Predictor(MODEL)({"x": FEED["x"][:1], "offset": FEED["offset"]})
    with pytest.raises(oarlock.InputError, match="would replace the batch's column"):
        Predictor(MODEL)(Predictor(MODEL)(FEED))
    with pytest.raises(oarlock.InputError, match="not 'thread'"):
        Predictor(MODEL, thread=1)
