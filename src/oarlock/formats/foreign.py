"""Recognises files that get mistaken for models, to say what they are and what to do instead."""

from __future__ import annotations

import re

from oarlock.errors import FormatError

HEAD = 512  # Bytes that tell one kind of file from another.

_EXPORT = "give the Paddle, MindIR or ONNX model that it was converted from"
_UNPACK = "unpack it, and give the model inside"

_KINDS = [
    (rb"\Z", "empty", "download or export it again"),
    (rb"version https://git-lfs", "a Git LFS pointer", "fetch the real file with `git lfs pull`"),
    (
        rb"\x80[\x02-\x05]",
        "a Python pickle, such as .pdparams, which oarlock never opens",
        "export the model with paddle.jit.save",
    ),
    (rb"PK\x03\x04", "a zip archive (or a PyTorch or NumPy file, which oarlock does not run)", _UNPACK),
    (rb"\x1f\x8b|\xfd7zXZ|BZh|7z\xbc\xaf|\x28\xb5\x2f\xfd", "a compressed file", _UNPACK),
    (rb"\x93NUMPY", "a NumPy array", "give a model file"),
    (rb"(\xef\xbb\xbf)?\s*<(!doctype|!DOCTYPE|html|\?xml)", "a web page or XML", "download the model again"),
    (rb".{4}(MSL\d)", "a MindSpore Lite .ms model", _EXPORT),
    (rb".{4}TFL3", "a TensorFlow Lite model", "oarlock runs Paddle, MindIR and ONNX models"),
    (rb"[\x00-\x02]\x00(v?\d+\.\d+|[0-9a-f]{7})[ -~]*\x00", "a Paddle Lite .nb model", _EXPORT),
    (rb".{4}ORTM", "an ONNX Runtime .ort model", _EXPORT),
    (
        rb"\x0a[\x80-\xff]{0,4}[\x00-\x7f]\x0a[\x01-\x7f][ -~]+\x12[\x80-\xff]{0,4}.{1,40}(Float|Int|UInt)\d+\x1a",
        "a MindSpore checkpoint, which holds weights but no program",
        "export the network with mindspore.export(..., file_format='MINDIR')",
    ),
]
_PARAMETERS = rb"\x00{16}[\x02-\x7f]\x00{3}\x08"
_TAR_MAGIC_AT = 257


def refuse_foreign(head: bytes, label: str) -> None:
    """Raises if a file that starts with `head` is known to be neither a program nor weights."""
    for pattern, kind, advice in _KINDS:
        if re.match(pattern, head, re.DOTALL):
            raise FormatError(f"{label} is {kind}; {advice}")
    if head.startswith(b"ustar", _TAR_MAGIC_AT):
        raise FormatError(f"{label} is a tar archive; {_UNPACK}")


def looks_like_parameters(head: bytes) -> bool:
    return re.match(_PARAMETERS, head) is not None
