"""Runs launches on a GPU: the driver, memory and CUDA graphs. It is to a GPU what `oarlock.engine` is to the CPU."""
