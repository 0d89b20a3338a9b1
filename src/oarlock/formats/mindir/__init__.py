"""MindSpore's saved models."""

from oarlock.formats.mindir.signature import looks_like_mindir

__all__ = ["looks_like_mindir"]
