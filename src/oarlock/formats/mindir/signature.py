"""Telling a MindIR file by its first bytes."""

from __future__ import annotations

import re

_CIPHERS = {b"\xd8\x5e\x3a\x7f": "AES-GCM", b"\xd9\x5e\x3a\x7f": "AES-CBC", b"\xda\x5e\x3a\x7f": "SM4-CBC"}
_OPENING = re.compile(rb"\n[\x01-\x20][!-~]{1,32}\x12\tMindSpore")  # The format's version, then the producer's name.


def cipher_of(head: bytes) -> str | None:
    return _CIPHERS.get(head[:4])


def looks_like_mindir(head: bytes) -> bool:
    """Whether a file that opens with `head`, 64 bytes or more, is MindIR, encrypted or not."""
    return bool(cipher_of(head) or _OPENING.match(head))
