"""3x3 convolution by Winograd's minimal filtering, with 2.25 or 4 times fewer products.

A tile of side m reads m + 2 pixels each way. Its transform evaluates polynomials at 0, at pairs ±p and at infinity.
Each of those (m + 2)² positions is then a matrix product over channels, and the inverse transform gives the tile.

Every pixel of a tile then leaves its rounding error in every result, also where the result's window does not hold that
pixel. So a tile is computed directly unless its pixels are finite and of like size: an outlier, a NaN or the edge of a
mask stays in its own windows, and a window of zeros gives exactly zero.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import cache, reduce
from typing import Any

import numpy as np

from oarlock.backends.cpu.codegen.kernel import Kernel, KernelBuilder
from oarlock.backends.cpu.codegen.pointwise import maximum
from oarlock.backends.cpu.codegen.values import Lanes, Ptr, Val
from oarlock.backends.cpu.execution.binder import Binder
from oarlock.backends.cpu.kernels.lookahead import Stream, aim_at_input, aim_at_weights, lookahead, weights_step
from oarlock.backends.cpu.kernels.packing import read_constant
from oarlock.backends.cpu.kernels.panels import PanelLayout, multiply_panel, panel_at, panel_layout
from oarlock.backends.cpu.kernels.sink import Epilogue, Sink, SinkRow
from oarlock.backends.lowering.tensor import Ints, Tensor
from oarlock.backends.lowering.views import dense
from oarlock.immutable import immutable
from oarlock.ir.dims import Shape, is_static
from oarlock.ir.ops.linear import Conv
from oarlock.ir.recording import least, most, replayed
from oarlock.ir.types import BOOL, FLOAT32, INT32, INT64

# The squares of the points p. For side 4 these lose a sixth as much precision as the usual 1 and 2.
_SQUARES = {2: (1.0,), 4: (0.5, 2.0)}
_USUAL_SIDE = 64
_MOST_TILES = 60  # In a task.
_LARGEST_RATIO = 64  # Of a tile's largest value to a window's. Errors grow with it, from about 1e-6 of a result.
_HEADROOM = 2.0**24  # Values that overflow when multiplied by this could overflow in the transforms.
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


def _point_at_pixels(k: KernelBuilder, tile: Val, side: int, table: Ptr) -> tuple[Val, Val]:
    """Writes the address of each of a tile's pixels, 8 to a row, and gives its corner. Padding points at zeros."""
    (top, left, corner), steps = _corner(k, tile, side), k.integers(range(8), INT64)
    inside = (steps + left >= 0) & (steps + left < k.size("width"))
    with k.loop(side + 2) as row:
        first = k.pointer("x") + corner + row * k.size("line_stride")
        places = steps * (k.size("pixel_stride") * 4) + first.address
        exists = inside & (top + row >= 0) & (top + row < k.size("height"))
        table[Lanes(row * 8, 8)] = k.select(exists, places, k.pointer("zeros").address)
    return top, left


def _magnitude(x: Val) -> Val:
    """As an integer that orders like the float, with NaN above infinity."""
    return x.bits_as(INT32) & 0x7FFFFFFF


@immutable
class TileTransform(Kernel):
    """A closure that transforms a range of tiles into [position, tile, channel], and marks those that are unsafe."""

    side: int
    ragged: bool

    def emit(self, k: KernelBuilder) -> None:
        count, out, is_unsafe = k.int_parameter(), k.pointer_parameter(), k.pointer_parameter(BOOL)
        (channels, plane), span = k.sizes("channels plane"), self.side + 2
        table, halfway = k.stack(span * 8, INT64), k.stack(span * span * k.lanes)
        with k.loop(count) as tile:
            centres = self._centres(k, table, *_point_at_pixels(k, k.task + tile, self.side, table))
            peak, *centre_peaks = (k.variable(k.zeros(INT32)) for _ in range(len(centres) + 1))
            with k.loop(0, channels, k.lanes) as channel:
                lanes, peaks = k.vector(channel, channels if self.ragged else None), []
                for row in range(span):
                    pixels = [Ptr.at(table[row * 8 + column], FLOAT32)[lanes] for column in range(span)]
                    peaks.append(reduce(k.maximum, map(_magnitude, pixels)))
                    for column, value in enumerate(_forward(k, pixels)):
                        halfway[k.vector((column * span + row) * k.lanes)] = value
                gains = k.pointer("gains")[lanes]  # A channel counts for as much as the filters make of it.
                largest = [reduce(k.maximum, peaks).bits_as(FLOAT32), *(centre[lanes] for centre in centres)]
                for total, x in zip([peak, *centre_peaks], largest):
                    total.value = k.maximum(total.value, _magnitude(x * _HEADROOM * gains))
                first = out + tile * k.size("stride") + channel
                with k.loop(span) as at:
                    values = [(halfway + at * span * k.lanes)[k.vector(n * k.lanes)] for n in range(span)]
                    for n, value in enumerate(_forward(k, values)):
                        (first + at * plane)[k.vector(plane * (n * span))] = value
            high, *lows = (total.value.fold(k.maximum).bits_as(FLOAT32) for total in [peak, *centre_peaks])
            is_unsafe[tile] = ~((high < math.inf) & (high <= reduce(k.minimum, lows) * _LARGEST_RATIO))

    def _centres(self, k: KernelBuilder, table: Ptr, top: Val, left: Val) -> list[Ptr]:
        """Pixels of the image such that every window of the tile holds one of them."""
        middle = (2, 3) if self.side == 4 else (2,)
        rows = [k.minimum(k.size("height") - 1 - top, n) for n in middle]
        columns = [k.minimum(k.size("width") - 1 - left, n) for n in middle]
        return [Ptr.at(table[row * 8 + column], FLOAT32) for row in rows for column in columns]


@immutable
class GatherTile(Kernel):
    """A closure that copies one tile's pixels into [line, column, channel]."""

    side: int

    def emit(self, k: KernelBuilder) -> None:
        out, span, channels = k.pointer_parameter(), self.side + 2, k.size("channels")
        table = k.stack(span * 8, INT64)
        _point_at_pixels(k, k.task, self.side, table)
        with k.loop(span) as row, k.loop(span) as column:
            for lanes in k.across(channels):
                (out + (row * span + column) * channels)[lanes] = Ptr.at(table[row * 8 + column], FLOAT32)[lanes]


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
        is_unsafe = k.stack(_MOST_TILES, BOOL)
        k.closure("transform")(k.scratch, first, count, inputs, is_unsafe)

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

        with k.loop(first_panel, end_panel) as panel, k.loop(count) as tile, k.when(is_unsafe[tile]):
            k.closure("gather")(k.scratch, first + tile, inputs)
            self._convolve_directly(k, inputs, panel, products + tile * k.size("product_stride"))

        end_column = k.select(end_panel < k.size("panels"), end_panel * width, k.size("columns"))
        with k.loop(count) as tile:
            place = k.unravel(first + tile, k.sizes("tiles_down tiles_across"))
            with k.loop(first_column, end_column, k.lanes) as column:
                lanes = k.vector(column, end_column if self.ragged else None)
                self._finish(k, products + tile * k.size("product_stride") + column, place, lanes, is_unsafe[tile])

    def _convolve_directly(self, k: KernelBuilder, pixels: Ptr, panel: Val, products: Ptr) -> None:
        """Puts one panel of a tile's results in place of its products, laid out as the positions are."""
        (multiply, width), (depth, plane), span = panel_at(k, panel), k.sizes("depth product_plane"), self.side + 2
        column = panel * k.size("width")
        with k.loop(3) as row, k.loop(self.side) as line:
            windows, out = pixels + (line + row) * span * depth, products + line * span * plane + column
            taps = k.pointer("taps") + (column * 9 + row * 3 * width) * depth
            k.call(multiply, windows, depth, taps, depth * 3, out, plane, self.side, row, lookahead(k))

    def _finish(self, k: KernelBuilder, products: Ptr, place: Sequence[Val], lanes: Lanes, is_direct: Val) -> None:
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
            sums = [(halfway + line * span * k.lanes)[k.vector(n * k.lanes)] for n in range(span)]
            values = [k.variable(value) for value in _inverse(k, sums)]
            with k.when(is_direct):
                for n, value in enumerate(values):
                    value.value = products[k.vector((line * span + n) * plane)]
            for value in values:
                yield out, value.value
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
    if not suits_winograd(op, w.shape) or not w.buffer.constant:
        return 0
    if reduce(most, [pad for pair in op.pads for pad in pair]) > 2:  # A window of padding alone has no pixel to go by.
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
    (packed, taps, gains), tiles = _filters(b, w, layout, side), images * math.prod(grid.values())
    block, panel_step = _blocking(b.threads, b.target.l2_bytes, layout, tiles, packed.size)
    grid |= zip(("image_stride", "line_stride", "pixel_stride"), x.strides)
    grid |= {"above": op.pads[0][0], "before": op.pads[1][0]}
    pixels = Stream(x, tiles * side * (side + 2) * x.strides[2])
    input_stride = _odd_lines(channels)
    product_stride = _odd_lines(
        least((panel_step - 1) * layout.width + max(layout.width, layout.last_vectors * lanes), layout.padded)
    )
    input_plane, product_plane = _odd_lines(block * input_stride), _odd_lines(block * product_stride)
    image = {"x": x, "height": x.shape[1], "width": x.shape[2], "channels": channels, **grid}
    image["zeros"] = b.weights.zeros(channels)
    transform = b.closure(
        TileTransform(side, channels % lanes != 0), gains=gains, stride=input_stride, plane=input_plane, **image
    )
    panel_tasks = -(-layout.count // panel_step)
    b.launch(
        Winograd(side, filters % lanes != 0, sink.epilogue, bool(shape != sink.tensor.shape)),
        -(-tiles // block) * panel_tasks,
        scratch_bytes=positions * (input_plane + product_plane) * 4,
        transform=transform,
        gather=b.closure(GatherTile(side), **image),
        taps=taps,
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
    wanted = 12 // layout.rows * layout.rows if weights * 4 <= l2 else 30 if weights * 4 <= 6 * l2 else _MOST_TILES
    blocks = -(-tiles // wanted)
    if blocks >= threads:
        blocks = -(-blocks // threads) * threads
        return (wanted if blocks >= 8 * threads else -(-tiles // blocks)), layout.count
    return -(-tiles // blocks), -(-layout.count // (threads // math.gcd(threads, blocks)))


def _filters(b: Binder, w: Tensor, layout: PanelLayout, side: int) -> tuple[Tensor, Tensor, Tensor]:
    """The panels of each position, the plain panels for unsafe tiles, and each input channel's gain."""
    assert w.buffer.constant
    transform, channels = _filter_transform(side), w.shape[2]
    positions, size = len(transform), channels * layout.padded

    def fill(packed: np.ndarray) -> None:
        filters, taps = read_constant(w).reshape(9, *w.shape[2:]), np.zeros((9, size), np.float32)
        planes = packed[:-channels].reshape(positions + 9, size)
        layout.fill(taps, filters)
        layout.fill(planes[positions:].ravel(), filters.reshape(9 * channels, -1))
        with np.errstate(all="ignore"):
            packed[-channels:] = _gains(np.abs(filters))
            for first in range(0, size, 512):  # Too little at a time to wake NumPy's own threads, which would spin.
                np.matmul(transform, taps[:, first : first + 512], out=planes[:positions, first : first + 512])

    form = "winograd", side, w.shape, w.strides, w.offset
    whole = b.weights.arranged(w.buffer.constant, form, ((positions + 9) * size + channels,), fill)
    planes, gains = whole.view((positions, size), (size, 1)), whole.narrowed(0, whole.size - channels, channels)
    return planes, whole.narrowed(0, positions * size, 9 * size), gains


def _gains(magnitudes: np.ndarray) -> np.ndarray | float:
    """Each input channel's largest weight, from those of filters [9, channels, filters].

    A filter that is symmetric or mostly zeros was made by hand, to count neighbours, find edges or pick a channel.
    Programs rely on its exact sums, so then the gains are NaN, which makes every tile unsafe.
    """
    gains = magnitudes.max(0).max(1)
    mirrored = (magnitudes[:4] == magnitudes[:4:-1])[:, gains > 0].sum((0, 1), np.int32)
    suspects = magnitudes[..., mirrored > 4 * np.count_nonzero(gains) / 3]
    return np.nan if suspects.any() else gains
