"""Row sources: subroutines that compute any range of a matrix's rows on demand.

A layer that takes its input from a row source works on each band of rows while that is in cache, and the whole input
need never exist. Such a layer is a row source in turn. `store_rows` launches the last one of such a pipeline.
"""

from abc import abstractmethod
from dataclasses import dataclass, field

import numpy as np

from oarlock.backends.cpu.codegen.arguments import Arguments, BoundSubroutine, Call, Closure, Int, Ints, KernelBuilder
from oarlock.backends.cpu.codegen.builder import Index
from oarlock.backends.cpu.codegen.kernel import Args, Kernel, Subroutine, Task
from oarlock.backends.cpu.codegen.values import Ptr, Val
from oarlock.backends.cpu.kernels.common.matrix import Matrix
from oarlock.backends.cpu.kernels.common.prefetch import Stream
from oarlock.backends.cpu.launching.builder import LaunchBuilder, items_per_task
from oarlock.backends.lowering.extents import Extent, Extents, Real, ceil, ceil_div
from oarlock.backends.lowering.tensor import Tensor
from oarlock.immutable import immutable
from oarlock.ir.types import FLOAT32, INT64, UINT8

_WARM_UP_SHARE = 24  # A task should be at least this many times as long as the work that it repeats.


@immutable
class RowRequest:
    """The parameters of a row source. Within a task, successive requests only go forward."""

    first: Val
    count: Val
    matrix: Val  # Of a batch, or a convolution's group.
    part: Val  # Which share of the columns, where threads divide those too.
    destination: Ptr  # Of the first row.


@immutable
class RowSubroutine(Subroutine[Args]):
    @abstractmethod
    def emit_rows(self, k: KernelBuilder, args: Args, rows: RowRequest) -> None: ...

    def emit(self, k: KernelBuilder, args: Args) -> None:
        first, count, matrix, part = (k.int_parameter() for _ in range(4))
        self.emit_rows(k, args, RowRequest(first, count, matrix, part, k.pointer_parameter()))


def request_rows(
    k: KernelBuilder, source: Call, first: Val, count: Val, destination: Ptr, matrix: Index = 0, part: Index = 0
) -> None:
    source(k.scratch, first, count, matrix, part, destination)


@dataclass(slots=True, kw_only=True)
class RowSource:
    """A `RowSubroutine` with its arguments, and what its caller must know to cut up the work."""

    closure: BoundSubroutine | None  # None stands for rows that are in memory already.
    name: str  # For profiles.
    rows: Extent
    stride: Extent  # Elements between the rows that it writes.
    dtype: np.dtype = FLOAT32
    cycles: Real  # For each row.
    multiple: Extent = 1  # Of the rows that may be asked for, such as the pixels in a line.
    chunk: Extent = 1  # As many rows as it likes to be asked for.
    matrices: Extent = 1
    parts: Extent = 1
    scratch: Extent = 0  # Floats, with those of the sources before it, which come first.
    scratch_per_row: Real = 0  # More floats, for each row of the largest request.
    cursors: Extents = ()  # The words of scratch in which it notes how far it has come. They start each task at 0.
    warm_up: Real = 0  # Cycles that each task spends on rows which its neighbour makes too.
    offsets: Tensor | None = None  # If given, a row is only an address, and its elements lie these many bytes on.
    stream: Stream | None = None  # What it reads from memory, for a product after it to prefetch.

    @property
    def words(self) -> Extent:
        """The stride in 32-bit words, which is whole where the rows go to another layer."""
        return self.stride * self.dtype.itemsize // 4

    def scratch_for(self, rows: Extent) -> Extent:
        return self.scratch + scratch_floats(ceil(rows * self.scratch_per_row))


class StoreRowsArguments(Arguments):
    source: Closure
    out: Matrix  # Of bytes.
    rows: Int
    rows_per_band: Int
    bands: Int
    parts: Int
    cursors: Ints
    cursor_count: Int


@immutable
class StoreRows(Kernel[StoreRowsArguments]):
    """A task asks a row source for one band of one matrix, and for one share of the columns."""

    name: str = field(compare=False, repr=False)  # For profiles: the code is the same for every source.

    def __str__(self) -> str:
        return self.name

    def emit(self, k: KernelBuilder, args: StoreRowsArguments, task: Task) -> None:
        matrix, band, part = k.unravel(task.first, [args.bands, args.parts])
        with k.loop(args.cursor_count) as n:
            k.scratch.of(INT64)[args.cursors[n]] = 0
        first = band * args.rows_per_band
        count = k.minimum(args.rows - first, args.rows_per_band)
        request_rows(k, args.source, first, count, args.out.row(first, UINT8), matrix, part)


def store_rows(b: LaunchBuilder, source: RowSource, out: Tensor) -> None:
    """Launches a row source for all its rows."""
    chunks, others = ceil_div(source.rows, source.chunk), source.matrices * source.parts
    cycles = source.cycles * source.chunk / source.parts
    chunks_per_band = items_per_task(b.threads, chunks * others, cycles, source.warm_up * _WARM_UP_SHARE)
    bands = ceil_div(chunks, chunks_per_band)
    args = StoreRowsArguments(
        source=source.closure,
        out=Matrix(start=out, stride=source.stride * source.dtype.itemsize),
        rows=source.rows,
        rows_per_band=chunks_per_band * source.chunk,
        bands=bands,
        parts=source.parts,
        cursors=source.cursors,
        cursor_count=len(source.cursors),
    )
    b.launch(StoreRows(source.name), args, bands * others, cycles * chunks / bands, 1, source.scratch * 4)


def scratch_floats(floats: Extent) -> Extent:
    """Room in scratch for so many floats and a vector that spills past them, in whole cache lines."""
    return (floats + 47) & -16
