"""Telling a MindIR file by its first bytes."""

from __future__ import annotations

import re

from oarlock.errors import UnsupportedError
from oarlock.formats.files import Blob, read_bytes

_CIPHERS = {b"\xd8\x5e\x3a\x7f": "AES-GCM", b"\xd9\x5e\x3a\x7f": "AES-CBC", b"\xda\x5e\x3a\x7f": "SM4-CBC"}
_OPENING = re.compile(rb"\n[\x01-\x20][!-~]{1,32}\x12\tMindSpore")  # The format's version, then the producer's name.


def looks_like_mindir(head: bytes) -> bool:
    """Whether a file that opens with `head`, 64 bytes or more, is MindIR, encrypted or not."""
    return head[:4] in _CIPHERS or bool(_OPENING.match(head))


def check_not_encrypted(blob: Blob) -> None:
    if cipher := _CIPHERS.get(read_bytes(blob, 0, min(4, blob.size))):
        raise UnsupportedError(f"{blob.label} is encrypted with {cipher}. Export the model again without enc_key.")
