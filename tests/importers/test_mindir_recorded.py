"""Networks exported by MindSpore give the results that MindSpore computed, and damaged ones give clean errors."""

from pathlib import Path

import numpy as np
import pytest

import oarlock
from oarlock.formats.mindir.schema import SCHEMA
from tools.differential import archives
from tools.differential.compare import Case, mismatches

ARCHIVE = Path(__file__).parents[1] / "fixtures" / "mindir" / "cases.tar.xz"
NAMES = archives.case_names(ARCHIVE)
ON_KERNELS = ("shuffled_segmenter", "region_head", "greedy_search", "control_flow", "assignments")  # Compiling is slow.


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    return archives.unpack(ARCHIVE, tmp_path_factory.mktemp("mindir"))


def test_old_and_new_releases_have_cases():
    assert {name.split("-")[1] for name in NAMES} == {"2.0.0", "2.10.0"}


@pytest.mark.parametrize("name", NAMES)
def test_results_match_mindspore(cases, name):
    assert mismatches(cases / name, "reference") == []


@pytest.mark.parametrize("name", [name for name in NAMES if "2.10.0" in name and name.split("-")[2] in ON_KERNELS])
def test_results_on_generated_kernels_match_mindspore(cases, name):
    assert mismatches(cases / name, "cpu") == []


def flip_bytes(data, rng):
    data = bytearray(data)
    for at in rng.integers(len(data), size=rng.integers(1, 4)):
        data[at] = rng.integers(256)
    return bytes(data)


def rewire(data, rng):
    """Changes one thing in a way that still parses, so that the importer has to notice."""
    model = SCHEMA.parse("Model", data, "model")
    graph = [model.graph, *model.functions][rng.integers(1 + len(model.functions))]
    if not graph.node:
        return data
    at = rng.integers(len(graph.node))
    node, earlier = graph.node[at], graph.node[rng.integers(at + 1)]
    primitive = model.primitives[rng.integers(len(model.primitives))]
    attributes = [item for owner in (node, primitive) for top in owner.attribute for item in (top, *top.values)]
    number = int(rng.choice([-(2**62), -9, -2, -1, 0, 1, 3, 9, 2**62]))
    match rng.integers(4):
        case 0 if node.input:
            node.input[rng.integers(len(node.input))] = earlier.output[0]
        case 1 if node.input:
            node.op_type = f"REF::{primitive.name}"
        case 2 if node.input:
            del node.input[rng.integers(len(node.input))]
        case _ if attributes:
            attribute = attributes[rng.integers(len(attributes))]
            attribute.i = number
    return model.SerializeToString()


def run_damaged(folder, damage, rng, scratch):
    """Loops get no turns, since a damaged one may rightly never end."""
    scratch.write_bytes(damage((folder / "model.mindir").read_bytes(), rng))
    try:
        oarlock.load(scratch, device="reference").predict(Case(folder, {}).feeds[0])
    except oarlock.OarlockError:
        return "refused"
    return "ran"


@pytest.mark.parametrize("damage", [flip_bytes, rewire])
def test_damage_gives_a_result_or_an_oarlock_error(cases, tmp_path, damage):
    rng = np.random.default_rng(0)

    endings = {run_damaged(cases / name, damage, rng, tmp_path / "m.mindir") for name in NAMES for _ in range(2)}

    assert endings == {"ran", "refused"}
