"""A file gives the results of the Paddle release that wrote it. docs/testing.md says how the cases are recorded."""

from pathlib import Path

import numpy as np
import pytest

import oarlock
from oarlock.formats.paddle.program_desc import SCHEMA, read_program_desc
from tests.importers.paddle_programs import inference, op, variable
from tools.differential import archives
from tools.differential.compare import mismatches

ARCHIVE = Path(__file__).parents[1] / "fixtures" / "paddle_releases.tar.xz"
NAMES = archives.case_names(ARCHIVE)
CHANGES = [name for name in NAMES if "changes" in name]


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    return archives.unpack(ARCHIVE, tmp_path_factory.mktemp("releases"))


@pytest.mark.parametrize("name", NAMES)
def test_results_match_the_producer(cases, name):
    assert mismatches(cases / name, "reference") == []


@pytest.mark.parametrize("name", [name for name in CHANGES if name.startswith(("1.8", "2.6"))])
def test_generated_kernels_match_the_producer(cases, name):
    assert mismatches(cases / name, "cpu") == []


def without_version(path):
    message = SCHEMA.parse("ProgramDesc", path.read_bytes(), path.name)
    message.version.number = 0
    return read_program_desc(message.SerializeToString(), path.name)


@pytest.mark.parametrize("name", [name for name in CHANGES if "1.8" <= name < "3.1"])
def test_a_development_build_is_dated_by_its_marks(cases, name):
    program = without_version(cases / name / "model.pdmodel")
    assert program.version == (int(name[0]), int(name[2]), 0)
    assert program.producer == f"Paddle, about {name[:3]}"


@pytest.mark.parametrize("name, version", [("1.8.5", (1, 8, 0)), ("2.3.2", (2, 2, 0))])
def test_a_training_program_has_fewer_marks(cases, name, version):
    assert without_version(min((cases / name).glob("training/*/main"))).version == version


@pytest.mark.parametrize("type_, result", [("matmul", 2), ("matmul_v2", 1)])
def test_an_op_of_paddle_2_rules_out_paddle_1(type_, result):
    ops = [op("leaky_relu", {"X": "x"}, {"Out": "a"}, alpha=2.0), op(type_, {"X": "a", "Y": "x"}, {"Out": "y"})]
    program = inference([variable(name, (1, 1)) for name in "xay"], ops, version=0)
    assert oarlock.load(program, device="reference").predict(np.ones((1, 1)))[0].item() == result
