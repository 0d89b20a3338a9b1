"""What lowering leaves: launches and their arguments, which lack only a place for each temporary."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from oarlock.backends.cpu.codegen.arguments import ADDRESS
from oarlock.backends.cpu.codegen.kernel import Kernel
from oarlock.backends.cpu.launching.constants import Constants
from oarlock.backends.device import Instance
from oarlock.backends.lowering.extents import Extent, Real, fixed, fixed_shape
from oarlock.backends.lowering.lifetimes import lay_out
from oarlock.backends.lowering.tensor import Buffer, Tensor
from oarlock.engine import abi
from oarlock.engine.executable import Executable
from oarlock.engine.memory import in_lines
from oarlock.engine.results import ResultSpec
from oarlock.engine.threads import ThreadPool

ARENA_BASE = abi.ARENA << abi.ADDRESS_BITS


@dataclass(slots=True)
class Launch:
    kernel: Kernel[Any]
    block: int  # Where its arguments start among the words.
    tensors: Sequence[Tensor]  # All that it reads or writes.
    instance: Instance  # The node that it is part of.


@dataclass(slots=True)
class LaunchList:
    launches: list[Launch]
    blocks: np.ndarray  # Each launch's `block`.
    tasks: Sequence[Extent]  # Of each launch.
    words: Sequence[Extent]  # All argument blocks, end to end.
    temporaries: list[Buffer]
    relocations: np.ndarray  # Two rows: the words that point into temporaries, and into which.
    scratch_bytes: Extent  # For each thread.
    cycles: Real
    outputs: Sequence[Tensor]
    constants: Constants
    tables: Sequence[np.ndarray]  # Words point into these too, but they depend on the shapes.

    def link(self, pool: ThreadPool, threads: int) -> Executable:
        """Places the temporaries in an arena. The numbers must be plain ones by now."""
        temporary_bytes = lay_out(self.temporaries, ARENA_BASE)
        words, (pointers, owners) = np.array(self.words, np.int64), self.relocations
        words[pointers] += np.array([buffer.base for buffer in self.temporaries], np.int64)[owners]
        sizes = (
            [fixed_shape(x.shape) for x in self.outputs],
            temporary_bytes,
            fixed(self.scratch_bytes),
            fixed(self.cycles),
        )
        return self.executable(pool, threads, words, np.array(self.tasks), *sizes, self.tables)

    def executable(
        self,
        pool: ThreadPool,
        threads: int,
        words: np.ndarray,
        tasks: np.ndarray,
        shapes: Sequence[tuple[int, ...]],
        temporary_bytes: int,
        scratch_bytes: int,
        cycles: float,
        tables: Sequence[np.ndarray],
    ) -> Executable:
        """These launches, with the numbers for one set of shapes."""
        launches = np.empty((len(self.launches), abi.LAUNCH_WORDS), np.int64)
        launches[:, abi.KERNEL] = words[self.blocks + ADDRESS]
        launches[:, abi.ARGUMENTS] = self.blocks * 8 + words.ctypes.data
        launches[:, abi.TASKS] = tasks
        results, held = (
            [ResultSpec(shape, x.dtype) for shape, x in zip(shapes, self.outputs)],
            (words, tables, self.constants),
        )
        return Executable(pool, threads, launches, results, temporary_bytes, in_lines(scratch_bytes), cycles, held)
