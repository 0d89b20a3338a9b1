"""Checking and converting the arrays that go into a run."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from typing import Any

import numpy as np

from oarlock.errors import InputError
from oarlock.importers.source import Declared
from oarlock.ir.types import BFLOAT16, FLOAT32, UINT16, converted, dtype_name, is_rounded, rounded_to_bfloat16


def conform(given: Any, declared: Declared, role: str = "input") -> np.ndarray:
    """`given` as an aligned row-major array of the declared dtype. It is copied only if it must be."""
    name = f"{role} {declared.name!r}"
    try:
        array = np.asarray(given)
    except (ValueError, TypeError) as error:
        raise InputError(f"{name} is not an array: {error}") from None
    if array.dtype != declared.dtype or is_rounded(declared.dtype):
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
    if _holds_bfloat16(array.dtype, dtype):
        array = converted(array.view(BFLOAT16), FLOAT32)
    if array.dtype.kind not in ("biufc" if dtype.kind == "c" else "biuf"):
        raise InputError(f"{name} must hold {dtype_name(dtype)} numbers, but holds {array.dtype}")
    is_whole = dtype.kind in "biu"
    if is_whole and array.dtype.kind == "f" and array.size:
        raise InputError(f"{name} must be {dtype}, but is {array.dtype}; convert it if its values are whole")
    with np.errstate(all="ignore"):
        result = rounded_to_bfloat16(array) if is_rounded(dtype) else array.astype(dtype, order="C")
    if is_whole and not np.array_equal(result, array):
        raise InputError(f"{name} holds values that {dtype} cannot")
    return result


def _holds_bfloat16(given: np.dtype, declared: np.dtype) -> bool:
    """The package ml_dtypes names the type. Paddle has its bits as uint16, and a .npy file as two raw bytes."""
    return given.name == "bfloat16" or (is_rounded(declared) and given in (UINT16, np.dtype("V2")))


def shown(shape: Iterable[int | None]) -> str:
    return "[" + ", ".join("?" if size is None else str(size) for size in shape) + "]"


def unknown_name(name: object, role: str, known: Iterable[str], expected: Iterable[str]) -> InputError:
    hints = difflib.get_close_matches(str(name), list(known), 1)
    advice = [f"did you mean {hints[0]!r}?"] if hints else []
    if listing := ", ".join(map(repr, expected)):
        advice.insert(0, f"its inputs are {listing}")
    return InputError("; ".join([f"the program has no {role} named {name!r}", *advice]))
