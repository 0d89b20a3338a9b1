"""The number types that a product can be computed in.

A dot-product instruction multiplies the two bfloat16 numbers, or four bytes, in a 32-bit word. So a narrow operand is
viewed as a matrix of words with a half or a quarter of the depth, and all but the micro-kernel's innermost step is the
same as for float32.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from oarlock.backends.cpu.kernels.tensor.copy import joining
from oarlock.backends.cpu.kernels.tensor.map import launch_map
from oarlock.backends.cpu.launching.builder import LaunchBuilder
from oarlock.backends.cpu.launching.constants import fixed_view, read_constant
from oarlock.backends.lowering.extents import fixed, fixed_shape
from oarlock.backends.lowering.tensor import Tensor
from oarlock.backends.lowering.views import dense
from oarlock.immutable import immutable
from oarlock.ir.types import BFLOAT16, FLOAT32, INT8, INT32, UINT16, UINT32


@immutable
class Arithmetic:
    left: np.dtype = FLOAT32
    right: np.dtype = FLOAT32  # If it is narrower than `left`, weights are widened as they are loaded.

    @property
    def per_word(self) -> int:
        """The steps of depth that one instruction takes."""
        return 4 // self.left.itemsize

    @property
    def is_integer(self) -> bool:
        return self.right == INT8

    @property
    def panel_dtype(self) -> np.dtype:
        return INT32 if self.per_word > 1 else self.right

    def as_words(self, w: np.ndarray) -> np.ndarray:
        """Weights [..., depth, columns] as the panels hold them, with neighbouring steps of depth in one word."""
        if self.per_word == 1:
            return w
        *batch, depth, columns = w.shape
        words = np.empty((*batch, depth // self.per_word, columns, self.per_word), f"i{w.itemsize}")
        for n in range(self.per_word):
            words[..., n] = w.view(words.dtype)[..., n :: self.per_word, :]
        return words.view(INT32)[..., 0]


FLOAT = Arithmetic()


def in_words(b: LaunchBuilder, x: Tensor) -> Tensor:
    """A view of `x`, or of a copy, whose elements are the 32-bit words of its last axis."""
    count = 4 // x.dtype.itemsize
    if count == 1:
        return x
    if x.strides[-1] != 1 or any(step % count for step in (x.offset, *x.strides[:-1])):
        x = dense(b, x)
    shape, strides = (*x.shape[:-1], x.shape[-1] // count), (*[step // count for step in x.strides[:-1]], 1)
    return Tensor(x.buffer, FLOAT32, shape, strides, x.offset // count)


def in_pairs(b: LaunchBuilder, x: Tensor, axis: int) -> Tensor:
    """bfloat16 numbers as words, with neighbours along `axis` in one. An odd one out is paired with zero."""
    if x.dtype != BFLOAT16:
        return x
    axis, rank = axis % len(x.shape), len(x.shape)
    if x.strides[-1] != 1 and x.strides[-2] == 1:  # The words lie as the numbers did.
        swap = (*range(rank - 2), rank - 1, rank - 2)
        return in_pairs(b, x.transposed(swap), swap[axis]).transposed(swap)
    if axis == rank - 1 and x.shape[-1] % 2 == 0:
        return in_words(b, x)
    if (words := b.shared.get(("pairs", axis, x))) is None:
        pairs, odd = x.shape[axis] // 2, x.shape[axis] % 2
        words = b.shared["pairs", axis, x] = b.empty((*x.shape[:axis], pairs + odd, *x.shape[axis + 1 :]))
        bits, out = replace(x, dtype=UINT16), replace(words, dtype=UINT32)
        steps = tuple([2 * step if n == axis else step for n, step in enumerate(x.strides)])
        lows, highs = (bits.view(words.shape, steps, start) for start in (0, x.strides[axis]))
        *halves, whole = (part.narrowed(axis, 0, pairs) for part in (lows, highs, out))
        launch_map(b, joining(2, UINT32), halves, whole)
        launch_map(b, joining(1, UINT32), [lows.narrowed(axis, pairs, odd)], out.narrowed(axis, pairs, odd))
    return words


@immutable
class Quantization:
    """The last two operands of an `IntegerProduct`."""

    zero_point: Tensor
    scale: Tensor

    def corrections(self, b: LaunchBuilder, w: Tensor, groups: int) -> Tensor:
        """For each filter, what to add to its sum for the zero points. The kernel multiplies `x` as it is stored."""
        w, zero_point = fixed_view(w), self.zero_point
        channels, filters = fixed_shape(w.shape[-2:])

        def fill(packed: np.ndarray) -> None:
            taps = read_constant(w).reshape(-1, channels, groups, filters // groups)
            points = read_constant(zero_point).reshape(groups, channels)
            if (points == points.flat[0]).all():
                packed[:] = -points.flat[0] * taps.sum((0, 1), INT32).ravel()
            else:
                packed[:] = -np.einsum("gc,cgf->gf", points, taps.sum(0, INT32)).ravel()

        layout = "corrections", groups, zero_point.buffer.constant
        return b.constants.packed(w, layout, (filters,), fill, dtype=INT32)

    def padding(self, b: LaunchBuilder, dtype: np.dtype, groups: int) -> Tensor:
        """For each group, a pixel that stands for zeros, repeated so that a vector can be read from any word of it."""
        channels = fixed(self.zero_point.size) // groups
        shape = groups, channels + 4 * b.target.lanes

        def fill(packed: np.ndarray) -> None:
            packed[:] = read_constant(self.zero_point).reshape(groups, channels)[:, np.arange(shape[1]) % channels]

        return b.constants.packed(self.zero_point, ("padding", dtype, shape), shape, fill, dtype=dtype)
