"""What a register tile prefetches while it multiplies, which is when memory would otherwise be idle.

Its caller aims it at the weights that come next, and at the input of the next rows, through four words on the stack.
"""

from __future__ import annotations

from dataclasses import dataclass

from oarlock.backends.cpu.codegen.builder import Builder, Index
from oarlock.backends.cpu.codegen.kernel import KernelBuilder
from oarlock.backends.cpu.codegen.values import UINT8, Ptr, Val
from oarlock.backends.cpu.execution.binder import Binder
from oarlock.backends.lowering.tensor import LINE, Tensor
from oarlock.ir.recording import replayed
from oarlock.ir.types import INT64

WEIGHTS, WEIGHTS_STEP, _INPUT, _INPUT_STEP = range(4)
_FRACTION = 16  # The bits after the point, in rates of bytes.


def lookahead(k: Builder) -> Ptr:
    """A `Tile`'s last argument. Until it is aimed, it stands still."""
    ahead = k.stack(4, INT64)
    ahead[WEIGHTS] = ahead[_INPUT] = ahead.address
    ahead[WEIGHTS_STEP] = ahead[_INPUT_STEP] = 0
    return ahead


def aim_at_weights(ahead: Ptr, start: Ptr, step: Index) -> None:
    ahead[WEIGHTS], ahead[WEIGHTS_STEP] = start.address, step


@replayed
def weights_step(tiles: int, width: int) -> int:
    """Bytes to move on for each row of a panel that is read, times 4, such that `tiles` on it cross all of the next.

    With few tiles that skips lines, which the hardware fills in. A lone tile is bound by memory, and gains nothing.
    """
    return -(-16 * width // (tiles if tiles > 1 else 4))


@dataclass(slots=True)
class Stream:
    """A tensor that is read from front to back, as the rows of a result are made."""

    x: Tensor
    floats: int  # That it spans.
    lead: int = 0  # How many floats further than their own share some rows read.

    @classmethod
    def of(cls, x: Tensor, lines_ahead: int = 0) -> Stream:
        """`x` has rows, or images of lines. One that is not channels-last has no front and back, and spans nothing."""
        return cls(x, x.shape[0] * x.strides[0] * (x.strides[-1] == 1), lines_ahead * x.strides[1])

    def arguments(self, b: Binder, rows: int, at_once: int, work: int) -> dict[str, Tensor | int]:
        """For `aim_at_input`. Of the `rows`, some are read `at_once`, and each takes tiles `work` steps of depth."""
        rate, step = _rates(b.threads, b.target.l2_bytes, self.floats * 4, rows, at_once, work)
        return {"stream": self.x, "stream_lead": self.lead, "stream_rate": rate, "stream_step": step}


@replayed
def _rates(threads: int, l2_bytes: int, nbytes: int, rows: int, at_once: int, work: int) -> tuple[int, int]:
    """What is small is in cache already, perhaps another core's. What is fetched too far ahead would not stay there."""
    if nbytes <= threads * l2_bytes // 2 or nbytes * at_once > rows * l2_bytes // 2 or not work:
        return 0, 0
    return (nbytes << _FRACTION) // rows, (nbytes << _FRACTION) // (rows * work)


def aim_at_input(k: KernelBuilder, ahead: Ptr, row: Index, offset: Index = 0) -> None:
    """At what `row` and those after it will read of the kernel's `Stream`, which starts `offset` floats on."""
    start = k.pointer("stream") + offset + k.size("stream_lead")
    ahead[_INPUT] = start.address + (row * k.size("stream_rate") >> _FRACTION)
    ahead[_INPUT_STEP] = k.size("stream_step")


def prefetch_input(k: Builder, ahead: Ptr, work: Val) -> None:
    """A few lines before a tile of `work` rows times depth, which arrive while it runs."""
    first = ahead[_INPUT]
    ahead[_INPUT] = end = first + (ahead[_INPUT_STEP] * work >> _FRACTION)
    with k.loop(first + LINE - 1 & -LINE, end, LINE) as line:
        Ptr.at(line, UINT8).prefetch()
