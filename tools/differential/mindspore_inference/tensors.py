"""Random instances of MindSpore's tensor operators. Each family yields expressions; see `__main__`."""

import numpy as np


def functions(t):
    x, unit, positive, whole = t.floats(2, 3), t.floats(5, low=-0.9, high=0.9), t.floats(5, low=1.1), t.ints(5)
    on_any = "abs neg sign exp expm1 exp2 erf erfc sin cos tan atan sinh cosh asinh floor ceil trunc round square"
    for names, operand in (
        (on_any, x),
        ("asin acos atanh", unit),
        ("sqrt rsqrt log log1p log2 log10 acosh reciprocal", positive),
    ):
        yield from (f"ops.{name}({operand})" for name in names.split())
    yield from (f"ops.{name}({whole})" for name in ("abs", "neg", "sign", "square", "invert"))
    odd = t.input([1.5, np.nan, np.inf, -np.inf, -2.5], np.float32)
    yield from (f"ops.{name}({odd})" for name in ("isnan", "isinf", "isfinite"))
    yield from (f"ops.nan_to_num({odd}, 1.0, 2.0, 3.0)", f"P.Rint()({odd})")
    yield f"ops.round({x}, decimals=1)", f"ops.round({x} * 10) / 10"
    yield from (f"{x}.astype(ms.{dtype})" for dtype in ("int32", "int64", "int8", "float16", "float64", "bool_"))
    yield from (f"ops.clamp({x}, -1.0, 0.5)", f"ops.clamp({x}, max=0.5)", f"ops.clip_by_value({x}, {x} * 0.5, None)")
    yield f"mint.clamp({whole}, -2.5)", f"ops.maximum({whole}.astype(ms.float32), -2.5)"


def arithmetic(t):
    x, y, positive = t.floats(2, 1, 3), t.floats(2, 3, low=-2.1), t.floats(3, low=0.5)
    i, j, p, q = t.ints(2, 3), t.input([3, -2, 4], t.pick(np.int32, np.int64)), t.bools(2, 3), t.bools(3)
    for symbol in ("+", "-", "*", "/", "//", "%", "<", "<=", ">", ">=", "==", "!="):
        yield f"{x} {symbol} {y}"
        yield f"{t.pick(i, '-2.5', y)} {symbol} {j}"
        yield f"{t.pick(i, x)} {symbol} {t.pick(-2, 1.5)}"
    yield from (f"{positive} ** {y}", f"{x} ** 2", f"2 ** {x}", f"{i} ** 3", f"{p} * {x}", f"{p} * {i}", f"{p} + 1")
    for name in ("maximum", "minimum", "atan2", "fmod"):
        yield f"ops.{name}({x}, {y})"
    for name in ("RealDiv", "Mod", "TruncateDiv", "TruncateMod", "DivNoNan", "SquaredDifference"):
        yield f"P.{name}()({x}, {y})"
    for name in ("Div", "RealDiv", "Mod", "TruncateDiv", "BitwiseAnd", "BitwiseOr", "BitwiseXor"):
        yield f"P.{name}()({i}, {j}.astype(ms.int32))"
    yield from (f"ops.logical_{name}({p}, {q})" for name in ("and", "or", "xor"))
    yield from (f"ops.logical_not({p})", f"ops.xlogy({x}, {positive})", f"ops.addn([{y}, {y} * 2, {y}])")
    yield from (f"ops.where({p}, {x}, {y})", f"ops.where({p}, {y}, 0.5)", f"ops.masked_fill({y}, {q}, -9.0)")
    yield from (
        f"ops.lerp({x}, {y}, 0.3)",
        f"ops.addcmul({y}, {y}, {y}, 0.5)",
        f"ops.addcdiv({y}, {y}, {positive}, 0.5)",
    )
    yield from (f"mint.add({x}, {y}, alpha=2)", f"mint.sub({x}, 3, alpha=2)", f"mint.remainder({x}, {y})")
    for mode in ("floor", "trunc"):
        yield f"mint.div({x}, {y}, rounding_mode={mode!r})", f"ops.div({x}, {y}, rounding_mode={mode!r})"


def reductions(t):
    x, p, i = t.floats(2, 3, 4), t.bools(2, 3, 2), t.ints(2, 3)
    for name in ("Sum", "Mean", "Prod", "Max", "Min", "All", "Any"):
        for axis in ((), t.axis(3), (0, -1)):
            yield f"{t.op(f'P.Reduce{name}', t.flag())}({p if name in ('All', 'Any') else x}, {axis})"
    yield f"{t.op('P.ReduceSum', False, True)}({x}, ())", x
    yield from (f"{i}.sum(1)", f"{p}.sum()", f"{x}.max()", f"{i}.mean(1)")
    for name in ("max", "min"):
        yield f"{t.op(f'P.Arg{name}', t.axis(3))}({x})"
        yield f"{t.op(f'P.Arg{name.title()}WithValue', t.axis(3), t.flag())}({x})"
        yield from (f"ops.arg{name}({x})", f"ops.{name}({x}, 1)")
        axis = t.pick(None, 1)
        yield f"mint.arg{name}({x}, {axis})", f"ops.arg{name}({x}, {axis}).astype(ms.int64)"
        yield from (f"mint.{name}({x}, {t.axis(3)}, {t.flag()})", f"mint.{name}({x})")
    for name in ("CumSum", "CumProd"):
        yield from (f"{t.op(f'P.{name}', exclusive, t.flag())}({x}, {t.axis(3)})" for exclusive in (False, True))
    yield f"mint.cumsum({x}, 1)", f"ops.cumsum({x}, 1)"
    yield from (f"mint.{name}({x}, {t.axis(3)}, {t.flag()})" for name in ("sum", "mean", "prod"))
    for name in ("var", "std", "var_mean", "std_mean"):
        axis, correction = t.axis(3), t.number(0, 1)
        yield f"ops.{name}({x}, {axis}, {correction})"
        yield f"mint.{name}({x}, {axis}, correction={correction})", f"ops.{name}({x}, {axis}, {correction})"
    for order in (0, 1, 2, 3, "float('inf')"):
        yield f"mint.norm({x}, {order}, 1)", f"ops.norm({x}, {order}, 1)"
    yield from (
        f"ops.norm({x})",
        f"{t.op('P.LpNorm', [0, 2], t.number(1, 3), t.flag())}({x})",
        f"ops.logsumexp({x}, 1)",
    )
    yield f"mint.logsumexp({x}, 1)", f"ops.logsumexp({x}, 1)"
    yield from (
        f"ops.topk({x}, 2, {t.axis(3)}, {t.flag()})",
        f"ops.sort({x}, {t.axis(3)}, {t.flag()})",
        f"ops.argsort({x})",
    )
    yield f"mint.topk({x}, 2, 1, False)[0]", f"ops.topk({x}, 2, 1, False)[0]"
    yield f"mint.argsort({x}, 1, True)", f"ops.argsort({x}, 1, True).astype(ms.int64)"


def movement(t):
    x, y = t.floats(2, 1, 6), t.floats(2, 3, 6)
    yield from (f"{y}.reshape(-1, 4)", f"{y}.view(3, -1)", f"P.Flatten()({y})", f"ops.flatten({y})", f"{y}.flatten()")
    yield from (f"{x}.squeeze()", f"{x}.squeeze(-2)", f"ops.expand_dims({x}, {t.axis(4)})", f"{y}.swapaxes(0, -1)")
    yield f"ops.transpose({y}, {tuple(t.rng.permutation(3).tolist())})"
    yield from (f"ops.broadcast_to({x}, (2, -1, 3, 6))", f"{x}.expand_as({y})", f"ops.tile({x}, {t.numbers(4, 1, 2)})")
    yield from (f"ops.flip({y}, (0, -1))", f"ops.concat(({x}, {y}), -2)", f"ops.stack([{y}, {y}], {t.axis(4)})")
    yield from (f"ops.unstack({y}, 1)", f"P.Split(-1, 3)({x})", f"ops.split({x}, 4, 2)", f"ops.split({x}, [1, 5], 2)")
    yield from (
        f"ops.chunk({x}, 4, 2)",
        f"ops.repeat_interleave({x}, 2, {t.axis(3)})",
        f"ops.repeat_elements({x}, 2, 2)",
    )
    yield f"ops.roll({y}, (1, -2), (1, 2))", f"{y}[:, [2, 0, 1]][:, :, [2, 3, 4, 5, 0, 1]]"
    for indexing in ("xy", "ij"):
        yield f"ops.meshgrid({t.floats(2)}, {t.floats(3)}, indexing={indexing!r})"
    for call in ("split({}, 4, 2)", "split({}, [1, 5], 2)", "chunk({}, 4, 2)", "unbind({}, 1)", "narrow({}, 2, -4, 3)"):
        yield f"mint.{call.format(y)}"
    for call in (
        "flatten({}, 1)",
        "permute({}, (2, 0, 1))",
        "transpose({}, 0, 2)",
        "unsqueeze({}, 1)",
        "select({}, 1, -1)",
    ):
        yield f"mint.{call.format(y)}"
    yield f"mint.repeat_interleave({x}, 2, 2)", f"ops.repeat_interleave({x}, 2, 2)"
    yield f"mint.stack([{x}, {x}], 1)", f"ops.stack([{x}, {x}], 1)"
    yield from (
        f"mint.squeeze({x}, (0, 1))",
        f"mint.broadcast_to({x}, (2, 2, 6))",
        f"ops.stop_gradient({x}) + {x}.copy()",
    )


def subscripts(t):
    x = t.floats(4, 3, 5)

    def entry(size):
        start, stop = (t.pick("", t.number(-size - 1, size + 1)) for _ in range(2))
        return t.pick(str(t.axis(size)), ":", f"{start}:{stop}", f"{start}:{stop}:{t.pick(2, -1, -2)}")

    for _ in range(12):
        entries = [entry(size) for size in (4, 3, 5)]
        yield f"{x}[{', '.join(t.pick(entries, entries[:2], ['...', entries[2]], [entries[0], 'None', entries[1]]))}]"
    for _ in range(4):
        masks = {"begin_mask": t.number(0, 7), "end_mask": t.number(0, 7), "shrink_axis_mask": t.pick(0, 2, 5)}
        yield f"{t.op('P.StridedSlice', **masks)}({x}, (1, -2, 2), (3, 3, -1), (1, 1, 1))"
    rows, columns = t.ints(2, low=-4, high=3), t.ints(2, low=0, high=2)
    yield from (f"{x}[{rows}]", f"{x}[:, {columns}]", f"{x}[{rows}, {columns}]", f"{x}[{x} > 0]", f"{x}[[2, 0]]")
    yield from (f"{x}[{t.input(2, np.int32)}]", f"ops.slice({x}, (1, 0, 2), (2, -1, 3))", f"ops.narrow({x}, 1, 1, 2)")


def indexing(t):
    x = t.floats(3, 3, 4)
    yield f"ops.gather({x}, {t.ints(2, 2, low=0, high=2)}, {t.axis(3)})"
    yield from (f"ops.gather({x}, {t.ints(3, 2, low=0, high=2)}, {axis}, 1)" for axis in (1, 2))
    yield f"ops.gather_elements({x}, {t.axis(3)}, {t.ints(3, 3, 4, low=-3, high=2)})"
    yield f"mint.gather({x}, 1, {t.ints(2, 2, 3, low=0, high=2, dtype=np.int64)})"
    yield f"ops.gather_nd({x}, {t.ints(2, t.number(1, 3), low=0, high=2)})"
    index = t.ints(2, low=0, high=2)
    yield f"mint.index_select({x}, 1, {index})", f"ops.index_select({x}, 1, {index})"
    yield f"P.EmbeddingLookup()({t.floats(3, 2)}, {t.ints(4, low=0, high=5)}, 2)"
    yield f"{t.op('P.ReverseSequence', 2, t.number(0, 1))}({x}, {t.ints(3, low=1, high=4)})"
    yield from (f"ops.nonzero({t.bools(3, 2)})", f"ops.masked_select({x}, {t.bools(3, 4)})")
    places, updates = t.input([[2, 0], [0, 1]], np.int32), t.floats(2, 4)
    for name in ("Update", "Add", "Sub", "Mul", "Max", "Min"):
        yield f"array_ops.TensorScatter{name}()({x}, {places}, {updates})"
    yield f"ops.scatter_nd({t.ints(2, 1, low=0, high=1)}, {updates}, (3, 4))"
    yield f"ops.unsorted_segment_sum({x}, {t.ints(3, low=-1, high=2)}, 3)"
    y, index, source = t.floats(2, 4), t.input([[3, 0], [1, 2]], np.int64), t.floats(2, 2)
    for reduction in ("none", "add"):
        yield f"ops.tensor_scatter_elements({y}, {index}, {source}, 1, {reduction!r})"
    yield f"mint.scatter({y}, 1, {index}, {source})", f"ops.scatter({y}, 1, {index}, {source})"
    yield (
        f"mint.scatter_add({y}, 1, {index}, {source})",
        f"ops.tensor_scatter_elements({y}, {index}, {source}, 1, 'add')",
    )
    corners = t.rng.random((8, 2)) * 4
    boxes = t.input(np.c_[corners, corners + 3 + t.rng.random((8, 2)), t.rng.permutation(8) / 8], np.float32)
    yield f"{t.op('P.NMSWithMask', 0.3)}({boxes})"


def creation(t):
    x, count, value = t.floats(3, 4), t.input(t.number(2, 5), np.int32), t.floats()
    yield from (f"ops.{name}_like({x})" for name in ("zeros", "ones"))
    yield from (f"ops.{name}({x}.shape, ms.int32)" for name in ("zeros", "ones"))
    for name in ("zeros", "ones"):
        yield f"mint.{name}_like({x}, dtype=ms.int32)", f"ops.{name}_like({x}, dtype=ms.int32)"
    yield from (
        f"ops.full({x}.shape, 2.5)",
        f"P.FillV2()((2, 3), {value})",
        f"ops.full_like({x}, 3)",
        f"{x}.new_ones((2,))",
    )
    yield f"mint.full({x}.shape, 2.5)", f"ops.full({x}.shape, 2.5, dtype=ms.float32)"
    yield f"mint.full_like({x}, 2.5)", f"ops.full_like({x}, 2.5)"
    yield from (
        f"ops.arange({x}.shape[0])",
        f"ops.range({count} * 0, {count}, {count} // {count})",
        f"ops.eye({x}.shape[0], 4)",
    )
    yield f"ops.range({count} * 3, {count} * 0, {count} * 0 - 2)"
    yield f"ops.range({value}, {value} + 2.2, {value} * 0 + 0.5)"
    yield f"mint.arange(1, {x}.shape[0] * 3, 2)", f"ops.arange(1, {x}.shape[0] * 3, 2)"
    yield f"ops.linspace({value}, {value} + 3, 5)"
    yield from (f"ops.{name}({x}, {t.number(-2, 2)})" for name in ("tril", "triu"))
    yield f"mint.tril({x}, 1)", f"ops.tril({x}, 1)"
    yield f"{t.op('P.OneHot', t.number(-1, 2))}({t.ints(2, 2, low=-1, high=3)}, 3, {value}, -{value})"
    rows = f"{x}.shape[0]"
    yield from (
        f"ops.dyn_shape({x})",
        f"{x} * {x}.size / {rows} ** 0.5",
        f"{x}[: {rows} // 2 + {rows} % 2]",
        f"{x} * -{rows}",
    )
    yield from (
        f"{x}.reshape({x}.shape[::-1] + (1,) * 2)",
        f"{x} * max({rows}, 2) + {x}.ndim",
        f"{x} * int({rows} / 2)",
    )
    yield from (f"{x} + 1 if {rows} > 2 and {rows} != 5 else {x}", f"{x} * float({rows}) * (not {rows})")


def methods(t):
    """Methods of a tensor, which later releases turn into other operators than their namesakes in `ops`."""
    x, y = t.floats(3, 4), t.floats(3, 4, low=-2.1)
    unit, rows = t.floats(4, low=0.1, high=0.9), t.input([2, 0], np.int32)
    calls = [
        *("t()", "clamp(-1, 1)", "var(1)", "std(1)", "norm()", "argsort(1)", "sort(1)", "topk(2)", "cumsum(1)"),
        *("frac()", "logsumexp(1)"),
        *("flip((1,))", "unbind(1)", "narrow(1, 1, 2)", "round()", "triu(1)", "half().float()", "long()"),
        *("cummax(1)", "cummin(0)", "trace()", "diagonal()", "count_nonzero(1)", "nansum(1)", "prod(1)", "ravel()"),
        *(f"{name}({y})" for name in ("view_as", "type_as", "logaddexp", "isclose", "maximum", "gt", "sub", "div")),
        *(f"index_select(0, {rows})", f"take({rows})", f"index_fill(0, {rows}, 1.5)", f"masked_scatter({x} > 0, {y})"),
        *(f"where({x} > 0, {y})", f"mm({y}.T)", "movedim(0, 1)", "to(ms.int32)"),
    ]  # fmt: skip
    yield from (f"{x}.{call}" for call in calls)
    yield from (f"{unit}.logit()", f"ops.logit({unit}, 0.3)", f"ops.diag({unit})")
    yield f"ops.searchsorted({unit}.sort()[0], {x}, right={t.flag()})"
    yield f"ops.swiglu({x})", f"ops.silu({x}[:, :2]) * {x}[:, 2:]"
    yield f"gen.Index()({x}, ({rows}, {rows}))", f"{x}[{rows}, {rows}]"
    yield f"gen.Index()({x}, ({y} > 0,))", f"ops.masked_select({x}, {y} > 0)"
    added = f"ops.tensor_scatter_add({x}, {rows}[:, None], {y}[:2])"
    yield f"mint.index_add({x}, 0, {rows}, {y}[:2])", added
    yield f"gen.InplaceIndexPut()({x} * 1, ({rows},), {y}[:2], True)", added


FAMILIES = {
    family.__name__: family
    for family in (functions, arithmetic, reductions, movement, subscripts, indexing, creation, methods)
}
