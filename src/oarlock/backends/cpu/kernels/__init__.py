"""Kernel generators, a family to a module. Importing a module registers the ops that it lowers."""

from oarlock.backends.cpu.kernels import conv, map, matmul, movement, reduce, rows, sampling  # noqa: F401
