"""What convolution, pooling and resizing share: layouts, and the geometry of a sliding window."""

from collections.abc import Callable
from dataclasses import dataclass

from oarlock.errors import ShapeError
from oarlock.importers.formulas import Pads, same_pads
from oarlock.importers.mindir.arguments import Dims, Ints, Option, is_channels_last, option
from oarlock.ir import dims
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Value


def on_image(g: GraphBuilder, x: Value, axes: int, format: Option, compute: Callable[[Value], Value]) -> Value:
    """Applies a channels-last computation to an image of `axes` spatial axes, which may lack the batch's axis."""
    if x.rank == axes + 1:
        return g.squeeze(on_image(g, g.unsqueeze(x, 0), axes, format, compute), [0])
    if x.rank != axes + 2:
        raise ShapeError(f"expected an image of {axes} spatial axes, but got {x.type}")
    return compute(x) if is_channels_last(format) else g.move_axis(compute(g.move_axis(x, 1, -1)), -1, 1)


def per_axis(numbers: Ints, axes: int, format: Option = "NCHW") -> Ints:
    """One number for each spatial axis, from one for all or from one for every axis of the image."""
    if len(numbers) == axes + 2:
        return numbers[1:-1] if is_channels_last(format) else numbers[2:]
    if len(numbers) not in (1, axes):
        raise ShapeError(f"{list(numbers)} does not fit {axes} spatial axes")
    return numbers * (axes // len(numbers))


def paired(pads: Ints, axes: int) -> Pads:
    """(before, after) for each spatial axis, from as many pairs, or from one number for both sides."""
    if len(pads) == 2 * axes:
        return tuple(zip(pads[::2], pads[1::2]))
    return tuple((pad, pad) for pad in per_axis(pads, axes))


@dataclass(frozen=True)
class Window:
    size: Dims
    strides: Ints
    dilations: Ints

    def __post_init__(self) -> None:
        if min(self.strides + self.dilations) < 1:
            raise ShapeError(f"strides {list(self.strides)} and dilations {list(self.dilations)} must be positive")

    @property
    def extents(self) -> Dims:
        return tuple((size - 1) * dilation + 1 for size, dilation in zip(self.size, self.dilations))

    def pads(self, image: Dims, pad_mode: Option, given: Ints = (0,)) -> Pads:
        mode = option(pad_mode, "pad", "same", "valid", "calculated")
        if mode != "same":
            return paired((0,) if mode == "valid" else given, len(image))
        return same_pads(image, self.extents, self.strides)

    def positions(self, image: Dims, pads: Pads, ceil_mode: bool = False) -> Dims:
        """`ceil_mode` adds a window that hangs over the end, unless it would start beyond the image."""
        counts = []
        for n, (before, after), extent, stride in zip(image, pads, self.extents, self.strides):
            room = n + before + after - extent
            if ceil_mode:
                counts.append(dims.minimum(dims.ceil_div(room, stride) + 1, dims.ceil_div(n + before, stride)))
            else:
                counts.append(room // stride + 1)
        return tuple(counts)

    def gather(self, g: GraphBuilder, image: Value, pads: Pads, positions: Dims, fill: float) -> Value:
        """What each window holds of a channels-last image: [batch, *positions, channels, taps]."""
        roomy = ((before, after + stride) for (before, after), stride in zip(pads, self.strides))
        x = g.pad(image, [(0, 0), *roomy, (0, 0)], fill=fill)
        for axis, (count, size, stride, dilation) in enumerate(zip(positions, self.size, self.strides, self.dilations)):
            places = g.add(g.unsqueeze(g.mul(g.iota(count), stride), 1), g.mul(g.iota(size), dilation))
            x = g.move_axis(g.gather(x, places, axis + 1), axis + 2, -1)
        return g.reshape(x, (*x.shape[: image.rank], dims.product(self.size)))
