import json
import os
from dataclasses import dataclass

import numpy as np
import pytest

from oarlock.cli import main
from tests.api.classifier import MAIN, STARTUP, batch
from tests.cli.training import COUNT


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def report(self):
        assert (self.status, self.out.count("\n")) == (0, 1), self.err
        return json.loads(self.out)


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs `oarlock` with the given arguments, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return Outcome(stop.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def train(command):
    """Trains the classifier. The same batches are in `stacked.npz` and in `folder`."""
    batches = [batch(n) for n in range(COUNT)]
    stacked = {name: np.stack([one[name] for one in batches]) for name in batches[0]}
    np.savez("stacked.npz", **stacked)
    os.mkdir("folder")
    np.savez("folder/a.npz", **{name: array[:-1] for name, array in stacked.items()})
    np.savez("folder/b.npz", **batches[-1])
    return lambda flags: command("train", STARTUP, MAIN, "--device", "reference", "--seed", 0, *flags.split())
