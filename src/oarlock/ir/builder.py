"""The vocabulary that importers and passes write graphs in. Axes may be negative here, and numbers become constants."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import Any, Self, TypeAlias

import numpy as np

from oarlock.errors import ShapeError, UnsupportedError
from oarlock.ir import dims
from oarlock.ir.dims import UNBOUNDED, Dim, Expr, Shape, Symbol
from oarlock.ir.emitter import Emitter
from oarlock.ir.graph import Value
from oarlock.ir.op import Op
from oarlock.ir.ops.control import Check
from oarlock.ir.ops.elementwise import Cast, Elementwise
from oarlock.ir.ops.indexing import Gather
from oarlock.ir.ops.linear import MatMul
from oarlock.ir.ops.movement import Broadcast, Concat, Pad, Reshape, Slice, Transpose
from oarlock.ir.ops.reduction import Reduce, ReduceKind
from oarlock.ir.ops.rounding import RoundToBfloat16
from oarlock.ir.ops.sizes import Iota, ReadSizes
from oarlock.ir.types import FLOAT32, INT64, TensorType, is_rounded

Operand: TypeAlias = Value | Expr | float
Span: TypeAlias = tuple[Dim, Dim, Dim]  # Start, size and step along one axis.

_MOST_FIXED = 64  # Elements in an input that may become a constant of a plan.


class NeedsFixedSizes(Exception):
    """The graph's very form depends on a free size of an input, so it must be built again for each input shape."""


class NeedsFixedInputs(NeedsFixedSizes):
    """The graph's very form depends on the contents of some inputs, such as axes. They must become constants."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = frozenset(names)


def normal_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ShapeError(f"axis {axis} is out of range for a tensor of rank {rank}")
    return axis % rank


def python_span(length: Dim, start: Dim | None, stop: Dim | None, step: int = 1) -> Span:
    """What Python's `[start:stop:step]` selects from an axis."""
    if step == 0:
        raise ShapeError("a slice's step cannot be 0")
    low, high = (0, length) if step > 0 else (-1, length - 1)

    def clamped(index: Dim | None, default: Dim) -> Dim:
        if index is None:
            return default
        if index == 0 and step > 0:
            return 0
        if isinstance(index, int) and abs(index) >= UNBOUNDED:
            return high if index > 0 else low
        return dims.if_negative(index, dims.maximum(index + length, low), dims.minimum(index, high))

    first, end = clamped(start, low if step > 0 else high), clamped(stop, high if step > 0 else low)
    distance = end - first if step > 0 else first - end
    return first, dims.ceil_div(distance if distance == length else dims.maximum(distance, 0), abs(step)), step


def _is_rounded_already(x: Value) -> bool:
    while x.node and x.node.op.moves_data and (len(x.operands) == 1 or x.produced_by(Gather)):
        x = x.operands[0]
    return bool(x.produced_by(RoundToBfloat16) or (x.constant and is_rounded(x.constant.dtype)))


class GraphBuilder(Emitter):
    _does_complex_arithmetic = False

    def region(self) -> Self:
        return type(self)(self)

    # Complex numbers. Few models have any, so `complex_numbers` is imported late.

    @contextmanager
    def complex_arithmetic(self) -> Iterator[None]:
        """For formulas that hold for complex numbers too. Elsewhere, multiplying complex tensors is refused."""
        before, self._does_complex_arithmetic = self._does_complex_arithmetic, True
        try:
            yield
        finally:
            self._does_complex_arithmetic = before

    def apply_all(self, op: Op, *inputs: Value) -> tuple[Value, ...]:
        if any(x.type.dtype.kind == "c" for x in inputs) or (isinstance(op, Cast) and op.dtype.kind == "c"):
            from oarlock.ir.complex_numbers import on_parts

            if result := on_parts(self, op, inputs, self._does_complex_arithmetic):
                return (result,)
        return super().apply_all(op, *inputs)

    def emit(self, op: Op, inputs: Sequence[Value], types: Sequence[TensorType] | None = None) -> tuple[Value, ...]:
        results = super().emit(op, inputs, types)
        if any(x.type.dtype.kind == "c" for x in (*inputs, *results)):
            from oarlock.ir.complex_numbers import check_holds_complex

            check_holds_complex(op, [x.type for x in (*inputs, *results)])
        return results

    def convert(self, x: Value, dtype: np.dtype) -> Value:
        """A cast that a program asks for. Unlike `cast`, it may drop an imaginary part, or add one."""
        if x.dtype.kind == "c" and dtype.kind not in "bc":
            from oarlock.ir.complex_numbers import split

            x, _ = split(self, x)
        with self.complex_arithmetic():
            return self.cast(x, dtype)

    # Sizes

    def sizes(self, x: Value) -> list[Dim]:
        """The elements of a small tensor as sizes. Those that depend on data are read when the run gets there."""
        if (elements := self.known_elements(x)) is not None:
            return list(elements.flat)
        if x.is_constant:
            return [int(size) for size in x.array.flat]
        is_integer_cast = x.produced_by(Cast) and x.dtype.kind == "i" and x.dtype.itemsize >= 4
        is_copy = is_integer_cast or x.produced_by(Reshape) or (x.produced_by(Concat) and x.rank == 1)
        if is_copy and (isinstance(x.size, Expr) or all(dims.is_static(part.shape) for part in x.operands)):
            return [size for part in x.operands for size in self.sizes(part)]  # Its fixed parts stay fixed.
        if isinstance(x.size, Expr):
            x = self.with_fixed_length(x)
        symbols = tuple(Symbol(nonnegative=False) for _ in range(self.fixed(x.size)))
        self.emit(ReadSizes(symbols), [x])
        return list(symbols)

    def with_fixed_length(self, x: Value) -> Value:
        """A few numbers, as a vector whose length is known while planning.

        A length that depends on data must turn out to be 1, as that of `counts[i:i + 1]` in a loop does.
        """
        if all(symbol.of_input for symbol in dims.symbols_in(x.size)):
            return self.reshape(x, [self.fixed(x.size)])
        problem = "a tensor of sizes must have one element if its own length depends on data"
        self.emit(Check(problem), [self.elementwise("eq", self.size_tensor(x.size), 1)])
        return self.reshape(x, [1])

    def fixed(self, dim: Dim) -> int:
        """A size on which the graph's form depends. Use it sparingly: it costs a new plan for each input shape."""
        if not isinstance(dim, Expr):
            return dim
        if all(symbol.of_input for symbol in dim.symbols):
            raise NeedsFixedSizes
        raise UnsupportedError("it needs a size that is fixed by the inputs' shapes, but this one depends on data")

    def fixed_array(self, x: Value) -> np.ndarray:
        """Numbers on which the graph's form depends. If they are fed, each new set of them costs a new plan."""
        if x.is_constant:
            return x.array
        inputs, symbols = self._inputs_behind(x)
        if all(math.prod(size for size in value.shape if isinstance(size, int)) <= _MOST_FIXED for value in inputs):
            if any(symbol.of_input for symbol in symbols):
                raise NeedsFixedSizes
            if inputs:
                raise NeedsFixedInputs(value.name for value in inputs)
        raise UnsupportedError("it needs numbers that are fixed before the run, but these depend on data")

    def _inputs_behind(self, x: Value) -> tuple[set[Value], set[Symbol]]:
        """The outermost graph's parameters from whose contents `x` is worked out, and the sizes that it uses."""
        builders: list[Emitter] = [self]
        while builders[-1].parent:
            builders.append(builders[-1].parent)
        outside = {inner: outer for each in builders for outer, inner in each.captures.items()}
        finders = {symbol: node for each in builders for node in each.graph.nodes for symbol in node.op.defines}
        values, symbols, waiting = {x}, set[Symbol](), [x]
        while waiting:
            value = waiting.pop()
            used = dims.symbols_in((value.shape, tuple(value.node.op.expressions()) if value.node else ()))
            read = (operand for symbol in used & finders.keys() for operand in finders[symbol].inputs)
            fresh = {*value.operands, *read, outside.get(value, value)} - values
            values |= fresh
            symbols |= used
            waiting += fresh
        return values.intersection(builders[-1].graph.parameters), symbols

    # Element-wise ops

    def value(self, x: Operand, dtype: Any) -> Value:
        """`x` itself, or a number or size as a 0-D tensor of `dtype`."""
        if isinstance(x, Expr):
            return self.cast(self.size_tensor(x), dtype)
        return x if isinstance(x, Value) else self.constant(x, dtype)

    def cast(self, x: Value, dtype: Any) -> Value:
        if is_rounded(dtype):
            return x if _is_rounded_already(x) else self.apply(RoundToBfloat16(), self.cast(x, FLOAT32))
        return x if x.dtype == dtype else self.apply(Cast(np.dtype(dtype)), x)

    def elementwise(self, function: str, *operands: Operand) -> Value:
        """One of `ops.elementwise.FUNCTIONS`. Numbers take the dtype of the tensors, which must agree."""
        dtype = next(x.dtype for x in reversed(operands) if isinstance(x, Value))
        values = [self.value(x, dtype) for x in operands]
        rank = max(x.rank for x in values)
        return self.apply(Elementwise(function), *(self.with_rank(x, rank) if x.rank else x for x in values))

    def add(self, a: Operand, b: Operand) -> Value:
        return self.elementwise("add", a, b)

    def sub(self, a: Operand, b: Operand) -> Value:
        return self.elementwise("sub", a, b)

    def mul(self, a: Operand, b: Operand) -> Value:
        return self.elementwise("mul", a, b)

    def div(self, a: Operand, b: Operand) -> Value:
        return self.elementwise("div", a, b)

    def maximum(self, a: Operand, b: Operand) -> Value:
        return self.elementwise("max", a, b)

    def minimum(self, a: Operand, b: Operand) -> Value:
        return self.elementwise("min", a, b)

    def clip(self, x: Value, low: Operand, high: Operand) -> Value:
        return self.minimum(self.maximum(x, low), high)

    def where(self, condition: Value, then: Operand, otherwise: Operand) -> Value:
        """At least one of the two choices must be a tensor."""
        return self.elementwise("where", condition, then, otherwise)

    # Making tensors

    def full(self, shape: Iterable[Dim], fill: Operand, dtype: Any) -> Value:
        return self.broadcast(self.reshape(self.cast(self.value(fill, dtype), dtype), ()), shape)

    def iota(self, length: Dim, dtype: Any = INT64) -> Value:
        return self.cast(self.apply(Iota(length)), dtype)

    # Movement

    def reshape(self, x: Value, shape: Iterable[Dim]) -> Value:
        """One size may be -1, for whatever is left."""
        target = list(shape)
        if -1 in target:
            at = target.index(-1)
            rest = dims.product(target[:at] + target[at + 1 :])
            if rest == 0 or target.count(-1) > 1 or dims.differ(x.size % rest, 0):
                raise ShapeError(f"cannot reshape {x.type} to {target}")
            target[at] = x.size // rest
        return x if tuple(target) == x.shape else self.apply(Reshape(tuple(target)), x)

    def with_rank(self, x: Value, rank: int) -> Value:
        """`x` with leading axes of size 1."""
        return self.reshape(x, (1,) * (rank - x.rank) + x.shape)

    def unsqueeze(self, x: Value, axis: int) -> Value:
        axis = normal_axis(axis, x.rank + 1)
        return self.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))

    def squeeze(self, x: Value, axes: Iterable[int]) -> Value:
        """Drops axes that must have size 1."""
        dropped = {normal_axis(axis, x.rank) for axis in axes}
        return self.reshape(x, (dim for axis, dim in enumerate(x.shape) if axis not in dropped))

    def transpose(self, x: Value, perm: Iterable[int]) -> Value:
        rank = x.rank
        order = tuple([normal_axis(axis, rank) for axis in perm])
        return x if order == tuple(range(rank)) else self.apply(Transpose(order), x)

    def move_axis(self, x: Value, source: int, destination: int) -> Value:
        """`move_axis(x, 1, -1)` makes an image channels-last, and `move_axis(x, -1, 1)` turns it back."""
        order = list(range(x.rank))
        order.insert(normal_axis(destination, x.rank), order.pop(normal_axis(source, x.rank)))
        return self.transpose(x, order)

    def broadcast(self, x: Value, shape: Iterable[Dim]) -> Value:
        target: Shape = tuple(shape)
        x = self.with_rank(x, len(target))
        return x if x.shape == target else self.apply(Broadcast(target), x)

    def slice(self, x: Value, spans: dict[int, Span]) -> Value:
        """Along each axis named, `size` elements from `start`, `step` apart. `python_span` clamps; this does not."""
        whole: list[Span] = [(0, dim, 1) for dim in x.shape]
        chosen = whole.copy()
        for axis, span in spans.items():
            chosen[normal_axis(axis, x.rank)] = span
        return x if chosen == whole else self.apply(Slice(*zip(*chosen)), x)

    def narrow(self, x: Value, axis: int, start: Dim, size: Dim) -> Value:
        return self.slice(x, {axis: (start, size, 1)})

    def flip(self, x: Value, axes: Iterable[int]) -> Value:
        return self.slice(x, {axis: python_span(x.shape[normal_axis(axis, x.rank)], None, None, -1) for axis in axes})

    def split(self, x: Value, axis: int, sizes: Sequence[Dim]) -> list[Value]:
        if dims.differ(sum(sizes), x.shape[normal_axis(axis, x.rank)]):
            raise ShapeError(f"cannot split axis {axis} of {x.type} into {list(sizes)}")
        return [self.narrow(x, axis, start, size) for start, size in zip(accumulate(sizes, initial=0), sizes)]

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        if not parts:
            raise ShapeError("there is nothing to concatenate")
        return parts[0] if len(parts) == 1 else self.apply(Concat(normal_axis(axis, parts[0].rank)), *parts)

    def stack(self, parts: Sequence[Value], axis: int) -> Value:
        return self.concat([self.unsqueeze(part, axis) for part in parts], axis)

    def tile(self, x: Value, repeats: Sequence[Dim]) -> Value:
        x = self.with_rank(x, len(repeats))
        pairs = list(zip([1] * (x.rank - len(repeats)) + list(repeats), x.shape))
        spread = self.reshape(x, (size for _, dim in pairs for size in (1, dim)))
        repeated = self.broadcast(spread, (size for pair in pairs for size in pair))
        return self.reshape(repeated, (count * dim for count, dim in pairs))

    def pad(self, x: Value, pads: Iterable[tuple[Dim, Dim]], mode: Any = "constant", fill: Operand = 0) -> Value:
        pairs = tuple((before, after) for before, after in pads)
        if pairs == ((0, 0),) * x.rank:
            return x
        return self.apply(Pad(pairs, mode), x, self.full((), fill, x.dtype))

    def gather(self, x: Value, indices: Value, axis: int, wraps: bool = True) -> Value:
        return self.apply(Gather(normal_axis(axis, x.rank), wraps), x, indices)

    # Arithmetic along axes

    def reduce(self, kind: ReduceKind, x: Value, axes: Iterable[int], keep: bool = False) -> Value:
        """No axes means no reduction."""
        reduced = tuple(sorted({normal_axis(axis, x.rank) for axis in axes}))
        if any(x.shape[axis] != 1 for axis in reduced):
            x = self.apply(Reduce(kind, reduced), x)
        return x if keep else self.squeeze(x, reduced)

    def matmul(self, a: Value, b: Value, transpose_a: bool = False, transpose_b: bool = False) -> Value:
        """NumPy's `matmul`, vectors included. A vector is never transposed."""
        if a.rank == 1:
            return self.squeeze(self.matmul(self.unsqueeze(a, 0), b, False, transpose_b), [-2 if b.rank > 1 else -1])
        if b.rank == 1:
            return self.squeeze(self.matmul(a, self.unsqueeze(b, 1), transpose_a), [-1])
        a, b = (self.move_axis(x, -1, -2) if flag else x for x, flag in ((a, transpose_a), (b, transpose_b)))
        return self.apply(MatMul(), a, b)
