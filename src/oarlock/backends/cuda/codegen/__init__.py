"""Writing Triton source, and compiling it."""
