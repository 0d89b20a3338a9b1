"""Every rewrite and pass, before and after. `harness.py` shows how to add a case."""

import ast
import importlib
import textwrap
from pathlib import Path

import numpy as np
import pytest

from oarlock import passes
from tests.passes.harness import ARROW, CASES, name_of

for path in sorted(Path(__file__).with_name("cases").glob("*.py")):
    importlib.import_module(f"tests.passes.cases.{path.stem}")


def rewrites_and_passes():
    """Their names. They are found in the source, so that a rewrite which a function makes counts too."""
    for path in Path(passes.__file__).parent.rglob("*.py"):
        module = ast.parse(path.read_text("utf-8"))
        for function in (node for node in ast.walk(module) if isinstance(node, ast.FunctionDef)):
            is_rewrite = any(ast.unparse(decorator).startswith("rewrite(") for decorator in function.decorator_list)
            is_public = function in module.body and not function.name.startswith("_")
            if is_rewrite or (is_public and function.returns and ast.unparse(function.returns) == "Graph"):
                yield function.name


@pytest.mark.parametrize("case", CASES, ids=str)
def test_the_graph_changes_as_shown(case):
    text = case.text()
    print(textwrap.indent(f'"""\n{text}\n"""', "    "))  # Shown on failure, ready to paste.
    assert text == case.expected


@pytest.mark.parametrize("case", CASES, ids=str)
def test_the_results_stay_the_same(case):
    for got, want in zip(case.results_of(case.after()), case.results_of(case.before()), strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape) and np.isfinite(want).all()
        np.testing.assert_allclose(got, want, rtol=0, atol=1e-6 * float(np.abs(want).max()))


def test_every_rewrite_and_pass_has_a_case_that_it_changes():
    wanted = set(rewrites_and_passes()) - {"apply_rewrites"}  # The driver takes part in every rewrite's case.
    covered = {name_of(case.subject) for case in CASES if ARROW in case.expected}
    assert wanted == covered
