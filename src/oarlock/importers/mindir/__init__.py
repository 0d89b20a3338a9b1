"""MindSpore's operators and control flow, as IR."""

from oarlock.formats.files import Blob
from oarlock.formats.mindir import read_mindir
from oarlock.importers.mindir.evaluator import supported_ops
from oarlock.importers.mindir.source import MindIRSource
from oarlock.importers.source import Source

__all__ = ["open_mindir", "supported_ops"]


def open_mindir(blob: Blob) -> Source:
    return MindIRSource(read_mindir(blob), blob)
