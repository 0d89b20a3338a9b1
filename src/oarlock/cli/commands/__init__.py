"""A module for each command. Its function's docstring and annotations are its help."""
