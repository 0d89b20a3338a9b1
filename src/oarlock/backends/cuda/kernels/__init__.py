"""The kernels, by family. A family imports only those before it: common, tensor, gemm, nn, conv.

A lowering writes its kernel and gives it its arguments in one go, through a `KernelBuilder`.
"""
