"""What the micro-kernel prefetches while it multiplies, which is when memory would otherwise be idle.

Its caller aims a `Prefetcher` at the weights that come next, and at the input of the next rows.
"""

from dataclasses import dataclass
from typing import Self

from oarlock.backends.cpu.codegen.arguments import Arguments, Int, Pointer
from oarlock.backends.cpu.codegen.builder import Builder, Index
from oarlock.backends.cpu.codegen.values import Ptr, Val
from oarlock.backends.cpu.launching.builder import LaunchBuilder
from oarlock.backends.lowering.extents import Extent, ceil_div, replayed
from oarlock.backends.lowering.tensor import Tensor
from oarlock.engine.memory import LINE
from oarlock.immutable import immutable
from oarlock.ir.types import INT64, UINT8

_FRACTION = 16  # Rates of bytes are fixed-point numbers, with this many bits after the point.
_WEIGHTS, _WEIGHTS_STEP, _INPUT, _INPUT_STEP = range(4)


class StreamArguments(Arguments):
    start: Pointer
    lead: Int  # See `Stream`.
    bytes_per_row: Int
    bytes_per_step: Int  # For each step of depth that the micro-kernel takes on one row.


@immutable
class Prefetcher:
    """Two addresses and how fast each moves, in four words of the stack."""

    words: Ptr

    @classmethod
    def idle(cls, k: Builder) -> Self:
        """One that stands still until it is aimed."""
        words = k.stack(4, INT64)
        words[_WEIGHTS] = words[_INPUT] = words.address
        words[_WEIGHTS_STEP] = words[_INPUT_STEP] = 0
        return cls(words)

    @property
    def weights(self) -> tuple[Val, Val]:
        """The address and the step that `aim_at_weights` was given."""
        return self.words[_WEIGHTS], self.words[_WEIGHTS_STEP]

    def aim_at_weights(self, address: Val, step: Index) -> None:
        """`step` is the bytes to move on for every four rows of a panel that are read."""
        self.words[_WEIGHTS], self.words[_WEIGHTS_STEP] = address, step

    def aim_at_input(self, stream: StreamArguments, row: Index, offset: Index = 0) -> None:
        """At what `row` and the rows after it will read of a stream that starts `offset` floats on."""
        start = stream.start + offset + stream.lead
        self.words[_INPUT] = start.address + (row * stream.bytes_per_row >> _FRACTION)
        self.words[_INPUT_STEP] = stream.bytes_per_step

    def fetch_input(self, k: Builder, steps: Val) -> None:
        """Asks for the few lines that should arrive during so many steps of depth, counted over all rows."""
        first = self.words[_INPUT]
        self.words[_INPUT] = end = first + (self.words[_INPUT_STEP] * steps >> _FRACTION)
        with k.loop(first + LINE - 1 & -LINE, end, LINE) as line:
            Ptr.at(line, UINT8).prefetch()


@replayed
def weights_step(tiles: int, width: int) -> int:
    """The step at which so many `tiles` of rows, as they go through one panel, prefetch all of the next.

    With few tiles that skips lines, which the hardware fills in. A lone tile is bound by memory, and gains nothing.
    """
    return ceil_div(16 * width, tiles if tiles > 1 else 4)


@dataclass(slots=True)
class Stream:
    """A tensor that is read from front to back, as the rows of a result are made."""

    x: Tensor | None
    floats: Extent = 0  # That it spans.
    lead: Extent = 0  # How many floats further than their own share the rows read, as a window's lower lines do.

    @classmethod
    def of(cls, x: Tensor, lines_ahead: Extent = 0) -> Self:
        """`x` has rows, or images of lines. One that is not channels-last has no front and back, and spans nothing."""
        per_word = 4 // x.dtype.itemsize or 1
        spanned, lead = x.shape[0] * x.strides[0] * (x.strides[-1] == 1), lines_ahead * x.strides[1]
        return cls(x, spanned // per_word, lead // per_word)

    def arguments(self, b: LaunchBuilder, rows: Extent, at_once: Extent, steps: Extent) -> StreamArguments:
        """The result has so many `rows`. Some are read `at_once`, and each takes so many `steps` of depth."""
        per_row, per_step = _rates(b.threads, b.target.l2_bytes, self.floats * 4, rows, at_once, steps)
        return StreamArguments(start=self.x, lead=self.lead, bytes_per_row=per_row, bytes_per_step=per_step)


@replayed
def _rates(threads: int, l2_bytes: int, nbytes: int, rows: int, at_once: int, steps: int) -> tuple[int, int]:
    is_in_cache = nbytes <= threads * l2_bytes // 2
    is_too_far_ahead = nbytes * at_once > rows * l2_bytes // 2  # It would be evicted before it is read.
    if is_in_cache or is_too_far_ahead or not steps:
        return 0, 0
    return (nbytes << _FRACTION) // rows, (nbytes << _FRACTION) // (rows * steps)
