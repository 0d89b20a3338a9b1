"""The kernels, by family. A family imports only those before it: common, tensor, gemm, nn, conv, detection.

A module has three parts: the kernel's arguments, its generator, and the lowering that launches it for an op.
"""
