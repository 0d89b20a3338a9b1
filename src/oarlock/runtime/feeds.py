"""Checking and converting the arrays that go into a run."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from typing import Any

import numpy as np

from oarlock.errors import InputError
from oarlock.importers.source import Declared


def conform(given: Any, declared: Declared, role: str = "input") -> np.ndarray:
    """`given` as an aligned row-major array of the declared dtype. It is copied only if it must be."""
    name = f"{role} {declared.name!r}"
    try:
        array = np.asarray(given)
    except (ValueError, TypeError) as error:
        raise InputError(f"{name} is not an array: {error}") from None
    if array.dtype != declared.dtype:
        array = _converted(array, declared.dtype, name)
    shape = declared.shape
    if shape is not None and array.shape != shape:
        if array.shape in ((), (1,)) and shape in ((), (1,)):  # Paddle's releases differ on the shape of a scalar.
            array = array.reshape((1,) * len(shape))
        elif array.ndim != len(shape) or any(want not in (None, have) for want, have in zip(shape, array.shape)):
            problem = "rank" if array.ndim != len(shape) else "size"
            raise InputError(f"{name} has the wrong {problem}: got {list(array.shape)}, but expected {shown(shape)}")
    return array if array.flags.c_contiguous and array.flags.aligned else array.copy()


def _converted(array: np.ndarray, dtype: np.dtype, name: str) -> np.ndarray:
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold {dtype} numbers, but holds {array.dtype}")
    if array.dtype.kind == "f" != dtype.kind and array.size:
        raise InputError(f"{name} must be {dtype}, but is {array.dtype}; convert it if its values are whole")
    with np.errstate(all="ignore"):
        converted = array.astype(dtype, order="C")
    if dtype.kind != "f" and not np.array_equal(converted, array):
        raise InputError(f"{name} holds values that {dtype} cannot")
    return converted


def shown(shape: Iterable[int | None]) -> str:
    return "[" + ", ".join("?" if size is None else str(size) for size in shape) + "]"


def unknown_name(name: object, role: str, known: Iterable[str], expected: Iterable[str]) -> InputError:
    hints = difflib.get_close_matches(str(name), list(known), 1)
    advice = [f"did you mean {hints[0]!r}?"] if hints else []
    if listing := ", ".join(map(repr, expected)):
        advice.insert(0, f"its inputs are {listing}")
    return InputError("; ".join([f"the program has no {role} named {name!r}", *advice]))
