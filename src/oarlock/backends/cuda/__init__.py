"""The CUDA back end: generated Triton kernels, launched through NVIDIA's driver."""

from oarlock.backends.cuda.device import CudaDevice, open_gpu

__all__ = ["CudaDevice", "open_gpu"]
