"""Memory straight from the system, in huge pages where it has them: a stream of weights then rarely misses the TLB."""

from __future__ import annotations

import contextlib
import mmap

import numpy as np

HUGE_PAGE = 2 << 20


def zeroed_pages(nbytes: int) -> np.ndarray:
    """Pages cost nothing until they are touched."""
    is_huge = nbytes >= HUGE_PAGE and hasattr(mmap, "MADV_HUGEPAGE")
    private = {"flags": mmap.MAP_PRIVATE} if hasattr(mmap, "MAP_PRIVATE") else {}  # A forked child gets its own.
    try:
        pages = mmap.mmap(-1, max(nbytes, 1) + HUGE_PAGE * is_huge, **private)
    except (OSError, OverflowError):
        raise MemoryError(f"{nbytes} bytes") from None
    memory = np.frombuffer(pages, np.uint8)
    if not is_huge:
        return memory
    with contextlib.suppress(OSError):
        pages.madvise(mmap.MADV_HUGEPAGE)
    return memory[-memory.ctypes.data % HUGE_PAGE :][:nbytes]
