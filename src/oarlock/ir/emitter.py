"""Appending nodes to a graph: type checks, constant folding and sharing of repeated work."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from oarlock import limits
from oarlock.errors import UnsupportedError
from oarlock.ir import dims
from oarlock.ir.constants import SMALL, Derived, Literal, Stored
from oarlock.ir.dims import Dim, Expr, is_static
from oarlock.ir.graph import Graph, Node, Origin, Value
from oarlock.ir.op import Op
from oarlock.ir.ops.control import Control
from oarlock.ir.ops.elementwise import Cast, Elementwise
from oarlock.ir.ops.indexing import Gather
from oarlock.ir.ops.movement import Broadcast
from oarlock.ir.ops.sizes import SizeTensor
from oarlock.ir.types import (
    INT32,
    INT64,
    ListType,
    TensorType,
    converted,
    is_rounded,
    rounded_to_bfloat16,
    without_rounding,
)

_MOST_SIZES = 64  # Elements in a tensor that may hold symbolic sizes.
_LONGEST_RECIPE = 32  # Ops that reading one derived constant may run.
_LARGEST_GROWTH = 2**22  # Elements. A constant larger than this and than its operands is cheaper to make at run time.

_ON_SIZES: dict[str, Callable[..., Dim]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "floordiv": lambda a, b: 0 if b == 0 else a // b,
    "mod": lambda a, b: 0 if b == 0 else a % b,
    "max": dims.maximum,
    "min": dims.minimum,
}


class Emitter:
    """Builds one graph. A region's emitter has a parent, whose values it takes in as parameters when they are used."""

    def __init__(self, parent: Emitter | None = None) -> None:
        self.graph = Graph()
        self.parent = parent
        self.origins: tuple[Origin, ...] = parent.origins if parent else ()  # Given to each new node.
        self.captures: dict[Value, Value] = {}
        self._made: dict[Hashable, tuple[Value, ...]] = {}
        self._constants: dict[Hashable, Value] = parent._constants if parent else {}

    def parameter(self, type_: TensorType, name: str = "") -> Value:
        type_ = type_.with_dtype(without_rounding(type_.dtype)) if is_rounded(type_.dtype) else type_
        value = Value(type_, owner=self.graph, name=name)
        self.graph.parameters.append(value)
        return value

    def constant(self, contents: Any, dtype: Any = None) -> Value:
        """A constant from an array, or from anything that NumPy makes one of. The array must never change."""
        array = np.asarray(contents)
        if dtype is None and array.dtype == INT32 and not isinstance(contents, np.ndarray | np.generic):
            dtype = INT64  # Python's integers, as NumPy 1 takes them on Windows.
        if dtype is not None and (array.dtype != dtype or is_rounded(dtype)):
            if array.dtype.kind == "c" != np.dtype(dtype).kind:
                raise UnsupportedError(f"it has a complex number where {np.dtype(dtype)} belongs")
            with np.errstate(all="ignore"):
                array = rounded_to_bfloat16(array) if is_rounded(dtype) else converted(array, np.dtype(dtype))
        type_ = TensorType(array.dtype, array.shape)
        if array.size > _MOST_SIZES:
            return Value(type_, constant=Literal(array))
        return self._constants.setdefault((type_, array.tobytes()), Value(type_, constant=Literal(array)))

    def stored(self, source: Stored, name: str = "") -> Value:
        """A constant that, if large, is read only when a kernel needs it."""
        if math.prod(source.shape) <= SMALL:
            return self.constant(source.read())
        return Value(TensorType(without_rounding(source.dtype), tuple(source.shape)), constant=source, name=name)

    def size_tensor(self, elements: Dim | Sequence[Dim] | np.ndarray, dtype: Any = INT64) -> Value:
        """An integer tensor that holds sizes: 0-D for one size, 1-D for a sequence."""
        array = np.array(elements, object)
        flat = tuple(dim if isinstance(dim, Expr) else int(dim) for dim in array.flat)
        if is_static(flat):
            return self.constant(array.astype(INT64), dtype)
        return self.emit(SizeTensor(flat, array.shape, np.dtype(dtype)), [])[0]

    def known_elements(self, x: Value) -> np.ndarray | None:
        """The elements of a small integer tensor, as an object array of sizes, if they do not depend on data."""
        if sizes := x.produced_by(SizeTensor):
            return np.array(sizes.elements, object).reshape(sizes.shape)
        if x.constant and x.dtype in (INT32, INT64) and math.prod(x.constant.shape) <= _MOST_SIZES:
            return x.array.astype(object)
        return None

    def apply(self, op: Op, *inputs: Value) -> Value:
        """The one result of `op`."""
        (result,) = self.apply_all(op, *inputs)
        return result

    def apply_all(self, op: Op, *inputs: Value) -> tuple[Value, ...]:
        """The results of `op`, worked out now if they can be."""
        key = (op, inputs)
        if key not in self._made:
            types = op.result_types([value.type for value in inputs])
            may_fold = op.is_foldable and (not inputs or inputs[0].constant)
            folded = (may_fold and self._fold(op, inputs, types)) or self._fold_sizes(op, inputs, types)
            self._made[key] = folded or self.emit(op, inputs, types)
        return self._made[key]

    def emit(self, op: Op, inputs: Sequence[Value], types: Sequence[TensorType] | None = None) -> tuple[Value, ...]:
        """Appends a node as it is."""
        if types is None:
            types = op.result_types([value.type for value in inputs])
        if len(self.graph.nodes) >= limits.MOST_OPS:
            raise UnsupportedError(f"the program unfolds into more than {limits.MOST_OPS} ops, which is the limit")
        node = Node(op, tuple(map(self.local, inputs)), origins=self.origins)
        node.outputs = tuple(Value(type_, node, owner=self.graph) for type_ in types)
        self.graph.nodes.append(node)
        return node.outputs

    def local(self, value: Value) -> Value:
        """`value`, or the parameter that brings it into this region."""
        if value.constant or value.owner is self.graph:
            return value
        assert self.parent, f"{value} belongs to another graph"
        if sizes := value.produced_by(SizeTensor):
            return self.apply(sizes)
        if value not in self.captures:
            self.captures[value] = self.parameter(value.type, value.name)
        return self.captures[value]

    def finish(self, results: Sequence[Value]) -> Graph:
        self.graph.results = [self.local(result) for result in results]
        self._made.clear()
        return self.graph

    def _fold(self, op: Op, inputs: Sequence[Value], types: Sequence[TensorType]) -> tuple[Value, ...] | None:
        sources = [value.constant for value in inputs if value.constant]
        if len(sources) < len(inputs) or isinstance(op, Control) or op.expressions():
            return None
        if not types or any(isinstance(type_, ListType) for type_ in types):
            return None
        if op.defines:
            return tuple(map(self.constant, op.evaluate([source.read() for source in sources], types)))
        shapes: list[Any] = [type_.shape for type_ in types]
        size = max(map(math.prod, shapes))
        allowance = SMALL if isinstance(op, Broadcast) else _LARGEST_GROWTH
        if size > max(allowance, sum(math.prod(source.shape) for source in sources)):
            return None
        cost = 1 + sum(source.cost for source in sources if isinstance(source, Derived))
        if len(types) == 1 and size > SMALL and cost <= _LONGEST_RECIPE and not op.is_foreign:
            return (self.stored(Derived(op, tuple(sources), types[0].dtype, shapes[0], cost)),)
        results = op.evaluate([source.read() for source in sources], types)
        return tuple(self.constant(np.array(result)) for result in results)  # A view would keep its source alive.

    def _fold_sizes(self, op: Op, inputs: Sequence[Value], types: Sequence[TensorType]) -> tuple[Value, ...] | None:
        """Does a program's shape arithmetic on symbols, so that none of it is left for run time."""
        if len(types) != 1 or types[0].dtype not in (INT32, INT64) or not inputs or op.expressions():
            return None
        size = types[0].size
        operands: list[Any] = [self.known_elements(value) for value in inputs]
        if isinstance(size, Expr) or size > _MOST_SIZES or any(operand is None for operand in operands):
            return None
        if isinstance(op, Cast):
            elements = operands[0]
        elif isinstance(op, Elementwise) and op.function in _ON_SIZES:
            elements = np.frompyfunc(_ON_SIZES[op.function], len(operands), 1)(*operands)
        elif op.moves_data and all(value.is_constant for value in inputs[1:] if isinstance(op, Gather)):
            elements = op.reference(*operands)
        else:
            return None
        return (self.size_tensor(elements, types[0].dtype),)
