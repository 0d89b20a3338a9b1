"""Kernel generators, a family to a module. Importing a module registers the ops that it lowers."""

from oarlock.backends.cuda.kernels import (  # noqa: F401
    attention,
    conv,
    indexing,
    map,
    matmul,
    random,
    reduce,
    rows,
    sampling,
)
