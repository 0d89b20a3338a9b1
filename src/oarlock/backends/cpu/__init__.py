"""The CPU back end: kernels generated through LLVM for the vectors and registers of the machine that runs them."""

from oarlock.backends.cpu.device import CpuDevice

__all__ = ["CpuDevice"]
