"""Recurrent layers, on padded batches and on packed sequences."""

from oarlock.backends.cpu.kernels.nn.recurrent import packed, padded  # noqa: F401
