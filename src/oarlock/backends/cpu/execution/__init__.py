"""Memory, argument blocks and threads: everything round the kernels."""
