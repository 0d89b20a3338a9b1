"""Writes a copy of a MindIR file that has other weights."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from oarlock.errors import UnsupportedError
from oarlock.formats.atomic import replacing
from oarlock.formats.files import Blob, read_bytes, stored_bytes
from oarlock.formats.mindir.records import Weight
from oarlock.formats.protobuf import Schema

# Every other field is copied unopened. The first two are named so that they stay in front, where readers look.
_SCHEMA = Schema(
    "mindir_writer",
    Model="1 ir_version bytes, 2 producer_name bytes, 7 graph Graph",
    Graph="3 parameter Tensor*",
    Tensor="7 name string, 9 raw_data bytes, 12 external_data bytes",
)
_LARGEST = 2 * 10**9  # Bytes of weights. A protocol buffer ends at 2 GiB.


def write_copy(path: Path, original: Blob, weights: Mapping[str, Weight], read: Callable[[str], np.ndarray]) -> None:
    """The copy is one file, even where the original keeps its weights in others."""
    model = parse_for_copying(original, weights)
    for tensor in model.graph.parameter:
        tensor.ClearField("external_data")
        weight = weights[tensor.name]
        tensor.raw_data = stored_bytes(read(weight.name), weight.tensor.dtype)
    with replacing(path) as file:
        file.write(model.SerializeToString())


def parse_for_copying(original: Blob, weights: Mapping[str, Weight]) -> Any:
    """Refuses a file that cannot be copied."""
    advice = "keep its weights in a checkpoint"
    size = sum(math.prod(weight.tensor.shape) * weight.tensor.dtype.itemsize for weight in weights.values())
    if max(size, original.size) > _LARGEST:
        raise UnsupportedError(f"{original.label} is too large for one .mindir file; {advice}")
    model = _SCHEMA.parse("Model", read_bytes(original, 0, original.size), original.label)
    if len(model.graph.parameter) < len(weights):
        raise UnsupportedError(f"{original.label} was exported in parts by MindSpore 1.5; {advice}")
    return model
