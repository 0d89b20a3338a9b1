"""Every op's lowering. Importing a module of kernels registers the ops that it lowers."""

from oarlock.backends.cuda.kernels.conv import convolution, filter_gradient  # noqa: F401
from oarlock.backends.cuda.kernels.gemm import matmul  # noqa: F401
from oarlock.backends.cuda.kernels.nn import attention, normalization, resampling, resampling_gradients  # noqa: F401
from oarlock.backends.cuda.kernels.registry import LOWERINGS
from oarlock.backends.cuda.kernels.tensor import creation, indexing, map, reduce  # noqa: F401

__all__ = ["LOWERINGS"]
