"""Holds files to the stated limits."""

from __future__ import annotations

from oarlock import limits
from oarlock.errors import UnsupportedError


def check_program_size(nbytes: int, label: str) -> None:
    if nbytes > limits.LARGEST_PROGRAM:
        raise UnsupportedError(f"{label} has a program of {nbytes} bytes; the limit is {limits.LARGEST_PROGRAM}")


def check_op_count(count: int, label: str) -> None:
    if count > limits.MOST_OPS:
        raise UnsupportedError(f"{label} has more than {limits.MOST_OPS} ops, which is the limit")


def check_nesting(depth: int, label: str) -> None:
    if depth > limits.DEEPEST_BLOCKS:
        raise UnsupportedError(f"{label} nests blocks more than {limits.DEEPEST_BLOCKS} deep")
