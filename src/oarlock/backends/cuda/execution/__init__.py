"""Memory, launches and graphs: everything between a lowering and the GPU."""
