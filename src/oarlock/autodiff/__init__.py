"""Reverse-mode differentiation of a few IR ops at a time, which gives a file's gradient op from its forward rule."""

from oarlock.autodiff import arithmetic, layers, movement  # noqa: F401  (importing them registers them)
from oarlock.autodiff.tape import pull_back

__all__ = ["pull_back"]
