"""Kernel generators, a family to a module. Importing a module registers the ops that it lowers."""

from oarlock.backends.cpu.kernels import (  # noqa: F401
    conv,
    indexing,
    map,
    matmul,
    movement,
    ranking,
    reduce,
    rows,
    sampling,
    sequences,
    suppression,
    warping,
)
