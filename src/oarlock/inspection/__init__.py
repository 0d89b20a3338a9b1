"""Showing what a model does: what is in its file, its plan, its picture, and the value of every variable."""
