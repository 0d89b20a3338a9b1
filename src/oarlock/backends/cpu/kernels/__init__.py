"""Kernel generators, a family to a module. Importing a module registers the ops that it lowers."""

from oarlock.backends.cpu.kernels import (  # noqa: F401
    attention,
    conv,
    filter_gradient,
    indexing,
    map,
    matmul,
    random,
    ranking,
    recurrent,
    reduce,
    rows,
    sampling,
    sampling_gradients,
    separable,
    sequences,
    suppression,
    warping,
)
