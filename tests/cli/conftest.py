import json
from dataclasses import dataclass

import pytest

from oarlock.cli import main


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
