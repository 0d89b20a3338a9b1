"""Ways to get a tensor in the layout that a kernel needs."""

from __future__ import annotations

from oarlock.backends.lowering.builder import BaseLaunchBuilder
from oarlock.backends.lowering.extents import Extents, product
from oarlock.backends.lowering.tensor import Tensor


def dense(b: BaseLaunchBuilder, x: Tensor) -> Tensor:
    """`x` in row-major order with no gaps: itself, or a copy."""
    if x.is_dense:
        return x
    if (made := b.shared.get(x)) is None:
        made = b.shared[x] = b.empty(x.shape, x.dtype)
        b.copy(x, made)
    return made


def reshape(b: BaseLaunchBuilder, x: Tensor, shape: Extents) -> Tensor:
    """A view of `x`, or of a copy."""
    view = x.reshaped(shape) or dense(b, x).reshaped(shape)
    assert view
    return view


def with_dense_rows(b: BaseLaunchBuilder, x: Tensor) -> Tensor:
    """`x` with no gaps along its last axis: itself, or a copy."""
    return x if x.strides[-1] == 1 else dense(b, x)


def as_rows(b: BaseLaunchBuilder, x: Tensor) -> Tensor:
    """`x` as a matrix whose rows are its last axis. Each row is dense, but there may be gaps between rows."""
    shape = product(x.shape[:-1]), x.shape[-1]
    view = x.reshaped(shape)
    return view if view and (view.strides[1] == 1 or shape[1] == 1) else reshape(b, dense(b, x), shape)
