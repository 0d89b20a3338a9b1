"""Readers that turn a file's bytes into checked records. They know nothing of execution."""
