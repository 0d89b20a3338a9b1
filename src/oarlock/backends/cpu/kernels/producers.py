"""Kernels that make any range of a matrix's rows on demand.

A layer that takes its input from a producer works on each band while it is in cache, and the whole need never exist.
Such a layer is a producer in turn. `drain` runs the last of a line of them.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from oarlock.backends.cpu.codegen.kernel import Kernel, KernelBuilder
from oarlock.backends.cpu.execution.binder import Binder, task_step
from oarlock.backends.cpu.kernels.lookahead import Stream
from oarlock.backends.lowering.tensor import Tensor
from oarlock.immutable import immutable
from oarlock.ir.types import INT64

_WARM_UP_SHARE = 24  # A task should be at least this many times as long as the work that it repeats.


@dataclass(slots=True)
class Producer:
    """Its closure is `f(scratch, first row, rows, index, destination)`. Within a task, calls only go forward."""

    closure: Tensor
    name: str
    rows: int
    stride: int  # Floats between the rows that it writes.
    cycles: float  # For each row.
    multiple: int = 1  # Of the rows that may be asked for.
    chunk: int = 1  # As many rows as it likes to be asked for.
    scratch: int = 0  # Floats, with those of the producers before it, which come first.
    marks: tuple[int, ...] = ()  # Words of scratch that say how far it has come. They are 0 when a task starts.
    warm_up: float = 0  # Cycles that each task spends on rows which its neighbour makes too.
    offsets: Tensor | None = None  # If given, a row is only an address, and its elements lie these many bytes on.
    matrices: int = 1  # The index counts these, and the parts of each.
    parts: int = 1
    scratch_per_row: float = 0  # More floats, for each row of the largest call.
    stream: Stream | None = None  # What it reads from memory, for a product after it to prefetch.

    def scratch_for(self, rows: int) -> int:
        return self.scratch + whole_lines(math.ceil(rows * self.scratch_per_row))


@immutable
class Drain(Kernel):
    name: str = field(compare=False, repr=False)  # For profiles: the code is the same for every producer.

    def __str__(self) -> str:
        return self.name

    def emit(self, k: KernelBuilder) -> None:
        matrix, band, part = k.unravel(k.task, k.sizes("bands parts"))
        with k.loop(k.size("mark_count")) as n:
            k.scratch.of(INT64)[k.table("marks")[n]] = 0
        first = band * k.size("step")
        count, out = k.minimum(k.size("rows") - first, k.size("step")), k.pointer("out") + first * k.size("stride")
        k.closure("producer")(k.scratch, first, count, matrix * k.size("parts") + part, out)


def drain(b: Binder, producer: Producer, out: Tensor) -> None:
    """Launches a producer for all its rows."""
    chunks, others = -(-producer.rows // producer.chunk), producer.matrices * producer.parts
    cycles = producer.cycles * producer.chunk / producer.parts
    step = task_step(b.threads, chunks * others, cycles, producer.warm_up * _WARM_UP_SHARE) * producer.chunk
    bands = -(-producer.rows // step)
    b.launch(
        Drain(producer.name),
        bands * others,
        producer.scratch * 4,
        producer=producer.closure,
        out=out,
        stride=producer.stride,
        rows=producer.rows,
        step=step,
        bands=bands,
        parts=producer.parts,
        marks=list(producer.marks),
        mark_count=len(producer.marks),
    )


def whole_lines(floats: int) -> int:
    """Room in scratch for `floats` and a vector that spills past them, in whole cache lines."""
    return (floats + 47) & -16
