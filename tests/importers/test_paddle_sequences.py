"""Ops on packed sequences give Paddle's values and offsets. `tools/differential/paddle_sequences` records the cases."""

from pathlib import Path

import numpy as np
import pytest

import oarlock
from oarlock import InputError, Packed, UnsupportedError
from tests.api.test_packed import TAGGER
from tests.importers.paddle_programs import inference, op, program_desc, variable
from tools.differential import archives
from tools.differential.paddle_sequences.compare import mismatches

ARCHIVE = Path(__file__).parents[1] / "fixtures" / "paddle_sequences.tar.xz"
ROWS = np.arange(12, dtype="float32").reshape(6, 2)
X = Packed(ROWS, [0, 2, 6])


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    return archives.unpack(ARCHIVE, tmp_path_factory.mktemp("sequences"))


@pytest.mark.parametrize("name", archives.case_names(ARCHIVE))
def test_results_match_paddle(cases, name):
    assert mismatches(cases / name, "reference") == []


@pytest.mark.parametrize("name", ["pd1-control-1-1", "pd2-sequences-1-1"])
def test_generated_kernels_match_paddle(cases, name):
    assert mismatches(cases / name, "cpu") == []


def computed(type_, inputs, output="Out", **attributes):
    """One op, whose inputs are named after its slots and have free sizes."""
    variables = [variable(name, [-1] * x.ndim, x.dtype.name) for name, x in inputs.items()]
    feeds = [op("feed", {}, {"Out": name}, col=n) for n, name in enumerate(inputs)]
    ops = [op(type_, {name: name for name in inputs}, {output: "y"}, **attributes), op("fetch", {"X": "y"}, {}, col=0)]
    program = program_desc(([*variables, variable("y")], [*feeds, *ops]))
    return oarlock.load(program, device="reference").predict(inputs)[0]


def ints(*numbers):
    return np.int64(numbers)


@pytest.mark.parametrize(
    "type_, inputs, attributes, problem",
    [
        ("lod_reset", {"X": ROWS, "Y": ints(0, 7)}, {}, "end at 7, but there are 6 rows"),
        ("lod_reset", {"X": ROWS[:5], "Y": X}, {}, "end at 6, but there are 5 rows"),
        ("lod_reset", {"X": ROWS}, {"target_lod": [0, 4, 2, 6]}, "never fall"),
        ("sequence_expand", {"X": ROWS, "Y": X}, {}, "one row or sequence to repeat"),
        ("sequence_expand_as", {"X": ROWS, "Y": X}, {}, "one row for each sequence"),
        ("sequence_unpad", {"X": ROWS[None], "Length": ints(7)}, {}, "more than its padded length"),
        ("sequence_unpad", {"X": ROWS[None], "Length": ints(-1)}, {}, "negative"),
        ("sequence_unpad", {"X": ROWS[None], "Length": ints(1, 2)}, {}, "one length for each"),
        ("sequence_pad", {"X": X, "PadValue": ROWS[0]}, {"padded_length": 3}, "longer than the 3 steps"),
        ("sequence_slice", {"X": X, "Offset": ints(1, 0), "Length": ints(2, 1)}, {}, "outside its sequence"),
        ("sequence_slice", {"X": X, "Offset": ints(0, -1), "Length": ints(1, 1)}, {}, "outside its sequence"),
        ("sequence_reshape", {"X": X}, {"new_dim": 3}, "whole number of rows"),
        ("edit_distance", {"Hyps": Packed(ints(1), [0, 1]), "Refs": Packed(ints(1), [0, 0, 1])}, {}, "compare 1 seq"),
        ("roi_pool", {"X": np.zeros((3, 1, 2, 2), "f"), "ROIs": Packed(ROWS.reshape(3, 4), [0, 3])}, {}, "each image"),
    ],
)  # fmt: skip
def test_operands_that_do_not_fit_are_refused(type_, inputs, attributes, problem):
    with pytest.raises(InputError, match=f"{type_} .*{problem}"):
        computed(type_, inputs, **attributes)


@pytest.mark.parametrize("how", [b"SUM", b"AVERAGE", b"SQRT", b"MAX", b"FIRST", b"LAST"])
def test_a_batch_of_empty_sequences_pools_to_the_padding(how):
    pooled = computed("sequence_pool", {"X": Packed(ROWS[:0], [0, 0, 0])}, pooltype=how, pad_value=3.0)
    assert pooled.tolist() == [[3, 3], [3, 3]]


@pytest.mark.parametrize("rows, problem", [(6, ""), (4, "missing")])
def test_offsets_survive_a_reshape_only_if_the_rows_do(rows, problem):
    ops = [op("reshape", {"X": "x"}, {"Out": "a"}, shape=[-1, 2]), op("sequence_reverse", {"X": "a"}, {"Y": "y"})]
    model = oarlock.load(inference([variable(name, (-1, -1)) for name in "xay"], ops), device="reference")
    x = Packed(ROWS.reshape(rows, -1), [0, 2, rows])
    if problem:
        with pytest.raises(InputError, match=f"sequence_reverse .*{problem}"):
            model.predict(x)
    else:
        assert model.predict(x)[0].tolist() == ROWS[[1, 0, 5, 4, 3, 2]].tolist()


def test_unequal_lengths_cost_no_more_memory_than_equal_ones():
    model, words = oarlock.load(TAGGER), np.ones((2000, 1), "int64")
    equal, unequal = (model.dry_run(Packed(words, cuts)) for cuts in (range(0, 2001, 2), [*range(1000), 2000]))
    assert unequal.peak_bytes == equal.peak_bytes


@pytest.mark.parametrize("type_", ["locality_aware_nms", "attention_lstm", "rpn_target_assign", "pyramid_hash"])
def test_the_rest_are_refused_by_name(type_):
    with pytest.raises(UnsupportedError, match=rf"{type_} \(.*packed.*LoD"):
        computed(type_, {"X": X})
