"""Packed sequences on their way in and out: the API, the stand-in and the command line."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest

import oarlock
from oarlock import InputError, Packed
from oarlock.compat.inference import Config, create_predictor
from tests.api.classifier import FIXTURES, MODEL
from tests.cli.conftest import command  # noqa: F401
from tests.importers.paddle_programs import inference, op, variable

TAGGER = FIXTURES / "tagger.pdmodel"
with np.load(FIXTURES / "tagger.npz") as _recorded:
    WORDS, OFFSETS, TAGS = _recorded["words"], _recorded["offsets"].tolist(), _recorded["tags"]


@pytest.fixture(scope="module")
def model():
    return oarlock.load(TAGGER)


def assert_tagged(tags):
    assert (tags.values.tolist(), tags.offsets) == (TAGS.tolist(), OFFSETS)


def test_a_model_takes_and_gives_offsets(model):
    assert (model.inputs[0].lod_level, model.outputs[0].lod_level) == (1, 1)
    words = Packed(WORDS.astype("int32"), np.array(OFFSETS))
    for inputs in (words, [words], {"words": words}, {"words": WORDS, "words@offsets": OFFSETS}):
        assert_tagged(model.predict(inputs)[0])
    assert_tagged(pickle.loads(pickle.dumps(model)).predict(words)[0])
    assert {op.device for op in model.dry_run(words).ops} == {"cpu"}


def test_an_executor_fetches_offsets_with_any_variable():
    executor = oarlock.Executor(oarlock.load_program(TAGGER), device="reference")
    hidden, weights = executor.run({"words": Packed(WORDS, OFFSETS)}, ["gru_0.tmp_0", "transitions"])
    assert (hidden.shape, hidden.offsets, type(weights)) == ((12, 4), OFFSETS, np.ndarray)


@pytest.mark.parametrize("rows, offsets", [(0, [0]), (0, [0, 0, 0]), (3, [0, 0, 3, 3]), (3, [[0, 0, 2], [0, 3, 3]])])
def test_sequences_may_be_empty_or_nested(model, rows, offsets):
    (tags,) = model.predict(Packed(WORDS[:rows], offsets))
    assert (tags.tolist(), tags.offsets) == (TAGS[:rows].tolist(), offsets)


@pytest.mark.parametrize(
    "offsets, problem",
    [
        ([3, 1, 8], "start at 0, not 3, and are not lengths"),
        ([-1, 12], "start at 0"),
        ([0, 5, 3, 12], "3 follows 5"),
        ([0, 11], "end at 11, but there are 12 rows"),
        ([0, 2**70], "there are 12 rows"),
        ([[0, 3], [0, 5, 12]], "level 0 end at 3, but there are 2 sequences"),
        ([[]], "missing"),
        ([[0, 1]] * 8 + [[0, 12]], "limit is 8"),
    ],
)
def test_offsets_must_fit(model, offsets, problem):
    with pytest.raises(InputError, match=f"'words'.*{problem}"):
        model.predict(Packed(WORDS, offsets))


@pytest.mark.parametrize("offsets", [None, 3, [0, 1.5], "03", [0, [1]], [[0], 1], np.zeros((1, 1, 2), int)])
def test_offsets_are_whole_numbers(offsets):
    with pytest.raises(InputError, match="whole numbers"):
        Packed(WORDS, offsets)


@pytest.mark.parametrize(
    "feed, problem",
    [
        ({"words": WORDS}, r"gru \(op 4.*has no offsets; feed 'words' as oarlock.Packed"),
        ({"words@offsets": OFFSETS}, "were not fed"),
        ({"words": WORDS, "words@offsets1": OFFSETS}, "were not fed"),
        ({"words": Packed(WORDS, OFFSETS), "words@offsets": OFFSETS}, "twice"),
        ({"word": Packed(WORDS, OFFSETS)}, "did you mean 'words'"),
    ],
)
def test_a_feed_says_what_it_lacks(model, feed, problem):
    with pytest.raises(InputError, match=problem):
        model.predict(feed)


def test_the_feed_decides_and_not_the_file():
    variables, x = [variable(name, (-1, 1)) for name in "xy"], np.float32([[1], [2], [3]])
    pooling = oarlock.load(inference(variables, [op("sequence_pool", {"X": "x"}, {"Out": "y"}, pooltype=b"SUM")]))
    assert pooling.predict(Packed(x, [0, 2, 3]))[0].tolist() == [[3], [3]]
    assert pooling.predict(Packed(x, [[0, 2], [0, 1, 3]]))[0].offsets == [0, 2]
    with pytest.raises(InputError, match="feed 'x' as"):
        pooling.predict(x)
    plain = oarlock.load(inference(variables, [op("relu", {"X": "x"}, {"Out": "y"})]), device="reference")
    assert (plain.predict(Packed(x, [0, 3]))[0].offsets, type(plain.predict(x)[0])) == ([0, 3], np.ndarray)


def test_only_copies_keep_the_offsets():
    x = Packed(np.arange(3.0), [[0, 2], [0, 1, 3]])
    pickles = [pickle.loads(pickle.dumps(x, protocol)) for protocol in (2, 5)]
    for same in (x.copy(), copy.copy(x), copy.deepcopy(x), *pickles):
        assert (same.tolist(), same.offsets, np.shares_memory(same, x)) == ([0, 1, 2], x.levels, False)
    assert {type(y) for y in (x.values, x[::-1], x + 1, np.asarray(x))} == {np.ndarray}
    assert (x.reshape(1, 3).levels, type(x.sum())) == ([], np.float64)
    assert repr(x) == "Packed(array([0., 1., 2.]), offsets=[[0, 2], [0, 1, 3]])"


def test_the_stand_in_has_set_lod_and_lod():
    predictor = create_predictor(Config(str(TAGGER), str(TAGGER.with_suffix(".pdiparams"))))
    words, tags = predictor.get_input_handle("words"), predictor.get_output_handle(predictor.get_output_names()[0])
    words.copy_from_cpu(WORDS)
    with pytest.raises(ValueError, match="set_lod"):
        predictor.run()
    words.set_lod([OFFSETS])
    words.copy_from_cpu(WORDS)
    predictor.run()
    assert (tags.lod(), tags.copy_to_cpu().tolist(), type(tags.copy_to_cpu())) == ([OFFSETS], TAGS.tolist(), np.ndarray)
    words.copy_from_cpu(WORDS[:5])
    with pytest.raises(ValueError, match="end at 12"):
        predictor.run()
    with pytest.raises(TypeError, match="whole numbers"):
        words.set_lod([[0, 0.5]])


def assert_saved(path):
    with np.load(path) as arrays:
        values, offsets = arrays
        assert offsets == f"{values}@offsets"
        assert_tagged(Packed(arrays[values], arrays[offsets]))


def test_files_hold_offsets_beside_their_values(command, tmp_path):  # noqa: F811
    (tmp_path / "in").mkdir()
    for name in ("words", "arr_0"):
        np.savez(f"in/{name}.npz", **{name: WORDS, f"{name}@offsets": OFFSETS})
    np.save("w.npy", WORDS), np.save("o.npy", OFFSETS)
    for inputs in (["in/words.npz", "--verify"], ["in/arr_0.npz"], ["w.npy", "words@offsets=o.npy"]):
        assert command("run", TAGGER, *inputs, "-o", "out.npz").status == 0
        assert_saved("out.npz")
    assert command("batch", TAGGER, "in", "out").status == 0
    assert_saved("out/words.npz"), assert_saved("out/arr_0.npz")
    assert "'words@offsets'" in command("run", TAGGER, "w.npy").err
    assert "twice" in command("run", TAGGER, "in/arr_0.npz", "words@offsets=o.npy").err


def test_a_dummy_is_one_sequence(command):  # noqa: F811
    assert command("run", TAGGER, "--shape", "5,1", "--json").report["outputs"][1]["values"] == [0, 5]
    assert "packed_gru" in command("inspect", TAGGER, "--ir").out


def test_a_plain_model_imports_nothing_for_sequences():
    script = "import sys, oarlock; oarlock.load(sys.argv[1], device='reference'); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script, MODEL], capture_output=True, text=True, check=True).stdout
    assert "oarlock.importers.paddle.frame" in loaded
    assert [word for word in ("sequences", "sharing", "ragged") if word in loaded] == []
