"""Kernel generators, a family to a module. Importing a module registers its ops; `families` does that."""
