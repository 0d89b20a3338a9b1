"""Inference requests and responses of the Open Inference Protocol, with Triton's extension for binary tensors."""

from __future__ import annotations

import json
import zlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np

from oarlock.serve import tensors
from oarlock.serve.errors import Refusal, mebibytes, quoted
from oarlock.serve.limits import MOST_JSON_CONTAINERS

Field = TypeVar("Field")

VERSION = "1"  # Of every model.
JSON_LENGTH = "inference-header-content-length"  # The header that says where a body's binary tensors start.

_KINDS = {str: "a string", int: "a whole number", bool: "true or false", list: "a list", dict: "an object"}
# Ignoring one of these parameters would give another answer than the client means.
_EXTENSIONS = {"classification": "classification", "shared_memory_region": "shared memory", "sequence_id": "sequence"}
_LONGEST_ELEMENT = 25  # Bytes of JSON.


class Wishes(NamedTuple):
    """What a request says of its answer."""

    id: str | None
    outputs: dict[str, bool]  # Whether each is to be binary. If none are named, all are wanted.
    is_binary: bool  # For outputs that are not named.
    seconds: float | None


class Answer(NamedTuple):
    parts: list[bytes | memoryview]
    json_length: int | None  # If binary tensors follow the JSON.


def read_json_length(header: str | None) -> int | None:
    if header is not None and not (header.isascii() and header.isdigit() and len(header) < 20):
        raise Refusal(f"Inference-Header-Content-Length must be a number of bytes, not {quoted(header)}")
    return None if header is None else int(header)


def inflated(body: bytes, encoding: str, limit: int) -> bytes:
    if encoding not in ("gzip", "deflate"):
        raise Refusal(f"the Content-Encoding {quoted(encoding)} is not gzip or deflate", 415)
    stream = zlib.decompressobj(zlib.MAX_WBITS | 32)  # Either header.
    try:
        body = stream.decompress(body, limit + 1)
    except zlib.error as error:
        raise Refusal(f"the body is not {encoding}: {error}") from None
    if len(body) > limit:
        raise Refusal(f"once inflated, the body is over the limit of {mebibytes(limit)} (--max-body)", 413)
    if not stream.eof:
        raise Refusal(f"the body's {encoding} stream is cut short")
    return body


def read_request(body: bytes, json_length: int | None) -> tuple[dict[str, np.ndarray], Wishes]:
    """The inputs by name, and the rest of the request."""
    length = len(body) if json_length is None else json_length
    if length > len(body):
        raise Refusal(f"Inference-Header-Content-Length is {length}, but the body has {len(body)} bytes")
    message, binary = _parsed(body[:length]), memoryview(body)[length:]
    inputs = {}
    for name, entry in _named(message, "inputs").items():
        try:
            inputs[name], used = _read_input(entry, binary)
        except Refusal as refusal:
            raise Refusal(f"input {quoted(name)}: {refusal}", refusal.status) from None
        binary = binary[used:]
    if len(binary):
        raise Refusal(f"the body has {len(binary)} bytes more than its inputs' binary_data_size add up to")

    parameters, outputs = _parameters(message), _named(message, "outputs")
    is_binary = _field(parameters, "binary_data_output", bool) or False
    choices = {name: _field(_parameters(entry), "binary_data", bool) for name, entry in outputs.items()}
    forms = {name: is_binary if choice is None else choice for name, choice in choices.items()}
    microseconds = _field(parameters, "timeout", int) or 0
    if not 0 <= microseconds < 2**64:
        raise Refusal(f"'timeout' must be a number of microseconds, not {quoted(microseconds)}")
    return inputs, Wishes(_field(message, "id", str), forms, is_binary, microseconds / 1e6 or None)


def _parsed(text: bytes) -> dict[str, Any]:
    if len(text) > MOST_JSON_CONTAINERS and text.count(b"[") + text.count(b"{") > MOST_JSON_CONTAINERS:
        raise Refusal(f"the JSON has over {MOST_JSON_CONTAINERS} lists and objects; send tensors flat or binary", 413)
    try:
        message = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise Refusal(f"the request is not JSON: {error}") from None
    if not isinstance(message, dict) or "inputs" not in message:
        raise Refusal("the request must be a JSON object that has 'inputs'")
    return message


def _field(entry: Mapping[str, Any], key: str, kind: type[Field]) -> Field | None:
    value = entry.get(key)
    if value is not None and type(value) is not kind:
        raise Refusal(f"{key!r} must be {_KINDS[kind]}, not {quoted(value)}")
    return value


def _named(message: Mapping[str, Any], key: str) -> dict[str, dict[str, Any]]:
    entries = {}
    for entry in _field(message, key, list) or ():
        if not isinstance(entry, dict) or not isinstance(name := entry.get("name"), str):
            raise Refusal(f"each of the {key} must be an object that has a 'name', not {quoted(entry)}")
        if name in entries:
            raise Refusal(f"the {key} name {quoted(name)} twice")
        entries[name] = entry
    return entries


def _parameters(entry: Mapping[str, Any]) -> dict[str, Any]:
    parameters = _field(entry, "parameters", dict) or {}
    for key, extension in _EXTENSIONS.items():
        if parameters.get(key):
            raise Refusal(f"{key!r} needs Triton's {extension} extension, which this server does not have")
    return parameters


def _read_input(entry: Mapping[str, Any], binary: memoryview) -> tuple[np.ndarray, int]:
    """The array, and how many of the binary bytes were its own."""
    dtype = tensors.read_dtype(entry.get("datatype"))
    shape = tensors.read_shape(entry.get("shape"), dtype)
    size, data = _field(_parameters(entry), "binary_data_size", int), entry.get("data")
    if (size is None) == (data is None):
        raise Refusal("it must have either 'data' or the parameter 'binary_data_size'")
    if size is None:
        return tensors.from_json(data, dtype, shape), 0
    if not 0 <= size <= len(binary):
        raise Refusal(f"its binary_data_size is {quoted(size)}, but {len(binary)} bytes of the body are left")
    return tensors.from_bytes(binary[:size], dtype, shape), size


def json_bytes(wishes: Wishes, outputs: Mapping[str, np.ndarray]) -> int:
    """The most that the answer's elements can take as text."""
    forms = wishes.outputs or dict.fromkeys(outputs, wishes.is_binary)
    return _LONGEST_ELEMENT * sum(x.size for name, x in outputs.items() if not forms.get(name, True))


def write_answer(model: str, wishes: Wishes, outputs: Mapping[str, np.ndarray], check: Callable[[], None]) -> Answer:
    """`check` is called between pieces of JSON, and may raise to end the work."""
    forms = wishes.outputs or dict.fromkeys(outputs, wishes.is_binary)
    if absent := forms.keys() - outputs.keys():
        raise Refusal(f"for these inputs, the model gave no output {quoted(min(absent))}")

    head = {"model_name": model, "model_version": VERSION} | ({} if wishes.id is None else {"id": wishes.id})
    text, binary = [_left_open(head), b',"outputs":['], []
    for n, (name, is_binary) in enumerate(forms.items()):
        array = outputs[name]
        text += [
            b"," * bool(n),
            _left_open({"name": name, "datatype": tensors.DATATYPES[array.dtype], "shape": array.shape}),
        ]
        if is_binary:
            text.append(b',"parameters":{"binary_data_size":%d}}' % array.nbytes)
            binary.append(tensors.as_bytes(array))
            continue
        text.append(b',"data":[')
        for piece in tensors.as_json(array):
            check()
            text.append(piece)
        text.append(b"]}")
    text.append(b"]}")
    return Answer([*text, *binary], sum(map(len, text)) if binary else None)


def _left_open(fields: Mapping[str, Any]) -> bytes:
    """An object without its last brace, so that more fields can follow."""
    return json.dumps(fields)[:-1].encode()
