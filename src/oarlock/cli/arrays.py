"""Where a command's inputs come from: NumPy files, or dummies made to the model's own specs."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from oarlock import InputError, TensorSpec
from oarlock.cli.options import Shapes
from oarlock.formats.arrays import are_unnamed, read_arrays
from oarlock.packed import Packed, repacked, unpacked
from oarlock.runtime.feeds import shown, unknown_name

Feed = dict[str, np.ndarray]


def read_feed(specs: Sequence[TensorSpec], arguments: Sequence[str]) -> Feed:
    """Each argument is X.npy, NAME=X.npy or ALL.npz. Arrays without names fill the remaining inputs in order.

    Offsets are arrays of their own, such as `words@offsets`, in the files and in the feed.
    """
    named: Feed = {}
    unnamed: list[np.ndarray] = []
    for argument in arguments:
        name, path = split_argument(argument)
        contents = read_arrays(path)
        if isinstance(contents, np.ndarray):
            contents = {name or "arr_0": contents}
        elif name:
            raise InputError(f"{path} names its own arrays; leave out '{name}='")
        if are_unnamed(packed := repacked(contents)):
            unnamed += packed.values()
            continue
        for key, array in contents.items():
            if named.setdefault(name := _as_shown(key, specs), array) is not array:
                raise InputError(f"input {name!r} is given twice")
    remaining = [spec.name for spec in specs if spec.name not in named]
    if len(unnamed) > len(remaining):
        names = [spec.name for spec in specs]
        raise InputError(f"the model takes {len(names)} inputs {names}, but got {len(repacked(named)) + len(unnamed)}")
    placed = unpacked(dict(zip(remaining, unnamed)))
    if twice := placed.keys() & named:
        raise InputError(f"input {min(twice)!r} is given twice")
    return named | placed


def split_argument(argument: str) -> tuple[str, Path]:
    """The name and the file in NAME=FILE. The name may be left out, and is then empty."""
    has_name = "=" in argument and not os.path.exists(argument)
    name, path = argument.split("=", 1) if has_name else ("", argument)
    return name, Path(path)


def _as_shown(name: str, specs: Sequence[TensorSpec]) -> str:
    """A MindIR input may be given by its full name, and must not then get a dummy too."""
    names, short = [spec.name for spec in specs], name.rpartition(":")[2]
    return short if name not in names and short in names else name


def with_dummies(specs: Sequence[TensorSpec], given: Mapping[str, np.ndarray], shapes: Shapes) -> Feed:
    """`given`, and a dummy for each input that it lacks."""
    names = [spec.name for spec in specs]
    if "" in shapes and len(names) != 1:
        raise InputError(f"--shape needs the name of one of the inputs {names}, as in --shape NAME=1,3,48,320")
    if "" in shapes and names[0] in shapes:
        raise InputError(f"input {names[0]!r} has two shapes")
    shapes = {name or names[0]: shape for name, shape in shapes.items()}
    for name in shapes:
        if name not in names:
            raise unknown_name(name, "input", names, names)
        if name in given:
            raise InputError(f"input {name!r} has both a file and a --shape")
    rng = np.random.default_rng(0)
    dummies = {s.name: _as_one_sequence(s, _dummy(rng, s, shapes.get(s.name))) for s in specs if s.name not in given}
    return {**given, **{name: x for name, x in unpacked(dummies).items() if name not in given}}


def _as_one_sequence(spec: TensorSpec, x: np.ndarray) -> np.ndarray:
    return Packed(x, [*[[0, 1]] * (spec.lod_level - 1), [0, len(x)]]) if spec.lod_level and x.ndim else x


def _dummy(rng: np.random.Generator, spec: TensorSpec, shape: tuple[int, ...] | None) -> np.ndarray:
    if shape is None:
        if spec.shape is None or None in spec.shape[1:]:
            declared = "any shape" if spec.shape is None else f"the shape {shown(spec.shape)}"
            raise InputError(f"input {spec.name!r} has {declared}; choose its sizes with --shape {spec.name}=N,N,...")
        shape = tuple(1 if size is None else size for size in spec.shape)
    try:
        if spec.dtype.kind == "f":
            return rng.random(shape, np.float32).astype(spec.dtype, copy=False)
        return np.ones(shape, spec.dtype)  # Valid as an index, a label, a length and a mask alike.
    except (MemoryError, ValueError):
        raise InputError(f"an input {spec.name!r} of the shape {list(shape)} does not fit in memory") from None
