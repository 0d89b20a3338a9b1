"""Importing this lets sources pickle by value, so that the receiver needs none of their files.

A source travels as its records, and is matched to the receiver's rules, custom ops included.
"""

from __future__ import annotations

import copyreg
from typing import Any

from oarlock.formats.files import FileBlob, MemoryBlob, read_bytes
from oarlock.importers.mindir.source import MindIRSource
from oarlock.importers.paddle.source import PaddleSource
from oarlock.importers.paddle.wiring import Wired


def _file(blob: FileBlob) -> Any:
    return MemoryBlob, (read_bytes(blob, 0, blob.size), blob.label)


def _paddle(source: PaddleSource) -> Any:
    inputs = [spec.name for spec in source.inputs]
    outputs = [(spec.name, variable) for spec, variable in zip(source.outputs, source._output_variables)]
    wired = Wired(source._program, source.op_counts, inputs, outputs, source._aliases)
    return PaddleSource, (wired,), {"weights": source.weights}


def _mindir(source: MindIRSource) -> Any:
    return MindIRSource, (source._model,)


copyreg.pickle(FileBlob, _file)
copyreg.pickle(PaddleSource, _paddle)
copyreg.pickle(MindIRSource, _mindir)
