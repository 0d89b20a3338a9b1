"""ONNX's operators and control flow, as IR."""

from oarlock.formats.files import Blob
from oarlock.formats.onnx import read_onnx
from oarlock.importers.onnx import rules
from oarlock.importers.onnx.registry import RULES
from oarlock.importers.onnx.source import OnnxSource

__all__ = ["OnnxSource", "open_onnx", "supported_ops"]


def open_onnx(blob: Blob) -> OnnxSource:
    return OnnxSource(read_onnx(blob), blob)


def supported_ops() -> list[str]:
    rules.load_all()
    return sorted(RULES)
