"""Each stated limit is refused with a clear error, before anything large is allocated."""

import re
import tracemalloc
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import oarlock
from oarlock import FormatError, InputError, UnsupportedError, limits
from oarlock.formats.files import FileTensor, MemoryBlob
from oarlock.runtime import session
from tests.importers.paddle_programs import inference, op, variable
from tests.safety.damage import FORMATS, samples
from tests.safety.models import PARAMS, PROGRAM, check, rows

devices = pytest.mark.parametrize("device", ["cpu", "reference"])


@contextmanager
def refused(error, cause):
    tracemalloc.start()
    try:
        with pytest.raises(error, match=cause):
            yield
        assert tracemalloc.get_traced_memory()[1] < 2**26
    finally:
        tracemalloc.stop()


def one_op(type_, shape=(1,), **attributes):
    return inference([variable("x", shape), variable("y")], [op(type_, {"X": "x"}, {"Out": "y"}, **attributes)])


@pytest.fixture(scope="module", autouse=True)
def _everything_imported():
    check(oarlock.load(PROGRAM, PARAMS))


@devices
@pytest.mark.parametrize(
    "program",
    [
        one_op("tile", repeat_times=[2**20, 2**20]),
        one_op("tile", repeat_times=[2**31 - 1] * 4),
        one_op("pad", (1, 1), paddings=[2**30] * 4),
        one_op("unsqueeze2", axes=list(range(40))),
    ],
    ids=["tile", "past 64 bits", "pad", "rank"],
)
def test_a_file_cannot_ask_for_an_impossible_tensor(program, device):
    with refused(FormatError, "impossible shape"):
        oarlock.load(program, device=device)


@devices
def test_an_input_cannot_lead_to_an_impossible_tensor(device):
    program = inference(
        [variable("x", (-1, 1)), variable("y")], [op("matmul_v2", {"X": "x", "Y": "x"}, {"Out": "y"}, trans_y=True)]
    )
    model = oarlock.load(program, device=device)
    with refused(InputError, "matmul_v2.*impossible shape"):
        model.predict(np.ones((2**17, 1), np.float32))
    assert model.predict(np.ones((3, 1)))[0].sum() == 9


@devices
def test_data_cannot_ask_for_an_impossible_tensor(device):
    ops = [op("fill_constant", {"ShapeTensor": "x"}, {"Out": "y"}, dtype=5, value=1.0)]
    model = oarlock.load(inference([variable("x", (3,), "int64"), variable("y")], ops), device=device)
    for sizes in ([2**20] * 3, [0, 2**62, 2**62], [2, -3, -4]):
        with refused(InputError, "fill_constant"):
            model.predict(np.array(sizes))


@pytest.mark.parametrize("shape", [(1,) * 65, (0, 2**62, 2**62), (-1, -1)])
def test_a_weight_cannot_have_an_impossible_shape(shape):
    with pytest.raises(FormatError, match="impossible shape"):
        FileTensor(MemoryBlob(bytes(4), "weights"), 0, np.dtype("float32"), shape)


@pytest.mark.parametrize(
    "geometry",
    [
        {"ksize": [2**20, 2**20], "paddings": [2**20, 2**20], "strides": [2**21, 2**21]},
        {"ksize": [1, 1], "paddings": [0, 0], "strides": [1, 2**30]},
        {"ksize": [1, 1], "paddings": [0, 2**30], "strides": [1, 2**24]},
    ],
)
def test_a_window_cannot_reach_without_end(geometry):
    with refused(FormatError, str(limits.LONGEST_REACH)):
        oarlock.load(one_op("pool2d", (1, 1, 4, 4), pooling_type=b"avg", **geometry))


@pytest.mark.parametrize("limit, cause", [("MOST_OPS", "more than 2 ops"), ("LARGEST_PROGRAM", "the limit is 2")])
@pytest.mark.parametrize("format_", FORMATS)
def test_every_reader_counts_ops_and_bytes(format_, limit, cause, monkeypatch):
    monkeypatch.setattr(limits, limit, 2)
    with pytest.raises(UnsupportedError, match=cause):
        oarlock.load_program(samples(format_)[0].program)


def test_a_huge_file_is_not_read(tmp_path):
    with (tmp_path / "model.json").open("wb") as file:
        file.write(b'{"base_code": ')
        file.truncate(limits.LARGEST_PROGRAM + 1)
    with refused(UnsupportedError, "the limit is"):
        oarlock.load(tmp_path / "model.json")


def test_a_few_ops_cannot_unfold_into_too_many(monkeypatch):
    monkeypatch.setattr(limits, "MOST_OPS", 3)
    with pytest.raises(UnsupportedError, match="unfolds into more than 3"):
        oarlock.load(one_op("gelu"))


def test_threads_are_limited():
    with pytest.raises(InputError, match="threads"):
        oarlock.load(PROGRAM, PARAMS, threads=limits.MOST_THREADS + 1)


@pytest.mark.parametrize("fault, error", [(MemoryError, InputError), (RecursionError, UnsupportedError)])
def test_running_out_of_memory_or_stack_is_an_oarlock_error(fault, error, monkeypatch):
    def exhaust(*_):
        raise fault

    model = oarlock.load(PROGRAM, PARAMS)
    with monkeypatch.context() as patch:
        patch.setattr(session.Session, "_plan", exhaust)
        for call in (model.predict, model.dry_run, lambda _: oarlock.load(PROGRAM, PARAMS)):
            with pytest.raises(error, match="the model given as bytes"):
                call(rows(1))
    check(model)


def test_the_manual_states_every_limit():
    manual = (Path(__file__).parents[2] / "docs" / "safety.md").read_text()
    stated = [int(number.replace(",", "")) for number in re.findall(r"^\| [^|]+ \| ([\d,]+) \|$", manual, re.M)]
    assert stated == [value for name, value in vars(limits).items() if name.isupper()]
