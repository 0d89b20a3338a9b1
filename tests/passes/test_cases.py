"""Every rewrite and pass, before and after. `harness.py` shows how to add a case."""

import importlib
import inspect
import pkgutil
import textwrap
from pathlib import Path

import numpy as np
import pytest

from oarlock import passes
from oarlock.ir.graph import Graph
from oarlock.passes import pipeline
from oarlock.passes.rewriter import Rewrite, apply_rewrites
from tests.passes.harness import ARROW, CASES, name_of

for path in sorted(Path(__file__).with_name("cases").glob("*.py")):
    importlib.import_module(f"tests.passes.cases.{path.stem}")


def defined_in_passes():
    found = pkgutil.walk_packages(passes.__path__, f"{passes.__name__}.")
    return [item for module in found for item in vars(importlib.import_module(module.name)).values()]


def is_pass(item):
    """A public function that gives a graph. The driver of rewrites takes part in all their cases."""
    is_public = inspect.isfunction(item) and not item.__name__.startswith("_") and item is not apply_rewrites
    return is_public and inspect.signature(item).return_annotation in (Graph, "Graph")


REWRITES = {item for item in defined_in_passes() if isinstance(item, Rewrite)}
PASSES = set(filter(is_pass, defined_in_passes()))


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
    covered = {case.subject for case in CASES if ARROW in case.expected}
    assert sorted(map(name_of, REWRITES | PASSES)) == sorted(map(name_of, covered))


def test_every_rewrite_is_in_the_pipeline():
    used = {rewrite for rewrites in pipeline._PASSES for rewrite in rewrites}
    assert sorted(map(name_of, REWRITES - used)) == []
