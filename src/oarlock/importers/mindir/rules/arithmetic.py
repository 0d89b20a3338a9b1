"""Element-wise arithmetic, comparisons and logic, with MindSpore's promotion of mixed dtypes."""

import math
from functools import reduce

import numpy as np

from oarlock.errors import UnsupportedError
from oarlock.importers.complex_rules import as_inexact
from oarlock.importers.formulas import as_float, is_close, is_nan
from oarlock.importers.mindir.arguments import Option, Values, number_dtype, option
from oarlock.importers.mindir.registry import mindir_op
from oarlock.ir.builder import GraphBuilder, Operand
from oarlock.ir.graph import Value
from oarlock.ir.types import BOOL

_RANKS = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}

_ON_FLOATS = {
    "sqrt": "Sqrt", "expm1": "Expm1", "log1p": "Log1p", "erf": "Erf", "erfc": "Erfc", "sin": "Sin", "cos": "Cos",
    "tan": "Tan", "asin": "Asin AsinExt", "acos": "ACos AcosExt", "atan": "Atan AtanExt", "sinh": "Sinh",
    "cosh": "Cosh", "asinh": "Asinh AsinhExt", "acosh": "Acosh AcoshExt", "atanh": "Atanh",
}  # fmt: skip
_ROUNDINGS = {"floor": "Floor", "ceil": "Ceil", "trunc": "Trunc", "rint": "Rint"}
_ON_ANY = {"neg": "Neg", "abs": "Abs", "sign": "Sign", "not": "Invert BitwiseNot"}
_BINARY = {  # The operators, then their in-place forms.
    "mul": ("Mul Muls", "InplaceMul InplaceMuls"),
    "pow": ("Pow PowTensorScalar PowScalarTensor", ""),
    "floordiv": ("FloorDiv FloorDivScalar", "InplaceFloorDivide InplaceFloorDivides"),
    "mod": (
        "FloorMod RemainderTensorScalar RemainderTensorTensor RemainderScalarTensor",
        "InplaceRemainderTensorScalar InplaceRemainderTensorTensor",
    ),
    "max": ("Maximum", ""),
    "min": ("Minimum", ""),
    "atan2": ("Atan2 Atan2Ext", ""),
    "eq": ("Equal EqScalar", ""),
    "ne": ("NotEqual", ""),
    "lt": ("Less LessScalar", ""),
    "le": ("LessEqual", ""),
    "gt": ("Greater", ""),
    "ge": ("GreaterEqual GreaterEqualScalar", ""),
    "and": ("BitwiseAnd BitwiseAndTensor BitwiseAndScalar bit_and", ""),
    "or": ("BitwiseOr BitwiseOrTensor BitwiseOrScalar bit_or", ""),
    "xor": ("BitwiseXor BitwiseXorTensor BitwiseXorScalar", ""),
}
_LOGIC = {"and": "LogicalAnd bool_and", "or": "LogicalOr bool_or", "xor": "LogicalXor"}
_ON_BOOLS = {"add": "or", "mul": "and"}


def promoted(g: GraphBuilder, *operands: Operand) -> list[Value]:
    """The operands in one dtype. A float of any width beats an integer, and a tensor beats a number of its kind."""
    tensors = [x.dtype for x in operands if isinstance(x, Value)]
    numbers = [number_dtype(x) for x in operands if not isinstance(x, Value)]
    highest = max(_RANKS[dtype.kind] for dtype in tensors + numbers)
    leaders = [dtype for dtype in tensors if _RANKS[dtype.kind] == highest]
    if highest == _RANKS["c"]:  # It takes the precision of a float, too.
        leaders += [dtype for dtype in tensors if dtype.kind == "f"]
    dtype = np.result_type(*(leaders or [dtype for dtype in numbers if _RANKS[dtype.kind] == highest]))
    return [g.cast(g.value(x, dtype), dtype) for x in operands]


def binary(g: GraphBuilder, function: str, x: Operand, y: Operand) -> Value:
    a, b = promoted(g, x, y)
    return g.elementwise(_ON_BOOLS.get(function, function) if a.dtype == BOOL else function, a, b)


def _register_tables() -> None:
    def unary(function: str, names: str) -> None:
        @mindir_op(names)
        def rule(g: GraphBuilder, x: Value) -> Value:
            if function in _ROUNDINGS and x.dtype.kind not in "fc":
                return x
            return g.elementwise(function, as_inexact(g, x) if function in _ON_FLOATS else x)

    def pairwise(function: str, names: str, writes: str) -> None:
        @mindir_op(names, writes=writes)
        def rule(g: GraphBuilder, x: Operand, y: Operand) -> Value:
            return binary(g, function, x, y)

    def logical(function: str, names: str) -> None:
        @mindir_op(names)
        def rule(g: GraphBuilder, x: Value, y: Value) -> Value:
            return g.elementwise(function, g.cast(x, BOOL), g.cast(y, BOOL))

    for function, names in (_ON_FLOATS | _ROUNDINGS | _ON_ANY).items():
        unary(function, names)
    for function, (names, writes) in _BINARY.items():
        pairwise(function, names, writes)
    for function, names in _LOGIC.items():
        logical(function, names)


_register_tables()


def scaled(g: GraphBuilder, x: Operand, factor: Operand) -> Operand:
    return x if factor == 1 else binary(g, "mul", x, factor)


@mindir_op("Add TensorAdd AddV2 AddExt AddScalar", writes="AssignAdd InplaceAddExt InplaceAddsExt")
def add(g: GraphBuilder, x: Operand, y: Operand, alpha: Operand = 1) -> Value:
    return binary(g, "add", x, scaled(g, y, alpha))


@mindir_op("Sub SubExt SubScalar", writes="AssignSub InplaceSubExt InplaceSubScalar")
def subtract(g: GraphBuilder, x: Operand, y: Operand, alpha: Operand = 1) -> Value:
    return binary(g, "sub", x, scaled(g, y, alpha))


@mindir_op("AddN AccumulateNV2", ignores="n N")
def add_all(g: GraphBuilder, parts: Values) -> Value:
    return reduce(g.add, parts)


@mindir_op("Div Divs", writes="InplaceDiv InplaceDivs")
def true_divide(g: GraphBuilder, x: Operand, y: Operand) -> Value:
    return g.div(*(as_inexact(g, operand) for operand in promoted(g, x, y)))


@mindir_op("RealDiv")
def real_divide(g: GraphBuilder, x: Operand, y: Operand) -> Value:
    return binary(g, "div", x, y)


@mindir_op("TruncateDiv")
def truncating_divide(g: GraphBuilder, x: Operand, y: Operand) -> Value:
    quotient = binary(g, "div", x, y)
    return g.elementwise("trunc", quotient) if quotient.dtype.kind in "fc" else quotient


@mindir_op("DivMod DivMods", writes="InplaceDivMod InplaceDivMods")
def rounding_divide(g: GraphBuilder, x: Operand, y: Operand, rounding_mode: Option | None = None) -> Value:
    if rounding_mode is None:
        return true_divide(g, x, y)
    floors = option(rounding_mode, "", "trunc", "floor") == "floor"
    return binary(g, "floordiv", x, y) if floors else truncating_divide(g, x, y)


@mindir_op("Mod TruncateMod FmodTensor FmodScalar")
def truncating_remainder(g: GraphBuilder, x: Operand, y: Operand) -> Value:
    a, b = promoted(g, x, y)
    return g.mul(g.elementwise("mod", g.elementwise("abs", a), g.elementwise("abs", b)), g.elementwise("sign", a))


@mindir_op("DivNoNan")
def divide_or_zero(g: GraphBuilder, x: Operand, y: Operand) -> Value:
    a, b = promoted(g, x, y)
    return g.where(g.elementwise("eq", b, 0), 0, g.div(a, b))


@mindir_op("SquaredDifference")
def squared_difference(g: GraphBuilder, x: Operand, y: Operand) -> Value:
    return square(g, binary(g, "sub", x, y))


@mindir_op("Square")
def square(g: GraphBuilder, x: Value) -> Value:
    return binary(g, "mul", x, x)


@mindir_op("Reciprocal Inv")
def reciprocal(g: GraphBuilder, x: Value) -> Value:
    return g.div(1, as_inexact(g, x))


@mindir_op("Rsqrt")
def reciprocal_root(g: GraphBuilder, x: Value) -> Value:
    return g.div(1, g.elementwise("sqrt", as_float(g, x)))


def _check_natural(base: float, scale: float, shift: float) -> None:
    if (base, scale, shift) != (-1, 1, 0):
        raise UnsupportedError(f"base {base}, scale {scale} and shift {shift} are not those of the plain function")


@mindir_op("Exp", writes="InplaceExp")
def exp(g: GraphBuilder, x: Value, base: float = -1, scale: float = 1, shift: float = 0) -> Value:
    _check_natural(base, scale, shift)
    return g.elementwise("exp", as_inexact(g, x))


@mindir_op("Log", writes="InplaceLog")
def log(g: GraphBuilder, x: Value, base: float = -1, scale: float = 1, shift: float = 0) -> Value:
    _check_natural(base, scale, shift)
    return g.elementwise("log", as_inexact(g, x))


@mindir_op("Exp2")
def exp2(g: GraphBuilder, x: Value) -> Value:
    return g.elementwise("pow", 2, as_float(g, x))


@mindir_op("Log2")
def log2(g: GraphBuilder, x: Value) -> Value:
    return g.div(log(g, x), math.log(2))


@mindir_op("Log10")
def log10(g: GraphBuilder, x: Value) -> Value:
    return g.div(log(g, x), math.log(10))


@mindir_op("Xlogy XLogYScalarSelf XLogYScalarOther")
def x_log_y(g: GraphBuilder, x: Operand, y: Operand) -> Value:
    a, b = (as_float(g, operand) for operand in promoted(g, x, y))
    return g.where(g.elementwise("eq", a, 0), 0, g.mul(a, log(g, b)))


@mindir_op("Xdivy")
def x_over_y(g: GraphBuilder, x: Operand, y: Operand) -> Value:
    a, b = (as_float(g, operand) for operand in promoted(g, x, y))
    return g.where(g.elementwise("eq", a, 0), 0, g.div(a, b))


@mindir_op("Round")
def round_to(g: GraphBuilder, x: Value, decimals: int = 0) -> Value:
    if not decimals:
        return g.elementwise("rint", x) if x.dtype.kind in "fc" else x
    return g.div(g.elementwise("rint", g.mul(as_float(g, x), 10.0**decimals)), 10.0**decimals)


@mindir_op(
    "ClampScalar ClampTensor Hardtanh ClipByValue", writes="InplaceClampScalar InplaceClampTensor InplaceHardtanh"
)
def clamp(g: GraphBuilder, x: Value, low: Operand | None, high: Operand | None) -> Value:
    x = x if low is None else binary(g, "max", x, low)
    return x if high is None else binary(g, "min", x, high)


@mindir_op("Lerp LerpScalar")
def interpolate(g: GraphBuilder, start: Value, end: Value, weight: Operand) -> Value:
    return add(g, start, binary(g, "sub", end, start), weight)


@mindir_op("Addcmul AddcmulExt")
def add_product(g: GraphBuilder, x: Value, a: Value, b: Value, factor: Operand = 1) -> Value:
    return add(g, x, binary(g, "mul", a, b), factor)


@mindir_op("Addcdiv AddcdivExt")
def add_quotient(g: GraphBuilder, x: Value, a: Value, b: Value, factor: Operand = 1) -> Value:
    return add(g, x, true_divide(g, a, b), factor)


@mindir_op("LogicalNot")
def logical_not(g: GraphBuilder, x: Value) -> Value:
    return g.elementwise("not", g.cast(x, BOOL))


mindir_op("IsNan")(is_nan)


@mindir_op("IsInf")
def is_infinite(g: GraphBuilder, x: Value) -> Value:
    return g.elementwise("eq", g.elementwise("abs", as_float(g, x)), math.inf)


@mindir_op("IsFinite")
def is_finite(g: GraphBuilder, x: Value) -> Value:
    return g.elementwise("lt", g.elementwise("abs", as_float(g, x)), math.inf)


@mindir_op("NanToNum")
def nan_to_number(
    g: GraphBuilder,
    x: Value,
    nan: float = 0,
    posinf: float | None = None,
    neginf: float | None = None,
    nan_none: bool = False,
    posinf_none: bool = False,
    neginf_none: bool = False,
) -> Value:
    if x.dtype.kind not in "fc":
        return x
    largest = float(np.finfo(x.dtype).max)
    y = g.where(g.elementwise("eq", x, math.inf), largest if posinf is None or posinf_none else posinf, x)
    y = g.where(g.elementwise("eq", x, -math.inf), -largest if neginf is None or neginf_none else neginf, y)
    return g.where(is_nan(g, x), 0 if nan_none else nan, y)


@mindir_op("Select SelectV2")
def select(g: GraphBuilder, condition: Value, x: Operand, y: Operand) -> Value:
    return g.where(g.cast(condition, BOOL), *promoted(g, x, y))


@mindir_op("MaskedFill MaskedFillScalar", writes="InplaceMaskedFillScalar InplaceMaskedFillTensor")
def masked_fill(g: GraphBuilder, x: Value, mask: Value, value: Operand) -> Value:
    return g.where(g.cast(mask, BOOL), g.cast(g.value(value, x.dtype), x.dtype), x)


@mindir_op("Cast", ignores="SrcT DstT")
def cast(g: GraphBuilder, x: Operand, dst_type: np.dtype) -> Value:
    return g.convert(g.value(x, dst_type), dst_type)


@mindir_op("Frac")
def fraction(g: GraphBuilder, x: Value) -> Value:
    return g.sub(x, g.elementwise("trunc", x))


@mindir_op("Logit")
def logit(g: GraphBuilder, x: Value, eps: float = -1) -> Value:
    x = g.clip(x, eps, 1 - eps) if eps >= 0 else x
    return g.elementwise("log", g.div(x, g.sub(1, x)))


@mindir_op("LogAddExp")
def log_add_exp(g: GraphBuilder, x: Value, y: Value) -> Value:
    a, b = (as_float(g, operand) for operand in promoted(g, x, y))
    gap = g.where(g.elementwise("eq", a, b), 0, g.sub(g.minimum(a, b), g.maximum(a, b)))  # Infinities may be equal.
    return g.add(g.maximum(a, b), g.elementwise("log1p", g.elementwise("exp", gap)))


@mindir_op("IsClose")
def are_close(
    g: GraphBuilder, x: Value, y: Value, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Value:
    a, b = (as_float(g, operand) for operand in promoted(g, x, y))
    return is_close(g, a, b, rtol, atol, equal_nan)
