"""Random ops and whole models give the results that Paddle computed. See docs/testing.md for how they are made."""

from pathlib import Path

import pytest

from tools.differential import archives
from tools.differential.compare import mismatches

ARCHIVE = Path(__file__).parents[1] / "fixtures" / "paddle_inference.tar.xz"
NAMES = archives.case_names(ARCHIVE)
MODELS = [name for name in NAMES if name.count("-") == 2]  # A pack of ops also has a number.


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    return archives.unpack(ARCHIVE, tmp_path_factory.mktemp("paddle"))


def test_both_formats_have_ops_and_models():
    for names in (MODELS, set(NAMES) - set(MODELS)):
        assert {name.split("-")[0] for name in names} == {"pd2", "pir"}


@pytest.mark.parametrize("name", NAMES)
def test_results_match_paddle(cases, name):
    assert mismatches(cases / name, "reference") == []


@pytest.mark.parametrize("name", [name for name in MODELS if name.startswith("pir")])  # ProgramDesc's are much alike.
def test_models_on_generated_kernels_match_paddle(cases, name):
    assert mismatches(cases / name, "cpu") == []
