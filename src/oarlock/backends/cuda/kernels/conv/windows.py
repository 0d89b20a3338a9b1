"""An image as a matrix that is never made: a row for each output pixel, holding what each tap of its window meets."""

from __future__ import annotations

from collections.abc import Sequence

from oarlock.backends.cuda.codegen.builder import KernelBuilder
from oarlock.backends.cuda.codegen.values import Index, Val
from oarlock.backends.lowering.extents import Extents, extent
from oarlock.backends.lowering.tensor import Tensor
from oarlock.ir.ops.linear import Conv, ConvFilterGrad


class Windows:
    """The windows of some output pixels, which are counted through the batch. `size` is that of one output image.

    Finding them takes divisions, which are slow, so make this outside a loop where possible.
    """

    def __init__(
        self, k: KernelBuilder, op: Conv | ConvFilterGrad, x: Tensor, window: Sequence[int], size: Extents, pixel: Index
    ) -> None:
        self._k, self._x, self._window, self._dilations = k, x, window, op.dilations
        image, *position = k.unravel("position", pixel.value, [k.integer("size", length) for length in size])
        self._image = Index(image, pixel.masks)
        self._corner = [
            k.let("corner", at * stride - k.integer("padding", extent(before)))
            for at, stride, (before, _) in zip(position, op.strides, op.pads)
        ]

    def load(self, tap: Val, channel: Index, widen: bool = True) -> Val:
        """What a tap meets in each window, which is zero in the padding. Taps are counted in row-major order."""
        k, position = self._k, []
        offsets = k.unravel("tap", tap, self._window[1:])
        for corner, offset, dilation, length in zip(self._corner, offsets, self._dilations, self._x.shape[1:]):
            at = k.let("at", corner + offset * dilation)
            position.append(Index(at, (at >= 0, at < k.integer("length", length))))
        return k.load("x", self._x, self._image, *position, channel, widen=widen)
