"""Operators on Python's numbers and sequences, which is how a graph works out shapes. Few outlive the import."""

import operator
from collections.abc import Callable, Iterable
from functools import partial, reduce
from typing import Any

import numpy as np

from oarlock.errors import ShapeError, UnsupportedError
from oarlock.importers.mindir.arguments import Dims, Items, as_tensor
from oarlock.importers.mindir.registry import mindir_op
from oarlock.importers.mindir.rules.arithmetic import binary, true_divide
from oarlock.ir import dims
from oarlock.ir.builder import GraphBuilder, Operand, normal_axis
from oarlock.ir.dims import Dim, Expr
from oarlock.ir.graph import Value
from oarlock.ir.types import BOOL
from oarlock.limits import MOST_ITEMS

_ARITHMETIC: dict[str, tuple[str, Callable[[Any, Any], Any]]] = {
    "ScalarAdd scalar_add": ("add", operator.add),
    "ScalarSub scalar_sub": ("sub", operator.sub),
    "ScalarMul scalar_mul": ("mul", operator.mul),
    "ScalarFloorDiv ScalarFloordiv": ("floordiv", operator.floordiv),
    "ScalarMod": ("mod", operator.mod),
    "ScalarMax": ("max", dims.maximum),
    "ScalarMin": ("min", dims.minimum),
}
_COMPARISONS = {
    "ScalarEq scalar_eq": "eq", "ScalarNe scalar_ne": "ne", "ScalarLt scalar_lt": "lt", "ScalarLe scalar_le": "le",
    "ScalarGt scalar_gt": "gt", "ScalarGe scalar_ge": "ge",
}  # fmt: skip


def _register_arithmetic(names: str, function: str, on_sizes: Callable[[Any, Any], Any]) -> None:
    @mindir_op(names)
    def rule(g: GraphBuilder, a: Operand, b: Operand) -> Any:
        if isinstance(a, int | Expr) and isinstance(b, int | Expr):
            return _within_64_bits(on_sizes(a, b))
        return _number(binary(g, function, a, b))


def _register_comparison(names: str, function: str) -> None:
    @mindir_op(names)
    def rule(g: GraphBuilder, a: Operand, b: Operand) -> Any:
        return _compared(g, function, a, b)


for _names, (_function, _on_sizes) in _ARITHMETIC.items():
    _register_arithmetic(_names, _function, _on_sizes)
for _names, _function in _COMPARISONS.items():
    _register_comparison(_names, _function)


def _within_64_bits(number: Dim) -> Dim:
    """MindSpore's integers are int64, where Python's could double in length at every node."""
    if isinstance(number, int) and not -(2**63) <= number < 2**63:
        raise ShapeError(f"its result, {number}, does not fit in 64 bits")
    return number


def _checked_length(count: int) -> int:
    if count > MOST_ITEMS:
        raise UnsupportedError(f"a sequence has over {MOST_ITEMS} items")
    return count


def _compared(g: GraphBuilder, function: str, a: Operand, b: Operand) -> Any:
    if isinstance(a, int | Expr) and isinstance(b, int | Expr):
        answers = {getattr(operator, function)(sign, 0) for sign in _possible_signs(a - b)}
        if len(answers) == 1:
            return answers.pop()
    return _number(binary(g, function, a, b))


def _any(g: GraphBuilder, tests: Iterable[Any]) -> Any:
    open_tests = [test for test in tests if test is not False]
    return True in open_tests or (bool(open_tests) and reduce(partial(g.elementwise, "or"), open_tests))


def _possible_signs(size: Dim) -> list[int]:
    lowest = 1 if dims.is_nonnegative(size - 1) else 0 if dims.is_nonnegative(size) else -1
    highest = -1 if dims.is_nonnegative(-size - 1) else 0 if dims.is_nonnegative(-size) else 1
    return list(range(lowest, highest + 1))


def _number(x: Value) -> Any:
    """A number that only a run can tell is a 0-D tensor."""
    return x.array.item() if x.is_constant else x


@mindir_op("ScalarDiv")
def scalar_divide(g: GraphBuilder, a: Operand, b: Operand) -> Any:
    return _number(true_divide(g, a, b))


@mindir_op("ScalarPow")
def scalar_power(g: GraphBuilder, a: Operand, b: Operand) -> Any:
    return _number(binary(g, "pow", a, b))


@mindir_op("ScalarUsub")
def scalar_negate(g: GraphBuilder, x: Operand) -> Any:
    return g.elementwise("neg", x) if isinstance(x, Value) else -x


@mindir_op("ScalarBool")
def scalar_bool(g: GraphBuilder, x: Value) -> Any:
    return _number(g.cast(x, BOOL))


@mindir_op("BoolNot bool_not")
def bool_not(g: GraphBuilder, x: Value) -> Any:
    return _number(g.elementwise("not", g.cast(x, BOOL)))


@mindir_op("TensorToScalar")
def tensor_to_scalar(g: GraphBuilder, x: Value) -> Any:
    known = g.known_elements(x)
    return _number(g.reshape(x, ())) if known is None else known.item()


@mindir_op("ScalarCast")
def scalar_cast(g: GraphBuilder, x: Value, dtype: np.dtype) -> Any:
    return tensor_to_scalar(g, g.cast(x, dtype))


@mindir_op("ScalarToTensor TupleToTensor ListToTensor ScalarToArray TupleToArray")
def to_tensor(g: GraphBuilder, x: Value, dtype: np.dtype | None = None) -> Value:
    return g.cast(x, dtype or x.dtype)


@mindir_op("TensorToTuple TensorToList")
def tensor_to_tuple(g: GraphBuilder, x: Value) -> Items:
    flat = g.reshape(x, [x.size])
    return tuple(tensor_to_scalar(g, g.narrow(flat, 0, n, 1)) for n in range(_checked_length(g.fixed(x.size))))


@mindir_op("Print ScalarSummary TensorSummary ImageSummary HistogramSummary", ignores="channel_name")
def report(g: GraphBuilder, *items: Any) -> None:
    """Messages left in for debugging are not shown."""


@mindir_op("Shape")
def shape(g: GraphBuilder, x: Value) -> Dims:
    return x.shape


@mindir_op("TensorShape DynamicShape", ignores="dtype")
def tensor_shape(g: GraphBuilder, x: Value) -> Value:
    return g.size_tensor(x.shape)


@mindir_op("Rank")
def rank(g: GraphBuilder, x: Value) -> int:
    return x.rank


@mindir_op("Size")
def size(g: GraphBuilder, x: Value) -> Dim:
    return x.size


@mindir_op("DType")
def dtype_of(g: GraphBuilder, x: Value) -> np.dtype:
    return x.dtype


@mindir_op("shape_mul")
def shape_product(g: GraphBuilder, shape: Dims) -> Dim:
    return dims.product(shape)


@mindir_op("SequenceMax")
def largest_size(g: GraphBuilder, sizes: Dims) -> Dim:
    return reduce(dims.maximum, sizes)


@mindir_op("SequenceMin")
def smallest_size(g: GraphBuilder, sizes: Dims) -> Dim:
    return reduce(dims.minimum, sizes)


@mindir_op("TileSize")
def repeats_to_broadcast(g: GraphBuilder, shape: Dims, out_shape: Dims, ndim: int) -> Dims:
    repeats = [dims.if_negative(old - 2, new, 1) for old, new in zip(shape, out_shape)]
    return (*repeats, *[1] * (ndim - len(repeats)))


@mindir_op("TupleGetItem RealTupleGetItem ListGetItem list_getitem")
def get_item(g: GraphBuilder, items: Items, index: Operand) -> Any:
    at = as_tensor(g, index)
    if at.is_constant:
        return items[normal_axis(at.array.item(), len(items))]
    return g.gather(as_tensor(g, items), g.reshape(at, ()), 0)


@mindir_op("tuple_setitem list_setitem")
def set_item(g: GraphBuilder, items: Items, index: int, item: Any) -> Items:
    at = normal_axis(index, len(items))
    return (*items[:at], item, *items[at + 1 :])


@mindir_op("ListAppend")
def append(g: GraphBuilder, items: Items, item: Any) -> Items:
    return (*items, item)


@mindir_op("TupleToList ListToTuple")
def same_items(g: GraphBuilder, items: Items) -> Items:
    return items


@mindir_op("sequence_len")
def length(g: GraphBuilder, items: Items) -> int:
    return len(items)


@mindir_op("InSequence")
def contains(g: GraphBuilder, item: Operand, items: Items) -> Any:
    return _any(g, (_compared(g, "eq", item, other) for other in items))


@mindir_op("tuple_equal list_equal")
def same_sequence(g: GraphBuilder, first: Items, second: Items) -> Any:
    differences = (_compared(g, "ne", a, b) for a, b in zip(first, second))
    return len(first) == len(second) and bool_not(g, as_tensor(g, _any(g, differences)))


@mindir_op("is_")
def is_same(g: GraphBuilder, a: Any, b: Any) -> Any:
    """Only ever asked about `None`, `True` and `False`."""
    return _compared(g, "eq", a, b) if isinstance(a, Value) and isinstance(b, bool) else a is b


@mindir_op("is_not")
def is_other(g: GraphBuilder, a: Any, b: Any) -> Any:
    return bool_not(g, as_tensor(g, is_same(g, a, b)))


@mindir_op("SequenceSlice")
def sequence_slice(g: GraphBuilder, items: Items, start: int | None, stop: int | None, step: int | None) -> Items:
    return items[start:stop:step]


@mindir_op("SequenceAdd")
def sequence_add(g: GraphBuilder, first: Items, second: Items) -> Items:
    return first + second


@mindir_op("SequenceMul")
def sequence_repeat(g: GraphBuilder, items: Items, times: int) -> Items:
    _checked_length(len(items) * times)
    return items * times


@mindir_op("make_range")
def make_range(g: GraphBuilder, start: int, stop: int | None = None, step: int = 1) -> Items:
    numbers = range(start) if stop is None else range(start, stop, step)
    _checked_length(len(numbers))
    return tuple(numbers)
