"""How a matrix product is cut up, for the caches and for the threads."""

from __future__ import annotations

import math

from oarlock.backends.cpu.execution.binder import task_step
from oarlock.backends.cpu.kernels.panels import PanelLayout
from oarlock.ir.recording import replayed

GROUP = 24  # Rows that go through the epilogue together: whole tiles of every height.
STRAGGLERS = 5  # Rows that join the last group, rather than make a tile of their own.

_L1_FLOATS = 4096  # Of a block, when the weights stay in L2.
_SHORT_BLOCK, _TALL_BLOCK = 96, 264
_REPEATED_SHARE = 25  # A task should be this many times as long as its producer's work, which other tasks repeat.


def cycles_per_row(layout: PanelLayout, depth: int) -> float:
    return layout.padded * (depth + 8) / (2 * layout.lanes)


@replayed
def cut(
    threads: int,
    l2_bytes: int,
    layout: PanelLayout,
    depth: int,
    matrices: int,
    is_launched: bool,
    left: tuple[int, int, int, int, float, float],
) -> tuple[int, int, int, int, int]:
    """The depth in a block, the rows in a chunk and in a block, the panels in a task, and the floats of its sums.

    `left` has the rows, stride, multiple, chunk, cycles and warm-up of the left-hand side's `Producer`.
    """
    rows, stride, multiple, wanted, made_in, warm_up = left
    # Long sums are cut, evenly, so that a block stays in L2. That cut never depends on rows or threads.
    longest = 768 if layout.width <= 32 else 512
    depth_block = max(-(-depth // (-(-depth // longest) * 16)) * 16, 16) if depth else 16
    l2_floats, weights, keeps_sums = l2_bytes // 4, depth * layout.padded, depth_block < depth
    if weights <= l2_floats // 4:  # Short blocks then cost nothing, and keep both streams sequential.
        block = max(min(_L1_FLOATS // (depth + 1), _SHORT_BLOCK) // GROUP, 1) * GROUP
    else:
        block = max(min(l2_floats * 3 // 4 // max(depth_block, stride * 2), _TALL_BLOCK), GROUP)

    whole = multiple if multiple > 1 else layout.rows
    chunks = -(-rows // (max(max(block, wanted) // whole, 1) * whole))
    # Threads that share out the rows keep their own activations from layer to layer, but each reads all the weights.
    are_light = weights * threads <= 3 * rows * (depth + layout.padded)
    panels_divide = layout.count % threads == 0 or layout.count >= 4 * threads
    if is_launched and matrices == 1 and (are_light or (not panels_divide and rows >= 16 * threads)):
        chunks = -(-chunks // threads) * threads
    whole = multiple if rows < chunks * _SHORT_BLOCK and chunks == threads else whole  # Balance before whole tiles.
    chunk = -(-rows // (chunks * whole)) * whole
    if block > _SHORT_BLOCK or chunk <= 2 * block:
        block = -(-chunk // (-(-chunk // block) * layout.rows)) * layout.rows

    chunks, panels = matrices * -(-rows // chunk), layout.count
    if is_launched and chunks < 6 * threads and threads > 1:  # Too few, so threads share out the panels too.
        cycles = cycles_per_row(layout, depth)
        parts = -(-panels // task_step(threads, panels, cycles * chunk / panels))
        if made_in:
            affordable = max(int(cycles / (_REPEATED_SHARE * (made_in + warm_up / chunk))), 1)
            even = threads // math.gcd(threads, chunks)
            parts = min(parts, -(-affordable // even) * even)
        panels = -(-panels // parts)
    elif is_launched and keeps_sums and not made_in:
        panels = min(panels, 256 // layout.width)
    sums = block * (panels + 2) * layout.width if keeps_sums else (GROUP + STRAGGLERS) * 64
    return depth_block, chunk, block, panels, sums
