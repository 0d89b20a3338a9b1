"""An op whose type rule and meaning come from the user's code."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import ClassVar, Self

import numpy as np

from oarlock.errors import ShapeError
from oarlock.immutable import immutable
from oarlock.ir.dims import Shape, Symbol
from oarlock.ir.op import Op
from oarlock.ir.types import TensorType

Outline = tuple[np.dtype, tuple[int | None, ...]]  # A type with None for each size that is not known yet.
TypeRule = Callable[[Sequence[Outline]], Sequence[Outline]]
Kernel = Callable[[Sequence[np.ndarray]], Sequence[np.ndarray]]


@immutable
class Custom(Op):
    """The user's rule never sees a symbol. Each size that it leaves open is learnt from the kernel's result."""

    title: str
    rule: TypeRule
    kernel: Kernel
    dtypes: tuple[np.dtype, ...]
    shapes: tuple[Shape, ...]
    is_foreign: ClassVar[bool] = True

    @classmethod
    def planned_for(cls, inputs: Sequence[TensorType], title: str, rule: TypeRule, kernel: Kernel) -> Self:
        dtypes, outlines = zip(*rule(_outlined(inputs)))
        shapes = tuple(tuple(Symbol() if size is None else size for size in shape) for shape in outlines)
        return cls(title, rule, kernel, dtypes, shapes)

    @property
    def name(self) -> str:
        return self.title

    @property
    def defines(self) -> tuple[Symbol, ...]:
        return tuple(dim for shape in self.shapes for dim in shape if isinstance(dim, Symbol))

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        types = []
        for (dtype, shape), planned_dtype, planned in zip(self.rule(_outlined(inputs)), self.dtypes, self.shapes):
            fits = all(isinstance(old, Symbol) or new in (None, old) for new, old in zip(shape, planned))
            if not fits or dtype != planned_dtype or len(shape) != len(planned):
                raise ShapeError(f"its type rule gave {TensorType(planned_dtype, planned)}, then {dtype}{list(shape)}")
            types.append(TensorType(dtype, tuple(old if new is None else new for new, old in zip(shape, planned))))
        return tuple(types)

    def reference(self, *arrays: np.ndarray) -> np.ndarray | Sequence[np.ndarray]:
        results = self.kernel(arrays)
        return results[0] if len(results) == 1 else results


def _outlined(types: Sequence[TensorType]) -> list[Outline]:
    return [(x.dtype, tuple(dim if isinstance(dim, int) else None for dim in x.shape)) for x in types]
