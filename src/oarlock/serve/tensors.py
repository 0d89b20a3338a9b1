"""The protocol's tensors: its datatypes, and their elements as JSON and as bytes."""

from __future__ import annotations

import base64
import itertools
import json
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from oarlock.ir.types import impossible, is_possible
from oarlock.serve.errors import Refusal, quoted
from oarlock.serve.limits import MOST_STRINGS

Shape = tuple[int, ...]

DTYPES: dict[str, np.dtype] = {
    "BOOL": np.dtype(bool),
    **{f"UINT{8 * size}": np.dtype(f"<u{size}") for size in (1, 2, 4, 8)},
    **{f"INT{8 * size}": np.dtype(f"<i{size}") for size in (1, 2, 4, 8)},
    **{f"FP{8 * size}": np.dtype(f"<f{size}") for size in (2, 4, 8)},
    "BYTES": np.dtype(object),
}
DATATYPES = {dtype: name for name, dtype in DTYPES.items()}

_JSON_TYPES: dict[str, tuple[set[type], str]] = {
    "b": ({bool}, "true and false"),
    "u": ({int}, "whole numbers"),
    "i": ({int}, "whole numbers"),
    "f": ({int, float}, "numbers"),
    "O": ({str}, "strings in base64"),
}
_JSON_PIECE = 4096  # Elements. Python's encoder keeps the GIL, so it gets a few milliseconds' work at a time.


def read_dtype(datatype: Any) -> np.dtype:
    if not isinstance(datatype, str) or datatype not in DTYPES:
        raise Refusal(f"the datatype {quoted(datatype)} is not one of {', '.join(DTYPES)}")
    return DTYPES[datatype]


def read_shape(shape: Any, dtype: np.dtype) -> Shape:
    if not isinstance(shape, list) or not all(type(size) is int and 0 <= size < 2**64 for size in shape):
        raise Refusal(f"the shape must be a list of sizes, none negative, not {quoted(shape)}")
    if not is_possible(tuple(shape)):
        raise Refusal(f"it is {impossible(tuple(shape))}")
    if dtype.hasobject and math.prod(shape) > MOST_STRINGS:
        raise Refusal(f"it has {math.prod(shape)} images, and the limit is {MOST_STRINGS}", 413)
    return tuple(shape)


def from_bytes(data: memoryview, dtype: np.dtype, shape: Shape) -> np.ndarray:
    count = math.prod(shape)
    if dtype.hasobject:
        return _strings(data, count).reshape(shape)
    if len(data) != count * dtype.itemsize:
        raise Refusal(f"{DATATYPES[dtype]}{list(shape)} takes {count * dtype.itemsize} bytes, but it has {len(data)}")
    array = np.frombuffer(data, dtype).reshape(shape)
    if dtype.kind == "b" and count and array.view(np.uint8).max() > 1:
        raise Refusal("each byte of a BOOL tensor must be 0 or 1")
    return array


def _strings(data: memoryview, count: int) -> np.ndarray:
    """Each is four bytes that give its length, and then its bytes."""
    strings, start = list[bytes](), 0
    while len(strings) < count and start + 4 <= len(data):
        end = start + 4 + int.from_bytes(data[start : start + 4], "little")
        strings.append(bytes(data[start + 4 : end]))
        start = end
    if len(strings) < count or start != len(data):
        raise Refusal(f"its {len(data)} bytes are not {count} strings, each after its length in 4 bytes")
    return np.array(strings, object)


def from_json(data: Any, dtype: np.dtype, shape: Shape) -> np.ndarray:
    elements, (types, wording) = _flattened(data, shape), _JSON_TYPES[dtype.kind]
    if not set(map(type, elements)) <= types:
        stranger = next(x for x in elements if type(x) not in types)
        raise Refusal(f"{DATATYPES[dtype]} data must be {wording}, but it holds {quoted(stranger)}")
    if dtype.hasobject:
        return np.array([_decoded(text) for text in elements], object).reshape(shape)
    if elements and dtype.kind in "iu":
        for extreme in (min(elements), max(elements)):
            if not np.iinfo(dtype).min <= extreme <= np.iinfo(dtype).max:
                raise Refusal(f"{quoted(extreme)} is out of {DATATYPES[dtype]}'s range")
    try:
        with np.errstate(over="raise"):
            return np.array(elements, dtype).reshape(shape)
    except (OverflowError, FloatingPointError):
        raise Refusal(f"it holds a number that is out of {DATATYPES[dtype]}'s range") from None


def _flattened(data: Any, shape: Shape) -> list[Any]:
    """The elements may come in one list, or in lists that are nested as the shape says."""
    if not isinstance(data, list):
        raise Refusal(f"its data must be a list, not {quoted(data)}")
    if not data or not isinstance(data[0], list):
        if len(data) != math.prod(shape):
            raise Refusal(f"the shape {list(shape)} has {math.prod(shape)} elements, but its data has {len(data)}")
        return data
    level = [data]
    for size in shape:
        if not all(isinstance(item, list) and len(item) == size for item in level):
            raise Refusal(f"its data is not nested as the shape {list(shape)} is")
        level = list(itertools.chain.from_iterable(level))
    return level


def _decoded(text: str) -> bytes:
    try:
        return base64.b64decode(text, validate=True)
    except ValueError:
        raise Refusal(f"{quoted(text)} is not base64; send a file's contents, and not its name or address") from None


def as_bytes(array: np.ndarray) -> memoryview:
    """Without a copy, unless the array has gaps."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def as_json(array: np.ndarray) -> Iterator[bytes]:
    """The elements with commas between them, piece by piece."""
    flat = array.reshape(-1)
    for start in range(0, flat.size, _JSON_PIECE):
        text = json.dumps(flat[start : start + _JSON_PIECE].tolist(), separators=(",", ":"))
        yield (b"," if start else b"") + text[1:-1].encode()
