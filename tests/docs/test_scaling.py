"""The examples of docs/scaling.md run, on a Ray that keeps to this machine."""

import shlex
import shutil

from tests.api.classifier import FIXTURES
from tests.batch.folders import contents, run_python, write_inputs
from tests.docs.test_docs import blocks

PAGE = "docs/scaling.md"


def test_the_commands_run_and_agree(tmp_path):
    folder = shutil.copytree(FIXTURES, tmp_path / "fixtures")
    feeds = write_inputs(folder / "inputs", 6)
    for line in blocks(PAGE, "console").splitlines():
        assert run_python("-m", *shlex.split(line.removeprefix("$ ")), cwd=folder).stdout.startswith("6 written")
    assert contents(folder / "outputs") == contents(folder / "ray-outputs")
    assert contents(folder / "outputs").keys() == feeds.keys()


def test_the_python_examples_run(tmp_path):
    folder = shutil.copytree(FIXTURES, tmp_path / "fixtures")
    script = "import sys, oarlock.batch.connection as c\nwith c.connected(None): exec(sys.argv[1])"
    run_python("-c", script, blocks(PAGE, "python"), cwd=folder)
