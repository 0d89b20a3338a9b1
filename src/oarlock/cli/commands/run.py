"""`oarlock run`: one prediction, from files to a file."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import typer

import oarlock
from oarlock.cli import options
from oarlock.cli.arrays import Feed, read_feed, with_dummies
from oarlock.cli.outputs import check_output
from oarlock.cli.progress import working
from oarlock.cli.terminal import say, say_json, typed, warn
from oarlock.formats.arrays import by_name, write_arrays
from oarlock.packed import unpacked

if TYPE_CHECKING:
    from oarlock.inspection.verification import Verdict

_LEADING = 8  # Elements of each output to show.


def run(
    path: options.ModelPath,
    inputs: Annotated[
        list[str] | None, typer.Argument(metavar="INPUT", help="X.npy in input order, NAME=X.npy or ALL.npz.")
    ] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Save the outputs in this .npz file.")] = None,
    dump: Annotated[bool, typer.Option("--dump", help="Show every variable, or with -o save them all.")] = False,
    verify: Annotated[bool, typer.Option("--verify", help="Compare every variable with the reference's.")] = False,
    tolerance: Annotated[float | None, typer.Option(help="For --verify, relative to a tensor's largest value.")] = None,
    shape: options.Shape = None,
    params: options.Params = None,
    device: options.Device = "cpu",
    precision: options.Precision = "fp32",
    threads: options.Threads = None,
    seed: options.Seed = None,
    json: options.Json = False,
) -> None:
    """Make one prediction from .npy or .npz files."""
    shapes = options.parse_shapes(shape)
    if tolerance is not None and not (verify and tolerance >= 0):
        raise typer.BadParameter("it is a number from 0 up, and needs --verify", param_hint="--tolerance")
    with working("loading the model"):
        model = oarlock.load(path, params, **options.placement(device, precision, threads), seed=seed)
    if output:
        check_output(output, model._program._source, inputs, precision)
    feed = given = read_feed(model.inputs, inputs or ())
    if shapes or not inputs:
        feed = with_dummies(model.inputs, given, shapes)
    if dummies := [name for name in feed if name not in given]:
        warn(f"using dummy values for {', '.join(dummies)}")

    verdict = None
    if verify:
        from oarlock.inspection import verification

        tolerance = verification.default_tolerance(model) if tolerance is None else tolerance
        with working("comparing with the reference"):
            verdict = verification.verify(model, feed, tolerance)
    with working("compiling and running"):
        arrays, makers = _variables(model, feed) if dump else _outputs(model, feed)
    if output:
        write_arrays(output, arrays)

    if json:
        items = [_as_json(name, array, with_values=not (output or dump)) for name, array in arrays.items()]
        if dump:
            items = [x | {"op": op} | _figures(array) for x, op, array in zip(items, makers, arrays.values())]
        say_json({"variables" if dump else "outputs": items} | ({"verify": _verdict(verdict)} if verdict else {}))
    elif dump and output:
        say(f"{len(arrays)} variables saved in {output}")
    else:
        for (name, array), maker in zip(arrays.items(), makers):
            say(f"{name}{f' = {maker}' if maker else ''}: {typed(array)} {_summary(array)}")
    if verdict and not verdict.fault and not json:
        say(f"{verdict.variables} variables agree with the reference, the outputs to {verdict.largest_error:.1e}")
    if verdict and verdict.fault:
        raise oarlock.DeviceError(str(verdict.fault))


def _outputs(model: oarlock.Model, feed: Feed) -> tuple[Feed, list[str | None]]:
    arrays = unpacked(by_name((spec.name for spec in model.outputs), model.predict(feed)))
    return arrays, [None] * len(arrays)


def _variables(model: oarlock.Model, feed: Feed) -> tuple[Feed, list[str | None]]:
    """Every variable, and the type of the op that made each."""
    from oarlock.inspection.tracing import trace

    found = trace(model, feed)
    makers = [x.origin.type if x.origin else None for x in found]
    return by_name((x.name for x in found), (x.array for x in found)), makers


def _verdict(verdict: "Verdict") -> dict[str, Any]:
    fault = verdict.fault
    found = fault and {"variable": fault.variable, "op": fault.origin and str(fault.origin), "message": str(fault)}
    return {"variables": verdict.variables, "largest_error": verdict.largest_error, "fault": found}


def _as_json(name: str, array: np.ndarray, with_values: bool) -> dict[str, Any]:
    return {"name": name, "dtype": str(array.dtype), "shape": array.shape} | ({"values": array} if with_values else {})


def _figures(array: np.ndarray) -> dict[str, Any]:
    """The range and the mean leave NaN out, so that they still say something. Complex numbers go by magnitude."""
    missing = np.isnan(array)
    numbers = array[~missing] if missing.any() else array
    numbers = np.abs(numbers) if array.dtype.kind == "c" else numbers
    figures = {
        "leading": array.flat[:_LEADING],
        "nan": array.size - numbers.size,
        "min": None,
        "mean": None,
        "max": None,
    }
    if numbers.size:
        with np.errstate(all="ignore"):
            figures |= {"min": numbers.min(), "mean": numbers.mean(dtype=np.float64), "max": numbers.max()}
    return figures


def _summary(array: np.ndarray) -> str:
    figures = _figures(array)
    leading = " ".join(f"{x:.6g}" if array.dtype.kind in "fc" else str(x) for x in figures["leading"])
    if array.size <= _LEADING:
        return f"[{leading}]"
    parts = [f"{name} {figures[name]:.6g}" for name in ("min", "mean", "max") if figures[name] is not None]
    return f"[{leading} ...] " + ", ".join(parts + [f"{figures['nan']} NaN"] * bool(figures["nan"]))
