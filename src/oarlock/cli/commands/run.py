"""`oarlock run`: one prediction, from files to a file."""

import zipfile
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import oarlock
from oarlock.cli import options
from oarlock.cli.arrays import Feed, read_feed, with_dummies
from oarlock.cli.terminal import say, say_json, typed, warn
from oarlock.formats.atomic import replacing

_LEADING = 8  # Elements of each output to show.


def run(
    path: options.ModelPath,
    inputs: Annotated[
        list[str] | None, typer.Argument(metavar="INPUT", help="X.npy in input order, NAME=X.npy or ALL.npz.")
    ] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Save the outputs in this .npz file.")] = None,
    shape: options.Shape = None,
    params: options.Params = None,
    device: options.Device = "cpu",
    precision: options.Precision = options.Precisions.fp32,
    threads: options.Threads = None,
    json: options.Json = False,
) -> None:
    """Make one prediction from .npy or .npz files."""
    shapes = options.parse_shapes(shape)
    model = oarlock.load(path, params, **options.placement(device, precision, threads))
    feed = given = read_feed(model.inputs, inputs or ())
    if shapes or not inputs:
        feed = with_dummies(model.inputs, given, shapes)
    if dummies := [name for name in feed if name not in given]:
        warn(f"using dummy values for {', '.join(dummies)}")
    outputs = _by_name(model.outputs, model.predict(feed))
    if output:
        _save(output, outputs)
    if json:
        say_json({"outputs": [_as_json(name, array, with_values=not output) for name, array in outputs.items()]})
    else:
        for name, array in outputs.items():
            say(f"{name}: {typed(array)} {_summary(array)}")


def _by_name(specs: list[oarlock.TensorSpec], arrays: list[np.ndarray]) -> Feed:
    """A model may give one variable twice."""
    outputs: Feed = {}
    for n, (spec, array) in enumerate(zip(specs, arrays)):
        outputs[f"{spec.name}#{n}" if spec.name in outputs else spec.name] = array
    return outputs


def _save(path: Path, arrays: Feed) -> None:
    """As np.savez does, which would take an output named `file` for its own argument."""
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)


def _as_json(name: str, array: np.ndarray, with_values: bool) -> dict[str, Any]:
    return {"name": name, "dtype": str(array.dtype), "shape": array.shape} | ({"values": array} if with_values else {})


def _summary(array: np.ndarray) -> str:
    leading = " ".join(f"{x:.6g}" if array.dtype.kind == "f" else str(x) for x in array.flat[:_LEADING])
    if array.size <= _LEADING:
        return f"[{leading}]"
    with np.errstate(all="ignore"):
        return f"[{leading} ...] min {array.min():.6g}, mean {array.mean(dtype=np.float64):.6g}, max {array.max():.6g}"
