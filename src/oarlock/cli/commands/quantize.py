"""`oarlock quantize`: a recipe from a model and a folder of samples."""

import math
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

import oarlock
from oarlock.api.quantizing import DEFAULT_TOLERANCE, check_sample_count, checked_sample, make_recipe
from oarlock.batch.inputs import list_inputs, parse_inputs, read_bytes
from oarlock.cli import options
from oarlock.cli.outputs import check_output
from oarlock.cli.progress import in_stages, working
from oarlock.cli.terminal import say, say_json, say_table, warn


def quantize(
    path: options.ModelPath,
    samples: Annotated[
        Path, typer.Argument(metavar="SAMPLES", help="A folder of a few dozen images, or .npy or .npz files.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="Save the recipe here.")],
    tolerance: Annotated[
        float, typer.Option(help="The most that outputs may differ from float32's, relative to their size.")
    ] = DEFAULT_TOLERANCE,
    prepare: options.Prepare = None,
    params: options.Params = None,
    threads: options.Threads = None,
    json: options.Json = False,
) -> None:
    """Find a fast mix of int8, bf16 and float32 layers, for --precision."""
    if not 0 <= tolerance < math.inf:
        raise typer.BadParameter("it is a finite number from 0 up", param_hint="--tolerance")
    listing = list_inputs(samples, wants_images=prepare is not None)
    files = listing.files
    if listing.remark:
        warn(listing.remark)
    check_sample_count(len(files), str(samples))
    with working("loading the model"):
        model = oarlock.load(path, params, threads=threads)
    preparation = listing.preparation(model._program, prepare)
    read = [*files, preparation.file] if preparation and preparation.file else files
    check_output(output, model._program._source, list(map(str, read)))

    with in_stages() as progress:
        feeds = []
        for done, file in enumerate(files):
            progress("checking samples", done, len(files))
            feeds.append(checked_sample(model, parse_inputs(file, read_bytes(file), preparation), str(file)))
        recipe = make_recipe(model, feeds, tolerance, progress)
    recipe.save(output)

    if json:
        figures = {"tolerance": recipe.tolerance, "error": recipe.error, "speedup": recipe.speedup}
        say_json({"file": str(output), "samples": len(files), **figures, "layers": dict(recipe.layers)})
    else:
        _show(recipe)
        say(f"saved in {output}; give it to --precision")


def _show(recipe: oarlock.Recipe) -> None:
    counts = Counter(recipe.layers.values())
    say(f"error: {recipe.error:.2g}, within the tolerance of {recipe.tolerance:g}")
    say(f"speed-up: {recipe.speedup:.2f}x over float32, on this machine")
    if not counts:
        say("layers: none, since the model has no product with fixed float32 weights outside loops and branches")
        return
    say(f"layers: {counts['int8']} in int8, {counts['bf16']} in bf16, {counts['fp32']} in fp32")
    if wide := [(type_, name) for name, type_ in recipe.layers.items() if type_ != "int8"]:
        say()
        say_table(("kept in", "layer"), wide)
        say()
