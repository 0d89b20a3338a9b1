"""What every op provides: attributes, a type rule and a meaning."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from oarlock.errors import ShapeError
from oarlock.immutable import immutable
from oarlock.ir.dims import Dim, Expr, Sizes, Symbol, expressions_in
from oarlock.ir.types import ListType, TensorType, impossible, is_possible, shapes_differ


@immutable
class Op:
    """An immutable set of attributes. Any of them may hold symbolic sizes, alone or in tuples.

    `infer(*types)` gives the result's type, or a tuple of them, and raises `ShapeError` on operands that do not
    fit. It runs on symbolic sizes when a plan is made, and again on real ones for each new input shape.

    `reference(*arrays)` is the op's meaning, written to be obviously right. It sees real sizes only, except in
    the attributes that hold the symbols which the op `defines`, and never writes to its operands.
    """

    moves_data: ClassVar[bool] = False  # Only rearranges elements, so it can rearrange symbolic sizes too.
    has_effect: ClassVar[bool] = False  # Kept even when nothing reads its results.
    is_foldable: ClassVar[bool] = True  # Worked out while planning, if its operands are constants.
    is_foreign: ClassVar[bool] = False  # Runs the user's code, so a constant that it makes is never left as a recipe.

    if TYPE_CHECKING:

        @property
        def infer(self) -> Callable[..., Any]: ...

        @property
        def reference(self) -> Callable[..., Any]: ...

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def defines(self) -> tuple[Symbol, ...]:
        """The sizes that depend on data, and that running this op finds out."""
        return ()

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return 0

    def result_types(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        types = self.infer(*inputs)
        types = types if isinstance(types, tuple) else (types,)
        for type_ in types:
            if not (is_possible(type_.shape) or isinstance(type_, ListType)):
                raise ShapeError(f"it would make {impossible(type_.shape)}")
        return types

    def evaluate(self, arrays: Sequence[Any], types: Sequence[TensorType]) -> list[Any]:
        """The reference's results, in the dtypes of `types`. Overflow and NaN are results, not warnings."""
        with np.errstate(all="ignore"):
            results = self.reference(*arrays)
            return [
                result if isinstance(type_, ListType) else _as_type(result, type_)
                for result, type_ in zip([results] if len(types) == 1 else results or (), types, strict=True)
            ]

    @cached_property
    def is_symbolic(self) -> bool:
        return bool(self.expressions())

    def expressions(self) -> list[Expr]:
        """The symbolic sizes that the attributes use."""
        found: list[Expr] = []
        for attribute in vars(self).values():
            found += attribute.expressions() if isinstance(attribute, Op) else expressions_in(attribute)
        return [expr for expr in found if expr not in self.defines]

    def with_sizes(self, sizes: Sizes) -> Self:
        """This op with real sizes for symbolic ones."""
        if self.defines:
            sizes = Sizes({**sizes, **{symbol: symbol for symbol in self.defines}})
        concrete = object.__new__(type(self))
        for name in self.__dataclass_fields__:
            item = getattr(self, name)
            vars(concrete)[name] = item.with_sizes(sizes) if isinstance(item, Op) else sizes.substitute(item)
        return concrete


def _as_type(result: Any, type_: TensorType) -> np.ndarray:
    """Generated kernels will read the array by its type, so the shapes must agree."""
    array = np.asarray(result).astype(type_.dtype, copy=False)
    if array.shape != type_.shape and shapes_differ(array.shape, type_.shape):
        raise ShapeError(f"its kernel gave {type_.with_shape(array.shape)}, which its type rule does not allow")
    return array
