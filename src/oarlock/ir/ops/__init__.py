"""The IR's ops, a family to a module. Each has its type rule and its NumPy meaning in one place."""
