"""Devices: each turns stretches of a graph into its own kernels."""
