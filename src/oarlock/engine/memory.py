"""Memory straight from the system, and the rule for how long a block of it is kept for reuse."""

from __future__ import annotations

import contextlib
import math
import mmap

import numpy as np

LINE = 64  # Bytes in a cache line. Every buffer of ours starts on one.
PATIENCE = 500  # Runs. A block that none of so many has needed goes back to the system.
SLACK = 48 << 20  # Bytes. A run needs a block if it leaves no more than this of it unused.

_HUGE_PAGE = 2 << 20


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    raw = np.empty(math.prod(shape) * dtype.itemsize + LINE, np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.ctypes.data % LINE)


def in_lines(nbytes: int) -> int:
    return (nbytes + LINE - 1) & -LINE


def zeroed_pages(nbytes: int) -> np.ndarray:
    """Pages cost nothing until they are touched. Huge ones, where the system has them, spare the TLB."""
    is_huge = nbytes >= _HUGE_PAGE and hasattr(mmap, "MADV_HUGEPAGE")
    private = {"flags": mmap.MAP_PRIVATE} if hasattr(mmap, "MAP_PRIVATE") else {}  # A forked child gets its own.
    try:
        pages = mmap.mmap(-1, max(nbytes, 1) + _HUGE_PAGE * is_huge, **private)
    except (OSError, OverflowError):
        raise MemoryError(f"{nbytes} bytes") from None
    memory = np.frombuffer(pages, np.uint8)
    if not is_huge:
        return memory
    with contextlib.suppress(OSError):
        pages.madvise(mmap.MADV_HUGEPAGE)
    return memory[-memory.ctypes.data % _HUGE_PAGE :][:nbytes]


class Block:
    """Pages that are used again and again, since each fresh one costs a page fault."""

    def __init__(self, nbytes: int) -> None:
        self.memory, self.nbytes = zeroed_pages(nbytes), nbytes
        self.address = self.memory.ctypes.data
        self.touched = 0  # The most bytes that it has been used for.
        self._last_needed = 0

    def use(self, nbytes: int, run: int) -> None:
        """Notes that the process's `run`th run uses so much of it."""
        self.touched = max(self.touched, nbytes)
        if self.touched - nbytes <= SLACK:
            self._last_needed = run

    def is_stale(self, run: int) -> bool:
        return run - self._last_needed > PATIENCE
