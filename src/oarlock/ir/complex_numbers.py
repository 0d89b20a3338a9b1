"""Builds an op on complex tensors as ops on their real and imaginary parts.

A complex value is nearly always a `Complex` node that nothing reads, since its readers take that node's operands. So
passes, derivatives and kernels see real numbers. Complex arrays are left only in inputs, results, variables and the
operands of control flow.

Ops that move or add elements, and matrix products, take complex tensors from any rule. Other arithmetic does so only
inside `GraphBuilder.complex_arithmetic`, because a rule that was written for real numbers may mean |x|² by `x * x`.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from oarlock.errors import ShapeError, UnsupportedError
from oarlock.ir import complex_formulas as formulas
from oarlock.ir.complex_formulas import Parts, Real
from oarlock.ir.emitter import Emitter
from oarlock.ir.graph import Value
from oarlock.ir.op import Op
from oarlock.ir.ops.complex import Complex, Part, part_dtype
from oarlock.ir.ops.control import Control, FromList
from oarlock.ir.ops.elementwise import Cast, Elementwise
from oarlock.ir.ops.indexing import GatherElements, GatherND, ScatterElements, ScatterND
from oarlock.ir.ops.linear import MatMul
from oarlock.ir.ops.movement import Broadcast, Pad
from oarlock.ir.ops.reduction import Reduce, Scan
from oarlock.ir.types import BOOL, ListType, TensorType


def split(g: Emitter, x: Value) -> tuple[Value, Value]:
    """The real and imaginary parts. A real tensor's imaginary part is zeros."""
    if x.dtype.kind == "c":
        return g.apply(Part("real"), x), g.apply(Part("imag"), x)
    return x, g.apply(Broadcast(x.shape), g.constant(np.zeros((1,) * x.rank, x.dtype)))


def join(g: Emitter, real: Value, imag: Value) -> Value:
    return g.apply(Complex(), real, imag)


def angle(g: Emitter, x: Value) -> Value:
    return formulas.angle(_parts(g, x)).value


def check_holds_complex(op: Op, types: Sequence[TensorType]) -> None:
    """For a node with complex operands or results. Only ops that keep them as whole arrays may have those."""
    is_on_lists = isinstance(op, FromList) or any(isinstance(type_, ListType) for type_ in types)
    if not (isinstance(op, Complex | Part | Control) or is_on_lists or op.is_foreign):
        raise _refusal(next(type_ for type_ in types if type_.dtype.kind == "c"))


def on_parts(g: Emitter, op: Op, operands: Sequence[Value], with_arithmetic: bool) -> Value | None:
    """The result of an op that reads complex tensors, or casts to one. None if the op takes them as they are."""
    x = operands[0]
    if isinstance(op, Part):
        return x.operands[op.which == "imag"] if x.produced_by(Complex) else None
    if op.is_foreign or any(isinstance(operand.type, ListType) for operand in operands):
        return None
    if isinstance(op, Cast):
        return _cast(g, x, op.dtype, with_arithmetic)
    if _treats_parts_alike(op):
        _check_not_mixed(operands)
        pairs = [split(g, z) if z.dtype.kind == "c" else (z, z) for z in operands]
        return join(g, *(g.apply(op, *parts) for parts in zip(*pairs)))
    if isinstance(op, MatMul) or (with_arithmetic and _has_formula(op)):
        _check_not_mixed(operands)
        result = _by_formula(op, [_parts(g, z) for z in operands])
        return result.value if isinstance(result, Real) else join(g, result.real.value, result.imag.value)
    raise _refusal(next(z.type for z in operands if z.dtype.kind == "c"))


def _refusal(type_: TensorType) -> UnsupportedError:
    return UnsupportedError(f"oarlock cannot run it on complex numbers, and it has a {type_}")


def _parts(g: Emitter, x: Value) -> Parts:
    return Parts(*(Real(g, part) for part in split(g, x)))


def _check_not_mixed(operands: Sequence[Value]) -> None:
    """The type rules cannot tell a real operand from a part."""
    if len({x.dtype for x in operands if x.dtype.kind in "fc"}) > 1:
        raise ShapeError(f"operands must have one dtype, but are {', '.join(str(x.type) for x in operands)}")


def _treats_parts_alike(op: Op) -> bool:
    match op:
        case Elementwise():
            return op.function in ("add", "sub", "neg", "where")
        case Reduce() | Scan():
            return op.kind in ("sum", "mean")
        case ScatterElements() | ScatterND():
            return op.combine in ("set", "add")
    return op.moves_data or isinstance(op, Pad | GatherElements | GatherND)


def _has_formula(op: Op) -> bool:
    if isinstance(op, Reduce | Scan):
        return op.kind == "prod"
    return isinstance(op, Elementwise) and op.function in formulas.FORMULAS


def _by_formula(op: Op, operands: Sequence[Parts]) -> Parts | Real:
    if isinstance(op, Elementwise):
        return formulas.FORMULAS[op.function](*operands)
    if isinstance(op, Reduce | Scan):  # Magnitudes multiply, and angles add.
        total = Reduce("sum", op.axes) if isinstance(op, Reduce) else Scan("sum", op.axis)
        return formulas.polar(formulas.magnitude(*operands).apply(op), formulas.angle(*operands).apply(total))
    return formulas.product(op, *operands)


def _cast(g: Emitter, x: Value, dtype: np.dtype, with_arithmetic: bool) -> Value:
    """It never drops an imaginary part. It makes up none for a rule, such as a random one, that may owe its own."""
    if dtype == BOOL:
        return formulas.is_zero(_parts(g, x))("not").value
    if dtype.kind != "c":
        raise _refusal(x.type)
    if not (x.dtype.kind == "c" or with_arithmetic):
        raise _refusal(x.type.with_dtype(dtype))

    def converted(y: Value) -> Value:
        return y if y.dtype == part_dtype(dtype) else g.apply(Cast(part_dtype(dtype)), y)

    return join(g, *(map(converted, split(g, x)) if x.dtype.kind == "c" else split(g, converted(x))))
