"""MindSpore's saved models, from release 1.5 to 2.10."""

from oarlock.formats.mindir.reader import read_mindir
from oarlock.formats.mindir.signature import looks_like_mindir

__all__ = ["looks_like_mindir", "read_mindir"]
