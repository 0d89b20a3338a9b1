"""Programs for the tests of the Paddle importer: those recorded from Paddle, and ways to write others."""

import io
import json
import struct
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from oarlock.formats.paddle.program_desc import SCHEMA

_FIXTURES = Path(__file__).parents[1] / "fixtures" / "paddle_programs"
_DTYPE_CODES = {"bool": 0, "int32": 2, "int64": 3, "float16": 4, "float32": 5, "int8": 21, "bfloat16": 22}
_DTYPE_CODES |= {"complex64": 23, "complex128": 24}


@dataclass(frozen=True)
class Recorded:
    suffix: str
    program: bytes
    params: bytes | None
    runs: list  # (inputs, outputs)

    def write(self, folder, stem="model"):
        folder.mkdir(parents=True, exist_ok=True)
        if self.params:
            (folder / f"{stem}.pdiparams").write_bytes(self.params)
        path = folder / f"{stem}{self.suffix}"
        path.write_bytes(self.program)
        return path

    def check(self, model):
        for inputs, outputs in self.runs:
            for n, (got, want) in enumerate(zip(model.predict(inputs), outputs, strict=True)):
                assert (got.dtype, got.shape) == (want.dtype, want.shape), f"output {n}"
                np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5, err_msg=f"output {n}")


def _recorded(archive, name, suffix):
    arrays = np.load(io.BytesIO(archive.read(f"{name}/runs.npz")))

    def numbered(prefix):
        return [arrays[f"{prefix}/{n}"] for n in range(sum(key.startswith(prefix) for key in arrays))]

    params = f"{name}/model.pdiparams"
    runs = [(numbered(f"{run}/input"), numbered(f"{run}/output")) for run in range(3)]
    weights = archive.read(params) if params in archive.namelist() else None
    return Recorded(suffix, archive.read(f"{name}/model{suffix}"), weights, runs)


RECORDED = {}
for _format, _version, _suffix in [("legacy", "2.6.2", ".pdmodel"), ("pir", "3.2.2", ".json")]:
    with zipfile.ZipFile(_FIXTURES / f"paddle-{_version}.zip") as _archive:
        for _name in sorted({member.partition("/")[0] for member in _archive.namelist()}):
            RECORDED[f"{_format}-{_name}"] = _recorded(_archive, _name, _suffix)


def record(array):
    """A tensor as a parameter file holds it."""
    desc = SCHEMA.new("TensorDesc", dtype=_DTYPE_CODES[array.dtype.name], dims=array.shape).SerializeToString()
    return struct.pack("<IQIi", 0, 0, 0, len(desc)) + desc + array.tobytes()


def variable(name, shape=(2,), dtype="float32", **flags):
    return {
        "name": name,
        "type": {"kind": 7, "tensor": {"desc": {"dtype": _DTYPE_CODES[dtype], "dims": shape}}},
        **flags,
    }


def op(type_, inputs, outputs, **attributes):
    """A ProgramDesc op. A slot's variables are one string, with spaces between."""
    fields = {bool: (6, "bool"), int: (0, "int"), float: (1, "float"), bytes: (2, "string"), list: (3, "ints")}

    def attribute(name, value):
        code, field = (8, "block") if name == "sub_block" else fields[type(value)]
        if field == "ints" and any(isinstance(item, float) for item in value):
            code, field = 4, "floats"
        return {"name": name, "type": code, field: value}

    def slots(names):
        return [{"name": slot, "variables": text.split()} for slot, text in names.items()]

    encoded = [attribute(*item) for item in attributes.items()]
    return {"type": type_, "inputs": slots(inputs), "outputs": slots(outputs), "attributes": encoded}


def program_desc(*blocks, version=2_006_002):
    """Each block is its variables and its ops."""
    messages = [{"index": n, "parent": n - 1, "variables": v, "ops": ops} for n, (v, ops) in enumerate(blocks)]
    return SCHEMA.new("ProgramDesc", blocks=messages, version={"number": version}).SerializeToString()


def inference(variables, ops, *blocks, **options):
    """A ProgramDesc that is fed "x" and fetches "y"."""
    feed, fetch = op("feed", {}, {"Out": "x"}, col=0), op("fetch", {"X": "y"}, {}, col=0)
    return program_desc((variables, [feed, *ops, fetch]), *blocks, **options)


def edited_pir(name, change):
    """A recorded PIR program, after `change(document, its top-level ops)`."""
    document = json.loads(RECORDED[f"pir-{name}"].program)
    change(document, document["program"]["regions"][0]["blocks"][0]["ops"])
    return json.dumps(document).encode()
