"""Parses a file without its large tensors, which stay on disk: the parser would hold each of them twice."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from oarlock.errors import FormatError
from oarlock.formats.bounds import check_program_size
from oarlock.formats.files import Blob, read_bytes
from oarlock.formats.protobuf import Schema

_CUT_OFFSET, _CUT_LENGTH = 2000, 2001
# Our own fields, for the message that has data: where in the file that was left.
CUT_FIELDS = f"{_CUT_OFFSET} cut_offset int64, {_CUT_LENGTH} cut_length int64"
DATA = "data"  # In place of a message, for a field that holds a tensor's bytes.

_LARGE = 16384  # Bytes. A shorter field goes to the parser unopened.
_DEEPEST = 100  # Messages within messages, as in the parser.
_MOST_FIELDS = 2**22  # Outside the fields that go unopened: about one for each node.
_VARINT, _DELIMITED = 0, 2
_FIXED_WIDTHS = {1: 8, 5: 4}


def parse_outline(blob: Blob, schema: Schema, message: str, paths: Mapping[str, Mapping[int, str]]) -> Any:
    """The whole file as a `message`, in which each large tensor's data has become a `cut_offset` and a `cut_length`.

    `paths` gives, for each message, the fields that may lead to a large tensor, and the messages that they hold.
    """
    return schema.parse(message, _Cutter(blob, paths).outline(message, 0, blob.size, 0), blob.label)


def _varint(number: int) -> bytes:
    groups = [number >> shift & 0x7F for shift in range(0, number.bit_length() or 1, 7)]
    return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])


def _field(number: int, wire_type: int, head: int) -> bytes:
    return _varint(number << 3 | wire_type) + _varint(head)


class _Cutter:
    def __init__(self, blob: Blob, paths: Mapping[str, Mapping[int, str]]) -> None:
        self._blob, self._paths = blob, paths
        self._window, self._window_start = b"", 0
        self._fields = self._copied = 0

    def outline(self, message: str, start: int, end: int, depth: int) -> bytes:
        if depth > _DEEPEST:
            raise self._damaged("its records nest too deeply")
        parts: list[bytes] = []
        copied = at = start
        while at < end:
            opening = at
            number, contents, at = self._next_field(at, end)
            if at - contents < _LARGE:
                continue
            inner = self._paths[message].get(number)
            if inner == DATA:
                stand_in = _field(_CUT_OFFSET, _VARINT, contents) + _field(_CUT_LENGTH, _VARINT, at - contents)
            elif inner:
                outline = self.outline(inner, contents, at, depth + 1)
                stand_in = _field(number, _DELIMITED, len(outline)) + outline
            else:
                continue
            parts += self._copy(copied, opening), stand_in
            copied = at
        return b"".join([*parts, self._copy(copied, end)])

    def _copy(self, start: int, end: int) -> bytes:
        self._copied += end - start
        check_program_size(self._copied, self._blob.label)
        return read_bytes(self._blob, start, end - start)

    def _next_field(self, at: int, end: int) -> tuple[int, int, int]:
        """The number of the field that opens at `at`, and where its contents start and end."""
        self._fields += 1
        if self._fields > _MOST_FIELDS:
            raise self._damaged(f"it has more than {_MOST_FIELDS} records")
        tag, at = self._read_varint(at)
        number, wire_type = tag >> 3, tag & 7
        if wire_type == _DELIMITED:
            length, at = self._read_varint(at)
        elif wire_type == _VARINT and number:
            length = self._read_varint(at)[1] - at
        elif wire_type in _FIXED_WIDTHS:
            length = _FIXED_WIDTHS[wire_type]
        else:
            raise self._damaged(f"no record can start with what lies before byte {at}")
        if at + length > end:
            raise self._damaged(f"a record runs to byte {at + length}, but must end by byte {end}")
        return number, at, at + length

    def _read_varint(self, at: int) -> tuple[int, int]:
        if at + 10 > self._window_start + len(self._window):
            self._window_start, self._window = at, read_bytes(self._blob, at, min(_LARGE, self._blob.size - at))
        number, first = 0, at - self._window_start
        for n, byte in enumerate(self._window[first : first + 10]):
            number |= (byte & 0x7F) << 7 * n
            if byte < 0x80:
                return number, at + n + 1
        raise self._damaged(f"the number at byte {at} has no end")

    def _damaged(self, reason: str) -> FormatError:
        return FormatError(f"{self._blob.label} is damaged or truncated: {reason}")
