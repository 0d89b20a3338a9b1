"""Ways to damage a model file, and what must hold whatever the damage. `tools/fuzz.py` uses them too."""

import io
import itertools
import json
import random
import tarfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np

import oarlock
from oarlock import limits
from oarlock.formats.mindir.schema import SCHEMA as MINDIR
from oarlock.formats.onnx.schema import SCHEMA as ONNX
from oarlock.formats.paddle.program_desc import SCHEMA as PADDLE
from oarlock.runtime.steps import ControlStep
from tests.importers.paddle_programs import RECORDED

FORMATS = ["legacy", "pir", "mindir", "onnx"]
MINDIR_CASES = Path(__file__).parents[1] / "fixtures" / "mindir" / "cases.tar.xz"
INTEGERS = [-(2**63), -(2**31), -9, -3, -2, -1, 0, 1, 2, 3, 4, 5, 7, 33, 2**31 - 1, 2**32, 2**62, 2**63 - 1]
FLOATS = [0.0, -1.0, 0.5, 2.5, 1e-30, 1e30, float("inf"), float("nan")]
MOST_TURNS = 200


@dataclass(frozen=True)
class Sample:
    name: str
    format: str
    program: bytes
    params: bytes | None
    inputs: list


@cache
def samples(format_):
    """The recorded models of one of `FORMATS`."""
    if format_ in ("mindir", "onnx"):
        return list(_mindir_samples() if format_ == "mindir" else _onnx_samples())
    chosen = {name: case for name, case in RECORDED.items() if name.startswith(format_)}
    return [Sample(name, format_, case.program, case.params, case.runs[0][0]) for name, case in chosen.items()]


def _mindir_samples():
    with tarfile.open(MINDIR_CASES) as tar:
        files = {member.name: tar.extractfile(member).read() for member in tar if member.isfile()}
    for name in sorted(name.removesuffix("/model.mindir") for name in files if name.endswith("/model.mindir")):
        arrays = np.load(io.BytesIO(files[f"{name}/inputs.npz"]))
        inputs = [arrays[f"r0_i{n}"] for n in range(sum(key.startswith("r0_") for key in arrays))]
        yield Sample(name, "mindir", files[f"{name}/model.mindir"], None, inputs)


def _onnx_samples():
    """Our programs, and a small one of ONNX's node tests for each op."""
    from tests.onnx.node_tests import FAMILIES, as_array, cases_of, in_form, is_counted
    from tests.onnx.programs import PROGRAMS

    for name, program in PROGRAMS.items():
        yield Sample(name, "onnx", program.data, None, program.feeds[0])
    rng = random.Random(0)
    for family in FAMILIES:
        cases = [x for x in cases_of(family) if is_counted(x) and len(x.model.graph.node) == 1]
        if small := [x for x in cases if sum(as_array(y).size for y in x.data_sets[0][0]) < 2000]:
            case = in_form(rng.choice(small), "weights")
            yield Sample(
                case.name, "onnx", case.model.SerializeToString(), None, list(map(as_array, case.data_sets[0][0]))
            )


def outcome(program, params, inputs, device):
    """Either "ran" or "refused"; any other exception is a fault. A sound file may ask for hours of work, so loops
    are cut short and tensors kept small."""
    turns, holds = itertools.count(), ControlStep._holds
    with (
        mock.patch.object(ControlStep, "_holds", lambda *given: holds(*given) and next(turns) < MOST_TURNS),
        mock.patch.object(limits, "MOST_ELEMENTS", 2**22),
    ):
        try:
            oarlock.load(program, params, device=device, threads=1).predict(inputs)
        except oarlock.OarlockError:
            return "refused"
    return "ran"


def scrambled(data, rng):
    """Bytes changed, dropped, repeated or cut off."""
    at, length = rng.randrange(len(data)), rng.choice([1, 2, 8, 64])
    before, after = data[:at], data[at + length :]
    flipped = bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :]
    endings = [flipped, flipped, rng.randbytes(length) + after, b"\xff" * length + after, after, b""]
    return before + rng.choice([*endings, data[at : at + length] + data[at:]])


def edited(format_, data, rng):
    """A file that still parses, so that the importer, the passes or the kernels have to notice."""
    if format_ == "pir":
        document = json.loads(data)
        _edit(list(_json_places(document)), rng)
        return json.dumps(document).encode()
    schema, root = {"legacy": (PADDLE, "ProgramDesc"), "mindir": (MINDIR, "Model"), "onnx": (ONNX, "Model")}[format_]
    message = schema.parse(root, data, "")
    _edit(list(_message_places(message)), rng)
    return message.SerializeToString()


class _Fields:
    """A message, indexed like the containers of JSON."""

    def __init__(self, message):
        self._message = message

    def __getitem__(self, name):
        return getattr(self._message, name)

    def __setitem__(self, name, value):
        setattr(self._message, name, value)

    def __delitem__(self, name):
        self._message.ClearField(name)


def _json_places(item, kind=""):
    """Each (kind of place, container, key). Values that change places stay within one kind, as op types do."""
    for key, child in item.items() if isinstance(item, dict) else enumerate(item):
        inner = f"{kind[-4:]}/{key}" if isinstance(key, str) else kind
        yield inner, item, key
        if isinstance(child, dict | list):
            yield from _json_places(child, inner)


def _message_places(message):
    for field, value in message.ListFields():
        is_single = isinstance(value, int | float | str | bytes) or hasattr(value, "ListFields")
        for container, key in (
            [(_Fields(message), field.name)] if is_single else [(value, n) for n in range(len(value))]
        ):
            yield field.full_name, container, key
            if field.message_type:
                yield from _message_places(container[key])


def _edit(places, rng):
    """Every kind of place is as likely as any other, however few there are of it."""
    kind = rng.choice(sorted({kind for kind, _, _ in places}))
    alike = [(container, key) for other, container, key in places if other == kind]
    container, key = rng.choice(alike)
    old, (other, other_key) = container[key], rng.choice(alike)
    if rng.random() < 0.15 or hasattr(old, "ListFields"):
        del container[key]
        return
    if isinstance(old, bool):
        choices = [not old]
    elif isinstance(old, int):
        choices = [*INTEGERS, *[old - 1, old + 1, other[other_key]] * 4]
    elif isinstance(old, float):
        choices = FLOATS
    elif isinstance(old, list):
        choices = [old[1:], old + old[-1:], old[::-1]]
    elif isinstance(old, bytes) and old:
        choices = [other[other_key], rng.randbytes(len(old)), bytes(len(old)), b"\xff" * len(old)]
    else:
        choices = [other[other_key]]
    if isinstance(container, dict | list) and rng.random() < 0.1:
        choices = [None, True, 2**70, 0.5, "", "\ud800", [], [[]], {}]
    try:
        container[key] = json.loads(json.dumps(new)) if isinstance(new := rng.choice(choices), dict | list) else new
    except ValueError:  # Too large for a field of 32 bits.
        container[key] = -1
