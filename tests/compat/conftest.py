import subprocess
import sys
import textwrap

import pytest


@pytest.fixture
def python(tmp_path, monkeypatch):
    """Runs `text` as app/script.py, from the folder above."""
    (tmp_path / "app").mkdir()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")

    def run(text, launcher=(), arguments=()):
        (tmp_path / "app/script.py").write_text(textwrap.dedent(text))
        command = [sys.executable, *launcher, "app/script.py", *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        return done.returncode, done.stdout, done.stderr

    return run
