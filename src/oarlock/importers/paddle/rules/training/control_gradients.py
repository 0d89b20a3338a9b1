"""Gradients of branches, loops and tensor arrays. `scopes` says how the forward pass leaves them its values."""

import functools
from collections.abc import Sequence

from oarlock.autodiff.tape import added, element_gradient, zeros_like
from oarlock.errors import ShapeError
from oarlock.importers.paddle.arguments import Contents
from oarlock.importers.paddle.frame import Context, Frame
from oarlock.importers.paddle.lod import NO_LOD
from oarlock.importers.paddle.registry import legacy, paddle_op, pir
from oarlock.ir import flow
from oarlock.ir.builder import GraphBuilder, normal_axis
from oarlock.ir.dims import Dim
from oarlock.ir.graph import Value
from oarlock.ir.ops.list_gradients import ListFull, ListPut, ListSplit
from oarlock.ir.types import INT64, ListType


@pir("cf.stack_create")
def create_stack(g: GraphBuilder) -> None:
    return None


@paddle_op("cf.tuple_push")
def push(g: GraphBuilder, stack: Contents, values: list[Contents]) -> Value:
    return flow.push(g, stack, values)


@pir("cf.tuple_pop")
def pop(g: GraphBuilder, stack: Contents) -> tuple[Value, list[Contents]]:
    return flow.pop(g, stack)


@pir("cf.has_elements")
def has_elements(g: GraphBuilder, stack: Contents) -> Value:
    return flow.has_frames(g, stack)


def _after_block(g: GraphBuilder, op: Context, names: Sequence[str], values: flow.Values) -> Frame:
    return op.frame.enter(g, op.matched.bodies[0], names, [(x, NO_LOD) for x in values])


def _or_zeros(g: GraphBuilder, op: Context, last: flow.Values, x: flow.Values, carried: list[int]) -> list[Contents]:
    """The gradients that are needed, as they are before the block runs."""
    last = last or [None] * len(x)
    is_needed = (bool(name) or n in carried for n, name in enumerate(op.matched.results[0]))
    return [dy or (zeros_like(g, each) if each and needed else None) for dy, each, needed in zip(last, x, is_needed)]


@legacy(
    "conditional_block_grad",
    "condition=Cond x=Input stack=Scope last=Out@GRAD _=skip_eager_deletion_vars -> Input@GRAD",
)
def conditional_block_grad(
    g: GraphBuilder,
    op: Context,
    condition: Value,
    x: list[Contents],
    stack: Contents,
    last: list[Contents],
    *,
    carried: list[int],
    is_scalar_condition: bool = False,
) -> list[Contents]:
    """The gradients of the variables that the branch changes are `carried` through it, or past it."""
    (body,), count = op.matched.bodies, len(x)
    inner, first = body.block.results, _or_zeros(g, op, last, x, carried)
    if not is_scalar_condition:
        condition = g.elementwise("gt", g.size_tensor(condition.size), 0)

    def taken(region: GraphBuilder) -> flow.Values:
        names = [*(inner[n] for n in carried), *body.block.arguments]
        after = _after_block(region, op, names, [*(first[n] for n in carried), *flow.pop(region, stack)[1]])
        gradients = [(after[name] if name else None) or dx for name, dx in zip(inner, first)]
        return [*gradients, *(after[name] for name in body.writes)]

    results = flow.branch(g, condition, taken, lambda _: [*first, *(op.frame[name] for name in body.writes)])
    op.frame.update(body.writes, results[count:])
    return results[:count]


@legacy("while_grad", "stack=StepScopes last=Out@GRAD _=skip_eager_deletion_vars -> X@GRAD")
def while_grad(
    g: GraphBuilder, op: Context, x: list[Contents], stack: Contents, last: list[Contents], *, carried: list[int]
) -> list[Contents]:
    """The gradients of the variables that the loop changes are `carried` from turn to turn. The others' are summed."""
    (body,), count = op.matched.bodies, len(x)
    inner = body.block.results
    names = [*(inner[n] for n in carried), *body.writes, *body.block.arguments]

    def turn(region: GraphBuilder, state: flow.Values) -> tuple[Value, flow.Values]:
        (rest, popped), before, written = flow.pop(region, state[0]), state[1 : 1 + count], state[1 + count :]
        after = _after_block(region, op, names, [*(before[n] for n in carried), *written, *popped])
        gradients = list(before)
        for n, name in enumerate(inner):
            if name and (n in carried or op.matched.results[0][n]) and (share := after[name]):
                total = None if n in carried else before[n]
                gradients[n] = added(region, total, share) if total else share
        return flow.has_frames(region, rest), [rest, *gradients, *(after[name] for name in body.writes)]

    state = [stack, *_or_zeros(g, op, last, x, carried), *(op.frame[name] for name in body.writes)]
    _, *results = flow.loop(g, flow.has_frames(g, stack), state, turn)
    op.frame.update(body.writes, results[count:])
    return results[:count]


@legacy("select_output")
def select_output(g: GraphBuilder, op: Context, x: Contents, mask: Value) -> list[Contents]:
    """Paddle leaves the other outputs unset. Here they are zeros, which is their gradient."""
    if x is None:
        return [None] * op.count()

    def output(n: int) -> Contents:
        is_chosen = g.reshape(g.elementwise("eq", mask, n), ())
        if isinstance(x.type, ListType):
            return flow.branch(g, is_chosen, lambda _: [x], lambda _: [None])[0]
        return g.where(is_chosen, x, 0)

    return [output(n) for n in range(op.count())]


@legacy("write_to_array_grad", "array=X like=X_W")
def array_write_grad(g: GraphBuilder, array: Contents, i: Value, like: Value) -> Value:
    return element_gradient(g, array, i, like) if array else zeros_like(g, like)


@legacy(
    "slice_array_dense_grad",
    "starts=StartsTensor|StartsTensorList _=ends|EndsTensor|EndsTensorList|axes|decrease_axis|infer_flags"
    " -> Input@GRAD",
)
def array_element_grad(g: GraphBuilder, input: Contents, out_grad: Value, starts: Dim) -> Contents:
    index = g.elementwise("mod", g.size_tensor(starts, INT64), flow.list_length(g, input))
    return input and g.apply(ListPut(), g.apply(ListFull(), input), index, out_grad)


@paddle_op("tensor_array_to_tensor_grad / tensor_to_array", "-> X@GRAD")
def array_to_tensor_grad(
    g: GraphBuilder, x: Contents, out_grad: Value, *, axis: int = 0, use_stack: bool = False
) -> Value:
    if x is None:
        raise ShapeError("nothing has been written to its tensor array")
    return g.apply(ListSplit(normal_axis(axis, out_grad.rank), use_stack), out_grad, x)


@pir("create_array_like", "fill=val")
def create_array_like(g: GraphBuilder, array: Contents, *, fill: float = 0.0) -> Contents:
    return array and g.apply(ListFull(fill), array)


@paddle_op("add_n_array")
def add_arrays(g: GraphBuilder, x: list[Contents]) -> Contents:
    arrays = [array for array in x if array]
    return functools.reduce(functools.partial(added, g), arrays) if arrays else None
