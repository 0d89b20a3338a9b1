"""What lowering leaves: launches and their arguments, which lack only a place for each temporary."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from oarlock.backends.cuda.execution.executable import TEMPORARIES, Call, Executable, ResultSpec
from oarlock.backends.cuda.execution.gpu import Gpu
from oarlock.backends.cuda.execution.memory import ALIGNMENT
from oarlock.backends.cuda.execution.results import ArrayPool
from oarlock.backends.cuda.launching.constants import Constants
from oarlock.backends.device import Instance
from oarlock.backends.lowering.extents import fixed, fixed_shape, round_up
from oarlock.backends.lowering.lifetimes import lay_out
from oarlock.backends.lowering.tensor import Buffer, Tensor
from oarlock.ir.graph import Node, Value

# A buffer's `base` is `number * BASE_UNIT + offset`, where the number names one of the bases that each run has.
BASE_UNIT = 1 << 64


@dataclass(frozen=True)
class Overflow:
    """A float32 value that is stored as halves held a number too large for one."""

    value: Value


@dataclass(frozen=True)
class IndexOutOfRange:
    """A node read an index that an axis of `size` does not have. The fault's word holds the index."""

    node: Node
    size: int


FaultCause = Overflow | IndexOutOfRange


@dataclass(frozen=True, slots=True)
class Launch:
    name: str  # The kernel's.
    call: Call
    instance: Instance  # The node that it is part of.


@dataclass(frozen=True)
class LaunchList:
    launches: Sequence[Launch]
    words: Sequence[int]  # All launches' arguments, end to end.
    relocations: Sequence[tuple[int, Buffer]]  # The words to which a buffer's base is still to be added.
    tables: bytes  # Arrays that depend on the shapes, end to end.
    fault_causes: Sequence[FaultCause]  # One for each fault word.
    outputs: Sequence[Tensor]
    constants: Constants

    def link(self, gpu: Gpu, stays_on_gpu: Sequence[bool], result_pool: ArrayPool) -> Executable:
        """Places the temporaries. The outputs that stay on the GPU get their memory from `result_pool`."""
        temporaries = dict.fromkeys(buffer for _, buffer in self.relocations if buffer.base is None)
        for buffer in temporaries:
            buffer.nbytes = round_up(buffer.nbytes, ALIGNMENT)
        temporary_bytes = lay_out(temporaries, TEMPORARIES * BASE_UNIT)
        words, word_bases = np.array(self.words, np.int64), np.zeros(len(self.words), np.intp)
        for at, buffer in self.relocations:
            assert buffer.base is not None
            word_bases[at], offset = divmod(fixed(buffer.base), BASE_UNIT)
            words[at] += offset
        return Executable(
            gpu=gpu,
            calls=[launch.call for launch in self.launches],
            words=words,
            word_bases=word_bases,
            tables=self.tables,
            fault_words=len(self.fault_causes),
            temporary_bytes=temporary_bytes,
            results=[ResultSpec(fixed_shape(x.shape), x.dtype, stays) for x, stays in zip(self.outputs, stays_on_gpu)],
            result_pool=result_pool,
            held=self.constants,
        )
