"""The memory that runs on one GPU use again and again, and the rule for how long it is kept.

The rule is the CPU's, from `engine/memory.py`. Small blocks are always kept: getting one is slow, and a new block
outdates every CUDA graph that was captured on the old one.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from oarlock.engine.memory import PATIENCE, SLACK
from oarlock.errors import DeviceError

ALIGNMENT = 256  # Bytes. The driver's blocks start on a multiple of this, and so does each tensor within one.

_SWEEP_EVERY = 64  # Runs. So often, the pools of segments that are not running are looked at too.
_MOST_BLOCKS = 16  # In a pool. A tensor array can have thousands on loan, and each run looks through them all.
_serials = itertools.count()


@dataclass(eq=False)
class Block:
    """Memory from the driver, which gets it back when nothing refers to this."""

    address: int
    nbytes: int
    serial: int = field(default_factory=_serials.__next__)  # Unlike an address, it is never used again.


@dataclass(eq=False)
class Loan:
    """While anything refers to this, the pool gives the block to no one else."""

    block: Block


@dataclass(eq=False)
class _Pooled:
    block: Block
    most_used: int = 0  # Bytes.
    last_needed: int = 0  # The last run that left no more than `SLACK` of those unused.
    loan: weakref.ref[Loan] | None = None

    @property
    def is_idle(self) -> bool:
        return self.loan is None or self.loan() is None

    @property
    def is_large(self) -> bool:
        return self.most_used > SLACK


class BlockPool:
    """Blocks for one purpose, which come from `allocate`. `WorkingMemory` hands them out.

    A new block has room for sizes to creep up if they have outgrown another, and with `has_headroom` always.
    """

    def __init__(self, allocate: Callable[[int], Block], has_headroom: bool = False) -> None:
        self._allocate, self._has_headroom = allocate, has_headroom
        self._blocks: list[_Pooled] = []

    def take(self, nbytes: int, run: int) -> _Pooled:
        """An idle block that is large enough, or else a new one in place of the idle ones."""
        self.forget_stale(run)
        pooled = next((x for x in self._blocks if x.is_idle and x.block.nbytes >= nbytes), None)
        if pooled is None:
            has_headroom = self._has_headroom or any(x.block.nbytes < nbytes for x in self._blocks)
            self._blocks = [x for x in self._blocks if not x.is_idle]  # First, since the new one may need their room.
            self._blocks.append(pooled := _Pooled(self._new_block(nbytes, has_headroom)))
            del self._blocks[:-_MOST_BLOCKS]  # Those are freed when their loans end.
        pooled.most_used = max(pooled.most_used, nbytes)
        if pooled.most_used - nbytes <= SLACK:
            pooled.last_needed = run
        return pooled

    def count_loans(self) -> int:
        return sum(not x.is_idle for x in self._blocks)

    def forget_stale(self, run: int) -> None:
        """A block that is on loan is freed when the loan ends."""
        self._blocks = [x for x in self._blocks if not x.is_large or run - x.last_needed <= PATIENCE]

    def release(self) -> int:
        released = [x for x in self._blocks if x.is_large and x.is_idle]
        self._blocks = [x for x in self._blocks if x not in released]
        return sum(x.block.nbytes for x in released)

    def _new_block(self, nbytes: int, has_headroom: bool) -> Block:
        if has_headroom:
            with suppress(DeviceError):
                return self._allocate(nbytes + nbytes // 4)
        return self._allocate(nbytes)


class WorkingMemory:
    """All pools of one GPU. Runs take turns, so every model shares one arena and one staging buffer.

    It is for use while the GPU is claimed.
    """

    def __init__(self, allocate: Callable[[int], Block], allocate_pinned: Callable[[int], Block]) -> None:
        self._arenas = BlockPool(allocate, has_headroom=True)
        self._staging_buffers = BlockPool(allocate_pinned, has_headroom=True)
        self._pools = weakref.WeakSet([self._arenas, self._staging_buffers])  # And each segment's, while that lives.
        self._runs = 0  # The clock by which memory ages.

    def start_run(self) -> None:
        self._runs += 1
        if self._runs % _SWEEP_EVERY == 0:
            for pool in self._pools:
                pool.forget_stale(self._runs)

    def arena(self, nbytes: int) -> Block:
        """Device memory that is the caller's until its claim ends."""
        return self._arenas.take(nbytes, self._runs).block

    def staging(self, nbytes: int) -> Block:
        """Likewise, page-locked host memory, which the GPU can copy from and to directly."""
        return self._staging_buffers.take(nbytes, self._runs).block

    def borrow(self, pool: BlockPool, nbytes: int) -> Loan:
        """Memory from a segment's own pool, for results that outlive the run.

        A training step reads the last step's block and writes another, so two blocks take turns, and so do two graphs.
        """
        self._pools.add(pool)
        pooled = pool.take(nbytes, self._runs)
        loan = Loan(pooled.block)
        pooled.loan = weakref.ref(loan)
        return loan

    def release(self) -> int:
        """Lets go of the large blocks that nothing is using, and says how many bytes that was."""
        return sum(pool.release() for pool in self._pools)
