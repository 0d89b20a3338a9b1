"""The docs' examples run, their links lead somewhere, and the page of ops is current."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import oarlock
from oarlock.cli import main
from tests.api.classifier import FIXTURES, batch, recorded
from tests.batch.folders import write_inputs

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    found = re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text("utf-8"), re.DOTALL | re.MULTILINE)
    assert found
    return "".join(found)


@pytest.fixture
def in_a_copy_of_the_fixtures(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES, tmp_path / "fixtures"))


@pytest.mark.parametrize(
    "page", ["README.md", "docs/api.md", "docs/training.md", "docs/custom-ops.md", "docs/migrating.md"]
)
def test_python_examples_run(page, in_a_copy_of_the_fixtures):
    done = subprocess.run([sys.executable, "-c", blocks(page, "python")], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_command_examples_run(in_a_copy_of_the_fixtures):
    for name, array in recorded()[0].items():
        np.save(name, array)
    for number, name in enumerate(["batches", "samples", "unseen"]):
        np.savez(name, **batch(number))
    np.savez("labelled.npz", **batch(0), offset=np.zeros((16, 1), "int64"))
    write_inputs(Path("inputs"), 8)
    for line in blocks("docs/commands.md", "console").splitlines():
        with pytest.raises(SystemExit) as stop:
            main(shlex.split(line.removeprefix("$ oarlock ")))
        assert stop.value.code == 0, line


def test_the_exec_example_runs_a_script_that_imports_paddle(in_a_copy_of_the_fixtures):
    Path("app.py").write_text(blocks("docs/migrating.md", "python").replace("oarlock.compat.install()", ""))
    (line,) = re.findall("^oarlock exec .*", blocks("docs/commands.md", "sh"), re.MULTILINE)
    done = subprocess.run([sys.executable, "-m", *shlex.split(line)], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_every_public_name_is_documented():
    page = (ROOT / "docs/api.md").read_text("utf-8")
    assert [name for name in oarlock.__all__ if not re.search(rf"\b{name}\b", page)] == []


def test_links_lead_to_files():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("benchmarks/*.md")]
    prose = {
        page: re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.DOTALL | re.MULTILINE) for page in pages
    }
    links = [page.parent / link for page in pages for link in re.findall(r"\]\(([\w./-]+)[#)]", prose[page])]
    assert links and [link for link in links if not link.exists()] == []


def test_the_page_of_ops_is_current():
    done = subprocess.run([sys.executable, ROOT / "tools/write_ops_page.py", "--check"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
