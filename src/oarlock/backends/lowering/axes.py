"""Ops along axes, such as reductions and gathers, seen as ops along the middle axis of a cube."""

from __future__ import annotations

from collections.abc import Callable

from oarlock.backends.device import blamed
from oarlock.backends.lowering.builder import BaseLaunchBuilder
from oarlock.backends.lowering.extents import Extents, product
from oarlock.backends.lowering.tensor import Tensor
from oarlock.backends.lowering.views import reshape
from oarlock.errors import InputError


def cube_shape(shape: Extents, axis: int) -> Extents:
    """[outer, length, inner]: an axis, between those before it and those after."""
    return product(shape[:axis]), shape[axis], product(shape[axis + 1 :])


def check_not_empty(b: BaseLaunchBuilder, sizes: Extents) -> None:
    """A bad index is replaced by 0 until the run can stop, so there must be something there to read."""
    if 0 in sizes:
        raise blamed(b.instance.node, InputError("every index is out of range for an axis of size 0"))


def covered(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """The part of `x` that indices along an axis can reach."""
    return x.view((*indices.shape[:axis], x.shape[axis], *indices.shape[axis + 1 :]), x.strides)


def reduce_by_runs(
    b: BaseLaunchBuilder, x: Tensor, reduced: tuple[int, ...], reduce_middle: Callable[[Tensor], Tensor]
) -> Tensor:
    """Takes each run of neighbouring axes in turn."""
    axes = sorted(reduced)
    while axes:
        first = axes.pop()
        end = first + 1
        while axes and axes[-1] == first - 1:
            first = axes.pop()
        before, after = x.shape[:first], x.shape[end:]
        cube = reshape(b, x, (product(before), product(x.shape[first:end]), product(after)))
        x = reshape(b, reduce_middle(cube), (*before, *[1] * (end - first), *after))
    return x
