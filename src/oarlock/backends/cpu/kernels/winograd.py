"""3x3 convolution by Winograd's minimal filtering, with 2.25 or 4 times fewer products.

A tile of side m reads m + 2 pixels each way. Its transform evaluates polynomials at 0, at pairs ±p and at infinity.
Each of those (m + 2)² positions is then a matrix product over channels, and the inverse transform gives the tile.
That would turn infinity into NaN and spread both over a tile, so a run that meets either is done again directly.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence
from functools import cache, reduce
from typing import Any

import numpy as np

from oarlock.backends.cpu.codegen.builder import Variable
from oarlock.backends.cpu.codegen.kernel import Kernel, KernelBuilder
from oarlock.backends.cpu.codegen.pointwise import maximum
from oarlock.backends.cpu.codegen.values import Lanes, Ptr, Val
from oarlock.backends.cpu.execution.binder import Binder
from oarlock.backends.cpu.kernels.lookahead import Stream, aim_at_input, aim_at_weights, lookahead, weights_step
from oarlock.backends.cpu.kernels.packing import read_constant
from oarlock.backends.cpu.kernels.panels import PanelLayout, multiply_panel, panel_layout
from oarlock.backends.cpu.kernels.sink import Epilogue, Sink, SinkRow
from oarlock.backends.lowering.tensor import Ints, Tensor
from oarlock.backends.lowering.views import dense
from oarlock.immutable import immutable
from oarlock.ir.dims import Shape, is_static
from oarlock.ir.ops.linear import Conv
from oarlock.ir.recording import least, replayed
from oarlock.ir.types import FLOAT32, INT64

# The squares of the points p. For side 4 these lose a sixth as much precision as the usual 1 and 2.
_SQUARES = {2: (1.0,), 4: (0.5, 2.0)}
_USUAL_SIDE = 64
_BYTES_PER_CYCLE = 5  # What one busy core can expect of main memory.


def _weighted(k: KernelBuilder, weights: Sequence[float], terms: Sequence[Val]) -> Val:
    (weight, total), *rest = sorted(zip(weights, terms, strict=True), key=lambda pair: pair[0] != 1)
    total = total if weight == 1 else total * weight
    for weight, term in rest:
        total = total + term if weight == 1 else k.fma(term, weight, total)
    return total


def _with_roots(roots: Sequence[float]) -> list[float]:
    """A polynomial's coefficients, lowest power first."""
    return np.atleast_1d(np.poly(roots))[::-1].tolist()


def _forward(k: KernelBuilder, pixels: Sequence[Val]) -> list[Val]:
    squares = _SQUARES[len(pixels) - 2]
    result = [_weighted(k, _with_roots(squares), pixels[::2])]
    for square in squares:
        others = _with_roots([other for other in squares if other != square])
        even, odd = _weighted(k, others, pixels[2::2]), _weighted(k, others, pixels[1:-1:2])
        result += [k.fma(odd, sign * math.sqrt(square), even) for sign in (1, -1)]
    return [*result, _weighted(k, _with_roots(squares), pixels[1::2])]


def _inverse(k: KernelBuilder, products: Sequence[Val]) -> list[Val]:
    side, pairs = len(products) - 2, list(zip(products[1:-1:2], products[2:-1:2]))
    by_parity = [a + b for a, b in pairs], [a - b for a, b in pairs]
    result = []
    for power in range(side):
        ends = [products[0]] if power == 0 else [products[-1]] if power == side - 1 else []
        weights = [1.0] * len(ends) + [square ** (power / 2) for square in _SQUARES[side]]
        result.append(_weighted(k, weights, ends + by_parity[power % 2]))
    return result


@cache
def _filter_transform(side: int) -> np.ndarray:
    """[positions, 9]"""
    points = [0.0, *(sign * math.sqrt(square) for square in _SQUARES[side] for sign in (1, -1))]
    rows = [np.array([1, p, p * p]) / math.prod(p - q for q in points if q != p) for p in points]
    one_axis = np.array([*rows, [0, 0, 1]])
    return np.kron(one_axis, one_axis).astype(np.float32)


def _corner(k: KernelBuilder, tile: Val, side: int) -> tuple[Val, Val, Val]:
    """The line and column of the first pixel that a tile reads, and that pixel's offset, even if it is padding."""
    image, down, across = k.unravel(tile, k.sizes("tiles_down tiles_across"))
    top, left = down * side - k.size("above"), across * side - k.size("before")
    return top, left, image * k.size("image_stride") + top * k.size("line_stride") + left * k.size("pixel_stride")


@immutable
class TileTransform(Kernel):
    """A closure that transforms a range of tiles into [position, tile, channel]."""

    side: int
    ragged: bool

    def emit(self, k: KernelBuilder) -> None:
        count, out, span = k.int_parameter(), k.pointer_parameter(), self.side + 2
        channels, plane, pixel_stride = k.sizes("channels plane pixel_stride")
        table, halfway, steps = k.stack(span * 8, INT64), k.stack(span * span * k.lanes), k.integers(range(8), INT64)
        with k.loop(count) as tile:
            top, left, corner = _corner(k, k.task + tile, self.side)
            inside = (steps + left >= 0) & (steps + left < k.size("width"))
            with k.loop(span) as row:  # Padding points at zeros.
                places = steps * (pixel_stride * 4) + (k.pointer("x") + corner + row * k.size("line_stride")).address
                exists = inside & (top + row >= 0) & (top + row < k.size("height"))
                table[Lanes(row * 8, 8)] = k.select(exists, places, k.pointer("zeros").address)
            with k.loop(0, channels, k.lanes) as channel:
                lanes = k.vector(channel, channels if self.ragged else None)
                for row_ in range(span):
                    pixels = [Ptr.at(table[row_ * 8 + column], FLOAT32)[lanes] for column in range(span)]
                    for column, value in enumerate(_forward(k, pixels)):
                        halfway[k.vector((column * span + row_) * k.lanes)] = value
                first = out + tile * k.size("stride") + channel
                with k.loop(span) as at:
                    values = [(halfway + at * span * k.lanes)[k.vector(n * k.lanes)] for n in range(span)]
                    for n, value in enumerate(_forward(k, values)):
                        (first + at * plane)[k.vector(plane * (n * span))] = value


@immutable
class Winograd(Kernel):
    """A task takes a block of tiles and a range of panels through all three stages."""

    side: int
    ragged: bool
    epilogue: Epilogue
    pools: bool  # Whether it stores only the largest of each square of four results.

    def __str__(self) -> str:
        return f"winograd{self.side}"

    def emit(self, k: KernelBuilder) -> None:
        block, part = k.unravel(k.task, [k.size("panel_tasks")])
        first, first_panel = block * k.size("block"), part * k.size("panel_step")
        count = k.minimum(k.size("tiles") - first, k.size("block"))
        end_panel = k.minimum(first_panel + k.size("panel_step"), k.size("panels"))
        first_column, depth, width = first_panel * k.size("width"), k.size("depth"), k.size("width")
        inputs, products = k.scratch, k.scratch + k.size("products_start") + -first_column
        k.closure("transform")(k.scratch, first, count, inputs)

        span, ahead, (*_, next_corner) = self.side + 2, lookahead(k), _corner(k, first + count, self.side)
        with k.loop(span) as row:  # Each row of positions fetches one line of the next block's pixels.
            aim_at_input(k, ahead, 0, next_corner + row * k.size("line_stride"))
            with k.loop(row * span, (row + 1) * span) as position, k.loop(first_panel, end_panel) as panel:
                w = k.pointer("w") + position * k.size("w_plane")
                following = k.select(
                    panel + 1 < end_panel, (panel + 1) * width * depth, k.size("w_plane") + first_column * depth
                )
                aim_at_weights(ahead, w + following, k.size("ahead_step"))
                a, c = inputs + position * k.size("input_plane"), products + position * k.size("product_plane")
                multiply_panel(k, panel, a, k.size("input_stride"), w, c, k.size("product_stride"), count, ahead)

        end_column = k.select(end_panel < k.size("panels"), end_panel * width, k.size("columns"))
        checksum = k.variable(k.zeros())
        with k.loop(count) as tile:
            place = k.unravel(first + tile, k.sizes("tiles_down tiles_across"))
            with k.loop(first_column, end_column, k.lanes) as column:
                lanes = k.vector(column, end_column if self.ragged else None)
                self._finish(k, products + tile * k.size("product_stride") + column, place, lanes, checksum)
        k.require_finite(checksum.value.fold(operator.add))

    def _finish(self, k: KernelBuilder, products: Ptr, place: Sequence[Val], lanes: Lanes, checksum: Variable) -> None:
        (image, down, across), span = place, self.side + 2
        height, width, plane = k.sizes("out_height out_width product_plane")
        halfway = k.stack(self.side * span * k.lanes)
        with k.loop(span) as at:
            values = [(products + at * plane)[k.vector(plane * (n * span))] for n in range(span)]
            for n, value in enumerate(_inverse(k, values)):
                (halfway + at * k.lanes)[k.vector(n * span * k.lanes)] = value
        top, left = down * self.side, across * self.side

        def results(line: Val) -> Iterator[tuple[SinkRow, Val]]:
            out = self.epilogue.row(k, (image * height + top + line) * width + left)
            for value in _inverse(k, [(halfway + line * span * k.lanes)[k.vector(n * k.lanes)] for n in range(span)]):
                checksum.value += value
                yield out, value
                out = out.next()

        if not self.pools:
            with k.loop(k.minimum(height - top, self.side)) as line:
                for n, (out, value) in enumerate(results(line)):
                    with k.when(left + n < width):
                        out[lanes] = value
            return
        with k.loop(0, k.minimum(height - top - 1, self.side), 2) as line:
            upper, lower = list(results(line)), list(results(line + 1))
            first = (image * (height >> 1) + (top + line >> 1)) * (width >> 1) + (left >> 1)
            for n in range(0, self.side, 2):
                with k.when(left + n + 1 < width):
                    square = [out.finished(lanes, value) for out, value in upper[n : n + 2] + lower[n : n + 2]]
                    lowest = k.constant(float(np.finfo(np.float32).min), FLOAT32)
                    pixel = k.pointer("out") + (first + n // 2) * k.size("out_stride")
                    pixel[lanes] = reduce(maximum, square, lowest)


def suits_winograd(op: Conv, filters: Shape) -> bool:
    return filters[:-2] == (3, 3) and (op.strides, op.dilations, op.groups) == ((1, 1), (1, 1), 1)


def best_tile_side(b: Binder, op: Any, w: Tensor, shape: Ints) -> int:
    """The side of tile that should be fastest for a result of `shape`, or 0 for the direct way."""
    if not suits_winograd(op, w.shape) or not w.buffer.constant or b.is_literal:
        return 0
    if w.size * 4 <= b.target.l2_bytes and not is_static(b.instance.node.outputs[0].shape[1:3]):
        shape = (1, _USUAL_SIDE, _USUAL_SIDE, shape[3])  # One choice serves every size, so a new one builds nothing.
    side = _fastest_side(shape, w.shape[2], b.target.lanes)
    return 4 if side == 4 else 2 if side else 0


@replayed
def _fastest_side(shape: Ints, channels: int, lanes: int) -> int:
    images, height, width, filters = shape
    inward, outward = -(-channels // lanes), -(-filters // lanes)

    def cycles(side: int) -> float:
        positions = (side + 2) ** 2 if side else 9
        tiles = images * (-(-height // side) * -(-width // side) if side else height * width)
        moving = positions * (4 * inward + 5 * outward + 2) if side else 9 * inward + outward
        arithmetic = tiles * (positions * channels * outward / 2 + moving)
        streaming = positions * channels * outward * lanes * 4 / _BYTES_PER_CYCLE
        return max(arithmetic, streaming) + min(arithmetic, streaming) / 4

    return min((0, *_SQUARES), key=cycles)


def launch_winograd(b: Binder, op: Any, x: Tensor, w: Tensor, sink: Sink, shape: Ints, side: int) -> None:
    """`shape` is that of the convolution. A sink of another shape takes its 2x2 max pooling."""
    x, lanes, positions = x if x.strides[3] == 1 else dense(b, x), b.target.lanes, (side + 2) ** 2
    (images, height, width, filters), channels = shape, w.shape[2]
    layout = panel_layout(b.target, filters)
    grid = {"tiles_down": -(-height // side), "tiles_across": -(-width // side)}
    packed, tiles = _transformed_filters(b, w, layout, side), images * math.prod(grid.values())
    block, panel_step = _blocking(b.threads, b.target.l2_bytes, layout, tiles, packed.size)
    grid |= zip(("image_stride", "line_stride", "pixel_stride"), x.strides)
    grid |= {"above": op.pads[0][0], "before": op.pads[1][0]}
    pixels = Stream(x, tiles * side * (side + 2) * x.strides[2])
    input_stride = _odd_lines(channels)
    product_stride = _odd_lines(
        least((panel_step - 1) * layout.width + max(layout.width, layout.last_vectors * lanes), layout.padded)
    )
    input_plane, product_plane = _odd_lines(block * input_stride), _odd_lines(block * product_stride)
    transform = b.closure(
        TileTransform(side, channels % lanes != 0),
        zeros=b.weights.zeros(channels),
        channels=channels,
        height=x.shape[1],
        width=x.shape[2],
        stride=input_stride,
        plane=input_plane,
        x=x,
        **grid,
    )
    panel_tasks = -(-layout.count // panel_step)
    b.launch(
        Winograd(side, filters % lanes != 0, sink.epilogue, bool(shape != sink.tensor.shape)),
        -(-tiles // block) * panel_tasks,
        scratch_bytes=positions * (input_plane + product_plane) * 4,
        transform=transform,
        w=packed,
        w_plane=packed.strides[0],
        depth=channels,
        columns=filters,
        tiles=tiles,
        block=block,
        panel_tasks=panel_tasks,
        panel_step=panel_step,
        input_stride=input_stride,
        input_plane=input_plane,
        products_start=positions * input_plane,
        product_stride=product_stride,
        product_plane=product_plane,
        out_height=height,
        out_width=width,
        ahead_step=weights_step(-(-block // layout.rows), layout.width),
        **grid,
        **pixels.arguments(b, tiles, block, positions * channels * panel_step),
        **layout.arguments(b),
        **sink.arguments,
    )


def _odd_lines(floats: int) -> int:
    """At least `floats`, in an odd number of cache lines, so that things this far apart fall in different sets."""
    return (-(-floats // 16) | 1) * 16


@replayed
def _blocking(threads: int, l2: int, layout: PanelLayout, tiles: int, weights: int) -> tuple[int, int]:
    """Tiles and panels in a task. Every block reads all the filters, so larger filters want larger blocks."""
    wanted = 12 // layout.rows * layout.rows if weights * 4 <= l2 else 30 if weights * 4 <= 6 * l2 else 60
    blocks = -(-tiles // wanted)
    if blocks >= threads:
        blocks = -(-blocks // threads) * threads
        return (wanted if blocks >= 8 * threads else -(-tiles // blocks)), layout.count
    return -(-tiles // blocks), -(-layout.count // (threads // math.gcd(threads, blocks)))


def _transformed_filters(b: Binder, w: Tensor, layout: PanelLayout, side: int) -> Tensor:
    assert w.buffer.constant
    size = w.shape[2] * layout.padded

    def fill(packed: np.ndarray) -> None:
        taps = np.zeros((9, size), np.float32)
        layout.fill(taps, read_constant(w).reshape(9, *w.shape[2:]))
        with np.errstate(all="ignore"):
            for first in range(0, size, 512):  # Too little at a time to wake NumPy's own threads, which would spin.
                np.matmul(transform, taps[:, first : first + 512], out=packed[:, first : first + 512])

    transform = _filter_transform(side)
    form = "winograd", side, w.shape, w.strides, w.offset
    return b.weights.arranged(w.buffer.constant, form, (len(transform), size), fill)
