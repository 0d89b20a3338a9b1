"""The arguments and options that commands share."""

import os
import re
from pathlib import Path
from typing import Annotated, Any

import typer

from oarlock.api.recipe import FLOAT_TYPES, read_precision

Shapes = dict[str, tuple[int, ...]]  # By input. The name "" stands for a model's only input.


def _checked_precision(text: str | None) -> str | None:
    if text is None or text in FLOAT_TYPES or os.path.exists(text):
        return text
    advice = "; `oarlock quantize` makes a recipe for int8" * (text == "int8")
    raise typer.BadParameter(f"{text!r} is not fp32, bf16, fp16 or a recipe's file that exists{advice}")


PRECISION = typer.Option(
    metavar="TYPE|FILE", callback=_checked_precision, help="fp32, bf16, fp16, or a recipe from `oarlock quantize`."
)

ModelPath = Annotated[
    Path,
    typer.Argument(
        metavar="MODEL", help="A .pdmodel, .json, .mindir, .onnx or __model__ file, its folder or its prefix."
    ),
]
Params = Annotated[Path | None, typer.Option(help="Paddle's weights, if they are not beside the model.")]
Device = Annotated[str, typer.Option(help="cpu, cuda, cuda:N or reference, or several with commas, best first.")]
Precision = Annotated[str, PRECISION]
Threads = Annotated[int | None, typer.Option(min=1, help="By default, one for each available core.")]
Seed = Annotated[int | None, typer.Option(help="For a model that samples. By default, a new one.")]
Shape = Annotated[list[str] | None, typer.Option(metavar="NAME=1,3,48,320", help="The shape of a dummy input.")]
InputsOrImages = Annotated[
    list[str] | None,
    typer.Option(
        "--input", metavar="FILE", help="In place of dummies: X.npy, NAME=X.npy, ALL.npz, an image or a folder of them."
    ),
]
Inputs = Annotated[
    list[str] | None,
    typer.Option("--input", metavar="FILE", help="Real inputs, in place of dummies: X.npy, NAME=X.npy or ALL.npz."),
]
Prepare = Annotated[
    str | None,
    typer.Option(
        metavar="STEPS|FILE",
        help="How to prepare images: a YAML file, or steps such as 'imagenet' or 'rgb resize=224 scale=1/255'. "
        "By default, the inference.yml or infer_cfg.yml beside the model.",
    ),
]
Labels = Annotated[
    Path | None, typer.Option(metavar="FILE", help="The classes' names, one on each line. By default, the model's own.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]


def devices(text: str) -> str | list[str]:
    """A device that is named alone must be there. One in a list may be absent."""
    return text.split(",") if "," in text else text


def placement(device: str, precision: str, threads: int | None) -> dict[str, Any]:
    """Keyword arguments for `oarlock.load` and `oarlock.Executor`."""
    return {"device": devices(device), "precision": read_precision(precision), "threads": threads}


def parse_shapes(texts: list[str] | None) -> Shapes:
    shapes = {}
    for text in texts or ():
        name, _, sizes = text.rpartition("=")
        if not re.fullmatch(r"([0-9]{1,18}([,x][0-9]{1,18})*)?", sizes):
            raise typer.BadParameter(f"{text!r} is not of the form NAME=1,3,48,320", param_hint="--shape")
        if name in shapes:
            raise typer.BadParameter(
                f"it is given twice for {repr(name) if name else 'the input'}", param_hint="--shape"
            )
        shapes[name] = tuple(map(int, re.findall("[0-9]+", sizes)))
    return shapes
