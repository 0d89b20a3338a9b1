"""Gradients of shape ops that are not given their operands, and of ops with their own way at ties and zeros."""

import math
from collections.abc import Sequence
from functools import partial

from oarlock.autodiff.tape import pull_back, unbroadcast, zeros_like
from oarlock.errors import ShapeError, UnsupportedError
from oarlock.importers.formulas import is_nan, vector_norm
from oarlock.importers.paddle.frame import Context
from oarlock.importers.paddle.registry import legacy, paddle_op, pir
from oarlock.importers.paddle.rules import images, indexing, shaping, triangles
from oarlock.importers.paddle.rules.common import FIRST_WITH_NEW_TIES, Layout, scalar
from oarlock.importers.paddle.rules.elementwise import aligned
from oarlock.importers.paddle.rules.reductions import reduced_axes
from oarlock.ir.builder import GraphBuilder, Operand, normal_axis
from oarlock.ir.dims import Dim
from oarlock.ir.graph import Value
from oarlock.ir.ops.indexing import ScatterElements

_BY_X = "-> X@GRAD"
_REDUCED = f"x out out_grad axis axis=AxisTensor|AxisTensorList|dim _=keepdim|keep_dim|in_dtype|out_dtype {_BY_X}"
_ORDER = "_=k|K|largest|sorted|keepdim|descending|stable"


@legacy(
    "reshape_grad reshape2_grad squeeze_grad squeeze2_grad unsqueeze_grad unsqueeze2_grad flatten_grad flatten2_grad "
    "flatten_contiguous_range_grad",
    f"x=XShape _=Out|shape|Shape|ShapeTensor|axes|AxesTensor|AxesTensorList|axis|start_axis|stop_axis {_BY_X}",
)
@pir("reshape_grad legacy_reshape_grad flatten_grad squeeze_grad unsqueeze_grad", "x out_grad _")
def reshape_grad(g: GraphBuilder, x: Value, out_grad: Value) -> Value:
    return g.reshape(out_grad, x.shape)


@paddle_op("transpose_grad transpose2_grad / transpose_grad", f"perm=axis _=XShape|X|Out|data_format {_BY_X}")
def transpose_grad(g: GraphBuilder, out_grad: Value, *, perm: list[int]) -> Value:
    return g.transpose(out_grad, sorted(range(len(perm)), key=lambda n: perm[n] % len(perm)))


@paddle_op("expand_as_v2_grad / expand_as_grad", f"_=target_shape|Y {_BY_X}")
def expand_as_grad(g: GraphBuilder, x: Value, out_grad: Value) -> Value:
    return unbroadcast(g, out_grad, x.shape)


@paddle_op("stack_grad", f"_ out_grad out_grad=Y@GRAD _=x {_BY_X}")
def stack_grad(g: GraphBuilder, op: Context, out_grad: Value, *, axis: int = 0) -> list[Value]:
    return shaping.unstack(g, op, out_grad, axis=axis)


@paddle_op("unstack_grad", f"out_grad=Y@GRAD _=num {_BY_X}")
@pir("unbind_grad")
def unstack_grad(g: GraphBuilder, out_grad: list[Value | None], *, axis: int = 0) -> Value:
    given = next(filter(None, out_grad), None)
    if given is None:
        raise ShapeError("it is given no gradient")
    return g.stack([part or zeros_like(g, given) for part in out_grad], axis)


@paddle_op("pad_grad", f"_ out_grad _ _=pad_value {_BY_X}")
def pad_grad(g: GraphBuilder, out_grad: Value, *, paddings: list[Dim]) -> Value:
    axes = zip(paddings[::2], paddings[1::2], out_grad.shape, strict=True)
    return g.slice(out_grad, {n: (before, size - before - after, 1) for n, (before, after, size) in enumerate(axes)})


@paddle_op("crop_tensor_grad / crop_grad", f"offsets=Offsets|OffsetsTensor _=shape {_BY_X}")
def crop_grad(g: GraphBuilder, x: Value, out_grad: Value, offsets: list[Dim] | None) -> Value:
    axes = zip(offsets or [0] * x.rank, out_grad.shape, x.shape, strict=True)
    return g.reshape(g.pad(out_grad, [(at, length - at - size) for at, size, length in axes]), x.shape)


@paddle_op("pixel_shuffle_grad", f"factor=upscale_factor {_BY_X}")
def pixel_shuffle_grad(g: GraphBuilder, out_grad: Value, *, factor: int = 1, data_format: Layout = "NCHW") -> Value:
    return images.pixel_unshuffle(g, out_grad, factor=factor, data_format=data_format)


@paddle_op("pixel_unshuffle_grad", f"factor=downscale_factor {_BY_X}")
def pixel_unshuffle_grad(g: GraphBuilder, out_grad: Value, *, factor: int = 1, data_format: Layout = "NCHW") -> Value:
    return images.pixel_shuffle(g, out_grad, factor=factor, data_format=data_format)


@pir("set_value_grad")
def set_value_grad(g: GraphBuilder, out_grad: Value) -> Value:
    """The op is not told which elements were set to numbers, so Paddle lets their gradient through too."""
    return out_grad


@paddle_op(
    "put_along_axis_grad",
    "x index value _ out_grad x=Input out_grad=Result@GRAD axis=Axis reduce=Reduce include_self=Include_self _=Result"
    " -> Input@GRAD Value@GRAD",
)
def put_along_axis_grad(
    g: GraphBuilder,
    op: Context,
    x: Value,
    index: Value,
    value: Value | None,
    out_grad: Value,
    *,
    axis: int,
    reduce: indexing.Reduction = "assign",
    include_self: bool = True,
) -> tuple[Value, ...]:
    """Before 2.6, a value that a later one overwrites has a gradient all the same."""

    def by(reduce: indexing.Reduction) -> list[Value]:
        def forward(tape: GraphBuilder, x: Value, value: Value) -> list[Value]:
            put = partial(indexing.put_along_axis, tape, axis=axis)
            if reduce in ("amax", "amin") and not include_self:  # The forward rule would count one value twice.
                loser = tape.constant(-math.inf if reduce == "amax" else math.inf, x.dtype)
                return [put(put(x, index, loser), index, value, reduce=reduce)]
            return [put(x, index, value, reduce=reduce, include_self=include_self)]

        return pull_back(g, forward, [x, given], [out_grad])

    given = value or g.full(index.shape, 0, x.dtype)  # Older releases leave it out, and can only assign or add.
    if value is None and reduce not in ("assign", "add"):
        raise UnsupportedError(f"to combine by {reduce} it needs the values; save the program with Paddle 2.6 or later")
    return by(reduce)[0], by("add" if reduce == "assign" and op.version < (2, 6) else reduce)[1]


@paddle_op("scatter_grad", "_=overwrite -> X@GRAD Updates@GRAD")
def scatter_grad(g: GraphBuilder, ids: Value, updates: Value, out_grad: Value) -> tuple[Value, ...]:
    """In Paddle an update that a later one overwrites has a gradient all the same, as if they were added."""
    added = partial(indexing.scatter, ids=ids, overwrite=False)
    return tuple(pull_back(g, lambda tape, x, y: [added(tape, x, updates=y)], [out_grad, updates], [out_grad]))


@paddle_op("index_put_grad", "-> x@GRAD value@GRAD")
def index_put_grad(
    g: GraphBuilder, x: Value, indices: list[Value], value: Value, out_grad: Value, *, accumulate: bool = False
) -> tuple[Value, Value]:
    """Likewise."""

    def by(accumulate: bool) -> list[Value]:
        put = partial(indexing.index_put, accumulate=accumulate)
        return pull_back(g, lambda tape, x, value: [put(tape, x, indices, value)], [x, value], [out_grad])

    return by(accumulate)[0], by(True)[1]


@paddle_op("fill_diagonal_tensor_grad", _BY_X)
def fill_diagonal_tensor_grad(
    g: GraphBuilder, out_grad: Value, *, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Value:
    zeros = zeros_like(g, triangles.diagonal(g, out_grad, offset=offset, axis1=dim1, axis2=dim2))
    return triangles.fill_diagonal_from(g, out_grad, zeros, offset=offset, dim1=dim1, dim2=dim2)


@paddle_op("fill_any_grad / fill_grad", f"out_grad _ _=value|value_float|value_int {_BY_X}")
def fill_grad(g: GraphBuilder, out_grad: Value) -> Value:
    return zeros_like(g, out_grad)


@paddle_op("clip_grad", _BY_X)
def clip_grad(g: GraphBuilder, op: Context, x: Value, out_grad: Value, min: Operand, max: Operand) -> Value:
    """Newer releases count the bounds as inside."""
    below = "le" if op.version >= FIRST_WITH_NEW_TIES else "lt"
    low, high = scalar(g, min, x.dtype), scalar(g, max, x.dtype)
    return g.where(g.elementwise("and", g.elementwise(below, low, x), g.elementwise(below, x, high)), out_grad, 0)


@paddle_op("elementwise_max_grad / maximum_grad", "-> X@GRAD Y@GRAD", wins="gt")
@paddle_op("elementwise_min_grad / minimum_grad", "-> X@GRAD Y@GRAD", wins="lt")
@paddle_op("elementwise_fmax_grad / fmax_grad", "-> X@GRAD Y@GRAD", wins="ge")
@paddle_op("elementwise_fmin_grad / fmin_grad", "-> X@GRAD Y@GRAD", wins="le")
def extreme_grad(
    g: GraphBuilder, op: Context, x: Value, y: Value, out_grad: Value, *, wins: str, axis: int = -1
) -> tuple[Value, Value]:
    """A tie goes to `x` in fmax and fmin. Otherwise it is shared, or in older releases goes to `y`."""
    a, b = aligned(g, x, y, axis)
    first = g.elementwise(wins, a, b)
    share = g.cast(g.elementwise("or", first, is_nan(g, b)) if wins in ("ge", "le") else first, out_grad.dtype)
    if wins in ("gt", "lt") and op.version >= FIRST_WITH_NEW_TIES:
        share = g.where(g.elementwise("eq", a, b), 0.5, share)
    da, db = unbroadcast(g, g.mul(out_grad, share), a.shape), unbroadcast(g, g.mul(out_grad, g.sub(1, share)), b.shape)
    return g.reshape(da, x.shape), g.reshape(db, y.shape)


def _kept(g: GraphBuilder, reduced: Value, x: Value, axes: Sequence[int]) -> Value:
    """A reduction of `x`, or its gradient, shaped to broadcast against `x`."""
    return g.reshape(reduced, (1 if axis in axes else dim for axis, dim in enumerate(x.shape)))


@paddle_op("reduce_max_grad reduce_min_grad / max_grad min_grad", _REDUCED)
@paddle_op("reduce_amax_grad reduce_amin_grad / amax_grad amin_grad", _REDUCED, shares_ties=True)
def reduce_extreme_grad(
    g: GraphBuilder,
    op: Context,
    x: Value,
    out: Value,
    out_grad: Value,
    *,
    axis: Sequence[int] = (),
    reduce_all: bool = False,
    shares_ties: bool = False,
) -> Value:
    axes = reduced_axes(x, axis, reduce_all)
    is_extreme, dy = g.elementwise("eq", x, _kept(g, out, x, axes)), _kept(g, out_grad, x, axes)
    if shares_ties or op.version >= FIRST_WITH_NEW_TIES:
        dy = g.div(dy, g.reduce("sum", g.cast(is_extreme, dy.dtype), axes, keep=True))
    return g.where(is_extreme, dy, 0)


@paddle_op("top_k_grad top_k_v2_grad kthvalue_grad / topk_grad kthvalue_grad", f"x indices out_grad _ {_ORDER} {_BY_X}")
@paddle_op("argsort_grad", f"indices x out_grad {_ORDER} {_BY_X}")
def ranking_grad(g: GraphBuilder, x: Value, indices: Value, out_grad: Value, *, axis: int = -1) -> Value:
    rows = g.with_rank(x, max(x.rank, 1))
    axis = normal_axis(axis, rows.rank)
    shape = indices.shape if indices.rank == rows.rank else rows.type.with_dim(axis, 1).shape
    dx = g.apply(ScatterElements(axis), zeros_like(g, rows), g.reshape(indices, shape), g.reshape(out_grad, shape))
    return g.reshape(dx, x.shape)


@paddle_op("p_norm_grad", f"_=keepdim|epsilon {_BY_X}")
def p_norm_grad(
    g: GraphBuilder,
    x: Value,
    out: Value,
    out_grad: Value,
    *,
    porder: float = 2.0,
    axis: Sequence[int] = (-1,),
    asvector: bool = False,
) -> Value:
    """Where the norm is 0, so is the gradient."""
    axes = reduced_axes(x, axis, asvector)
    norm, dy, size = _kept(g, out, x, axes), _kept(g, out_grad, x, axes), g.elementwise("abs", x)
    if porder == 0:
        return zeros_like(g, x)
    if math.isinf(porder):
        slope = g.cast(g.elementwise("eq", size, norm), x.dtype)
    else:
        slope = g.elementwise("pow", g.div(size, norm), porder - 1)
    return g.where(g.elementwise("eq", x, 0), 0, g.mul(g.mul(dy, slope), g.elementwise("sign", x)))


@paddle_op("dist_grad", "x y _ out_grad _=Out -> X@GRAD Y@GRAD")
def distance_grad(g: GraphBuilder, x: Value, y: Value, out_grad: Value, *, p: float = 2.0) -> tuple[Value, Value]:
    gap = g.sub(x, y)
    dx = p_norm_grad(g, gap, vector_norm(g, gap, p, range(gap.rank)), out_grad, porder=p, asvector=True)
    return unbroadcast(g, dx, x.shape), unbroadcast(g, g.elementwise("neg", dx), y.shape)
