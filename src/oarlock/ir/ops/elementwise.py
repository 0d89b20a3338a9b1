"""Ops that compute each element from the elements at the same place, with NumPy's broadcasting."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from oarlock.errors import ShapeError
from oarlock.immutable import immutable
from oarlock.ir.dims import Dim
from oarlock.ir.op import Op
from oarlock.ir.types import BOOL, TensorType, broadcast_shapes, check_same_dtype, converted, widened


@immutable
class Function:
    compute: Callable[..., np.ndarray]
    arity: int
    kinds: str  # The dtype kinds that it takes: bool, signed, unsigned, float.
    is_test: bool = False  # Gives bools.


def _divide(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Integers round toward zero. Dividing one by zero gives zero, here and in `floordiv` and `mod`."""
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _power(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if a.dtype.kind != "i":
        return np.power(a, b)
    return np.where((b < 0) & (np.abs(a) != 1), 0, np.power(a, np.where(b < 0, b & 1, b)))


def sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-widened(x)))


def _one_by_one(function: Callable[[float], float]) -> Callable[[np.ndarray], np.ndarray]:
    return lambda x: np.fromiter(map(function, x.ravel().tolist()), np.float64, x.size).reshape(x.shape)


_ON_FLOATS: dict[str, Callable[..., np.ndarray]] = {
    "sqrt": np.sqrt, "exp": np.exp, "expm1": np.expm1, "log": np.log, "log1p": np.log1p,
    "sigmoid": sigmoid, "erf": _one_by_one(math.erf), "erfc": _one_by_one(math.erfc),
    "sin": np.sin, "cos": np.cos, "tan": np.tan, "asin": np.arcsin, "acos": np.arccos, "atan": np.arctan,
    "sinh": np.sinh, "cosh": np.cosh, "tanh": np.tanh, "asinh": np.arcsinh, "acosh": np.arccosh, "atanh": np.arctanh,
    "floor": np.floor, "ceil": np.ceil, "trunc": np.trunc, "rint": np.rint,
}  # fmt: skip

FUNCTIONS = {
    **{name: Function(compute, 1, "f") for name, compute in _ON_FLOATS.items()},
    "neg": Function(np.negative, 1, "iuf"),
    "abs": Function(np.abs, 1, "iuf"),
    "sign": Function(np.sign, 1, "iuf"),
    "not": Function(np.invert, 1, "biu"),
    "add": Function(np.add, 2, "iuf"),
    "sub": Function(np.subtract, 2, "iuf"),
    "mul": Function(np.multiply, 2, "iuf"),
    "div": Function(_divide, 2, "iuf"),
    "floordiv": Function(np.floor_divide, 2, "iuf"),
    "mod": Function(np.mod, 2, "iuf"),  # Takes the divisor's sign, as in Python.
    "pow": Function(_power, 2, "iuf"),
    "atan2": Function(np.arctan2, 2, "f"),
    "max": Function(np.maximum, 2, "biuf"),
    "min": Function(np.minimum, 2, "biuf"),
    "and": Function(np.bitwise_and, 2, "biu"),
    "or": Function(np.bitwise_or, 2, "biu"),
    "xor": Function(np.bitwise_xor, 2, "biu"),
    "eq": Function(np.equal, 2, "biuf", is_test=True),
    "ne": Function(np.not_equal, 2, "biuf", is_test=True),
    "lt": Function(np.less, 2, "biuf", is_test=True),
    "le": Function(np.less_equal, 2, "biuf", is_test=True),
    "gt": Function(np.greater, 2, "biuf", is_test=True),
    "ge": Function(np.greater_equal, 2, "biuf", is_test=True),
    "where": Function(np.where, 3, "biuf"),
}


@immutable
class Pointwise(Op):
    """The base of the ops that can be fused into a chain."""

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return outputs[0].size


@immutable
class Elementwise(Pointwise):
    """One of `FUNCTIONS`, on operands of one dtype. Activations are written as chains of these."""

    function: str

    @property
    def name(self) -> str:
        return self.function

    def infer(self, *operands: TensorType) -> TensorType:
        function, numbers = FUNCTIONS[self.function], operands
        if len(operands) != function.arity:
            raise ShapeError(f"{self.function} takes {function.arity} operands, but got {len(operands)}")
        if self.function == "where":
            numbers = operands[1:]
            if operands[0].dtype != BOOL:
                raise ShapeError(f"a condition must be bool, but is {operands[0]}")
        check_same_dtype(*numbers)
        if numbers[0].dtype.kind not in function.kinds:
            raise ShapeError(f"{self.function} is not defined on {numbers[0].dtype}")
        shape = broadcast_shapes(*(operand.shape for operand in operands))
        return TensorType(BOOL if function.is_test else numbers[0].dtype, shape)

    def reference(self, *operands: np.ndarray) -> np.ndarray:
        return FUNCTIONS[self.function].compute(*operands)


@immutable
class Cast(Pointwise):
    """Floats round toward zero on their way to integers. Anything but zero is true."""

    dtype: np.dtype

    def infer(self, x: TensorType) -> TensorType:
        return x.with_dtype(self.dtype)

    def reference(self, x: np.ndarray) -> np.ndarray:
        return converted(x, self.dtype)
