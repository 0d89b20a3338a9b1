"""Ops that rearrange elements in a way that does not depend on data."""

from __future__ import annotations

from typing import Any, ClassVar, Literal

import numpy as np

from oarlock.errors import ShapeError
from oarlock.immutable import immutable
from oarlock.ir.dims import Dim, Expr, Shape, differ, is_negative, is_static, product
from oarlock.ir.op import Op
from oarlock.ir.types import TensorType, check_axis, check_same_dtype, shapes_differ


@immutable
class Movement(Op):
    moves_data: ClassVar[bool] = True


@immutable
class Reshape(Movement):
    shape: Shape

    def infer(self, x: TensorType) -> TensorType:
        if any(map(is_negative, self.shape)) or differ(x.size, product(self.shape)):
            raise ShapeError(f"cannot reshape {x} to {list(self.shape)}")
        return TensorType(x.dtype, self.shape)

    def reference(self, x: np.ndarray) -> np.ndarray:
        return x.reshape(self.shape)  # type: ignore[arg-type]


@immutable
class Transpose(Movement):
    perm: tuple[int, ...]

    def infer(self, x: TensorType) -> TensorType:
        if sorted(self.perm) != list(range(x.rank)):
            raise ShapeError(f"{list(self.perm)} is not an order of the axes of {x}")
        return x.with_shape(x.shape[axis] for axis in self.perm)

    def reference(self, x: np.ndarray) -> np.ndarray:
        return x.transpose(self.perm)


@immutable
class Broadcast(Movement):
    """Repeats axes of size 1. The rank stays."""

    shape: Shape

    def infer(self, x: TensorType) -> TensorType:
        stretched = (differ(have, 1) and differ(have, want) for have, want in zip(x.shape, self.shape))
        if x.rank != len(self.shape) or any(stretched) or any(map(is_negative, self.shape)):
            raise ShapeError(f"cannot broadcast {x} to {list(self.shape)}")
        return TensorType(x.dtype, self.shape)

    def reference(self, x: np.ndarray) -> np.ndarray:
        return np.broadcast_to(x, self.shape)  # type: ignore[arg-type]


def _check_window(x: TensorType, starts: Shape, sizes: Shape, steps: Shape) -> None:
    if not len(starts) == len(sizes) == len(steps) == x.rank:
        raise ShapeError(f"a slice of rank {len(sizes)} does not fit {x}")
    spans: Any = zip(starts, sizes, steps, x.shape)
    for axis, span in enumerate(spans):
        start, size, step, length = span
        if not is_static(span) or not size:
            continue
        last = start + (size - 1) * step
        if size < 0 or step == 0 or not (0 <= start < length and 0 <= last < length):
            raise ShapeError(f"{size} elements from index {start}, {step} apart, are not within axis {axis} of {x}")


def _window(starts: Any, sizes: Any, steps: Any) -> tuple[slice, ...]:
    return tuple(
        slice(start, None if start + size * step < 0 else start + size * step, step) if size else slice(0, 0)
        for start, size, step in zip(starts, sizes, steps)
    )


@immutable
class Slice(Movement):
    """Along each axis, `size` elements from `start`, `step` apart. All must be in range; steps may be negative."""

    starts: Shape
    sizes: Shape
    steps: Shape

    def infer(self, x: TensorType) -> TensorType:
        _check_window(x, self.starts, self.sizes, self.steps)
        return TensorType(x.dtype, self.sizes)

    def reference(self, x: np.ndarray) -> np.ndarray:
        return x[_window(self.starts, self.sizes, self.steps)]


@immutable
class UpdateSlice(Movement):
    """A copy of `x` in which a slice, of the shape of `update`, is replaced."""

    starts: Shape
    steps: Shape

    def infer(self, x: TensorType, update: TensorType) -> TensorType:
        check_same_dtype(x, update)
        _check_window(x, self.starts, update.shape, self.steps)
        return x

    def reference(self, x: np.ndarray, update: np.ndarray) -> np.ndarray:
        result = x.copy()
        result[_window(self.starts, update.shape, self.steps)] = update
        return result


@immutable
class Overwrite(Op):
    """Puts `update`, which has the shape `sizes`, in a slice of a loop's buffer. Only a buffer is ever changed."""

    starts: Shape
    sizes: Shape
    steps: Shape
    has_effect: ClassVar[bool] = True

    def infer(self, buffer: TensorType, update: TensorType) -> tuple[()]:
        check_same_dtype(buffer, update)
        if shapes_differ(update.shape, self.sizes):
            raise ShapeError(f"cannot put {update} where {buffer.with_shape(self.sizes)} belongs")
        _check_window(buffer, self.starts, self.sizes, self.steps)
        return ()

    def reference(self, buffer: np.ndarray, update: np.ndarray) -> None:
        buffer[_window(self.starts, self.sizes, self.steps)] = update


@immutable
class Concat(Movement):
    axis: int

    def infer(self, *parts: TensorType) -> TensorType:
        check_same_dtype(*parts)
        for part in parts:
            check_axis(self.axis, part)
        others = [part.with_dim(self.axis, 0).shape for part in parts]
        shape = [next((dim for dim in dims if not isinstance(dim, Expr)), dims[0]) for dims in zip(*others)]
        if any(shapes_differ(other, tuple(shape)) for other in others):
            raise ShapeError(f"cannot join {', '.join(map(str, parts))} along axis {self.axis}")
        shape[self.axis] = sum(part.shape[self.axis] for part in parts)
        return parts[0].with_shape(shape)

    def reference(self, *parts: np.ndarray) -> np.ndarray:
        return np.concatenate(parts, self.axis)


@immutable
class Pad(Op):
    """Adds (before, after) elements along each axis. The modes are NumPy's; the 0-D `fill` serves "constant"."""

    pads: tuple[tuple[Dim, Dim], ...]
    mode: Literal["constant", "edge", "reflect", "symmetric", "wrap"] = "constant"

    def infer(self, x: TensorType, fill: TensorType) -> TensorType:
        check_same_dtype(x, fill)
        if len(self.pads) != x.rank or fill.rank or any(is_negative(pad) for pair in self.pads for pad in pair):
            raise ShapeError(f"cannot pad {x} by {list(self.pads)} with {fill}")
        if self.mode != "constant" and any(dim == 0 and pair != (0, 0) for dim, pair in zip(x.shape, self.pads)):
            raise ShapeError(f"cannot pad an empty axis of {x} from its own elements")
        return x.with_shape(before + dim + after for dim, (before, after) in zip(x.shape, self.pads))

    def reference(self, x: np.ndarray, fill: np.ndarray) -> np.ndarray:
        pads: Any = self.pads
        bits = f"u{x.itemsize}"  # NumPy cannot pad bfloat16.
        fills: Any = {"constant_values": fill.view(bits)} if self.mode == "constant" else {}
        return np.pad(x.view(bits), pads, self.mode, **fills).view(x.dtype)
