"""`oarlock run`: one prediction from files to a file, or one for each image."""

import math
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import typer

import oarlock
from oarlock.cli import options
from oarlock.cli.arrays import Feed, with_dummies
from oarlock.cli.feeds import Feeds
from oarlock.cli.outputs import check_output
from oarlock.cli.progress import working
from oarlock.cli.terminal import say, say_json, typed, warn
from oarlock.formats.arrays import by_name, write_arrays
from oarlock.packed import unpacked

if TYPE_CHECKING:
    from oarlock.cli.findings import Viewer
    from oarlock.inspection.verification import Verdict

_LEADING = 8  # Elements of each output to show.


def run(
    path: options.ModelPath,
    inputs: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="INPUT", help="X.npy in input order, NAME=X.npy, ALL.npz, an image or a folder of them."
        ),
    ] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Save the outputs in this .npz file.")] = None,
    dump: Annotated[bool, typer.Option("--dump", help="Show every variable, or with -o save them all.")] = False,
    verify: Annotated[bool, typer.Option("--verify", help="Compare every variable with the reference's.")] = False,
    tolerance: Annotated[float | None, typer.Option(help="For --verify, relative to a tensor's largest value.")] = None,
    prepare: options.Prepare = None,
    labels: options.Labels = None,
    top: Annotated[
        int | None, typer.Option(min=1, help="The most to show: by default 5 classes, or all boxes.")
    ] = None,
    threshold: Annotated[
        float | None, typer.Option(help="The score to be above. For boxes, by default the model's own, or 0.5.")
    ] = None,
    draw: Annotated[Path | None, typer.Option(metavar="OUT.png", help="Draw a detector's boxes on the image.")] = None,
    shape: options.Shape = None,
    params: options.Params = None,
    device: options.Device = "cpu",
    precision: options.Precision = "fp32",
    threads: options.Threads = None,
    seed: options.Seed = None,
    json: options.Json = False,
) -> None:
    """Make a prediction from .npy or .npz files, or one for each image."""
    shapes = options.parse_shapes(shape)
    if tolerance is not None and not (verify and tolerance >= 0):
        raise typer.BadParameter("it is a number from 0 up, and needs --verify", param_hint="--tolerance")
    if threshold is not None and not math.isfinite(threshold):
        raise typer.BadParameter("it is a finite number", param_hint="--threshold")
    if draw and dump:
        raise typer.BadParameter("it cannot go with --dump", param_hint="--draw")
    with working("loading the model"):
        model = oarlock.load(path, params, **options.placement(device, precision, threads), seed=seed)
    feeds = Feeds(model._program, inputs, prepare)
    if not feeds.images:
        _refuse("it needs an image among the inputs", labels=labels, top=top, threshold=threshold, draw=draw)
    if feeds.count > 1:
        advice = f"it is for one image, not {feeds.count}; `oarlock batch` saves the outputs of many"
        _refuse(advice, output=output, dump=dump, verify=verify, draw=draw)

    viewer = None
    if feeds.preparation:
        from oarlock.cli.findings import Viewer

        viewer = Viewer(model, feeds.preparation, params, labels, top, threshold, draw)
    for file in filter(None, (output, draw)):
        check_output(file, model._program._source, [*feeds.files, *(viewer.files if viewer else ())], precision)
    if output and draw and os.path.realpath(output) == os.path.realpath(draw):
        raise typer.BadParameter("it is the same file as --output", param_hint="--draw")
    if viewer and feeds.count > 1:
        _run_each(model, feeds, shapes, viewer, json)
        return

    given, image = feeds.read(0)
    feed = with_dummies(model.inputs, given, shapes) if shapes or not inputs else given
    _warn_of_dummies(feed, given)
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
    found = viewer.view(arrays, image) if viewer and image and not dump else None

    if json:
        items = [_as_json(name, array, with_values=not (output or dump)) for name, array in arrays.items()]
        if dump:
            items = [x | {"op": op} | _figures(array) for x, op, array in zip(items, makers, arrays.values())]
        report = {"variables" if dump else "outputs": items} | (found.as_json() if found else {})
        say_json(report | ({"verify": _verdict(verdict)} if verdict else {}))
    elif dump and output:
        say(f"{len(arrays)} variables saved in {output}")
    elif found:
        found.show()
    else:
        _show(arrays, makers)
    if verdict and not verdict.fault and not json:
        say(f"{verdict.variables} variables agree with the reference, the outputs to {verdict.largest_error:.1e}")
    if verdict and verdict.fault:
        raise oarlock.DeviceError(str(verdict.fault))


def _run_each(model: oarlock.Model, feeds: Feeds, shapes: options.Shapes, viewer: "Viewer", json: bool) -> None:
    """Each image gets the answer that it would get alone, and one that cannot be read does not stop the rest."""
    reports, failures = [], []
    for number, file in enumerate(feeds.images):
        try:
            given, image = feeds.read(number)
        except (oarlock.FormatError, oarlock.InputError) as error:
            warn(f"failed: {error}")
            failures.append({"file": str(file), "error": str(error)})
            continue
        feed = with_dummies(model.inputs, given, shapes) if shapes else given
        if number == len(failures):
            _warn_of_dummies(feed, given)
        with working(f"running {file}"), model.scope._variables.provisionally():
            arrays, makers = _outputs(model, feed)
        found = viewer.view(arrays, image) if image else None
        if json:
            items = [_as_json(name, array, with_values=not found) for name, array in arrays.items()]
            reports.append({"file": str(file), "outputs": items} | (found.as_json() if found else {}))
            continue
        if number > len(failures):
            say()
        say(str(file))
        if found:
            found.show()
        else:
            _show(arrays, makers)
    if json:
        say_json({"images": reports, "failed": failures})
    if failures:
        raise typer.Exit(1)


def _refuse(reason: str, **given: Any) -> None:
    for option, value in given.items():
        if value is not None and value is not False:
            raise typer.BadParameter(reason, param_hint=f"--{option}")


def _warn_of_dummies(feed: Feed, given: Feed) -> None:
    if dummies := [name for name in feed if name not in given]:
        warn(f"using dummy values for {', '.join(dummies)}")


def _show(arrays: Feed, makers: list[str | None]) -> None:
    for (name, array), maker in zip(arrays.items(), makers):
        say(f"{name}{f' = {maker}' if maker else ''}: {typed(array)} {_summary(array)}")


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
