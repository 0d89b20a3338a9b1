"""ONNX files, read without the `onnx` package."""

from oarlock.formats.onnx.reader import read_onnx

__all__ = ["read_onnx"]
