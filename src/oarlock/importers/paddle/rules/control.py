"""Copies, branches, loops and tensor arrays."""

from collections.abc import Sequence

from oarlock.errors import ShapeError, UnsupportedError
from oarlock.importers.paddle import carrying
from oarlock.importers.paddle.arguments import Contents
from oarlock.importers.paddle.frame import Context
from oarlock.importers.paddle.lod import NO_LOD, Carried, LodTensor
from oarlock.importers.paddle.matching import Body, MatchedOp
from oarlock.importers.paddle.registry import legacy, paddle_op, pir
from oarlock.importers.paddle.rules.slicing import BOUNDS, backward_end
from oarlock.ir import dims, flow
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.dims import UNBOUNDED, Dim
from oarlock.ir.graph import Value
from oarlock.ir.ops.control import Check, ListRemove, ListSlice
from oarlock.ir.types import BOOL, INT64
from oarlock.limits import DEEPEST_LOOPS

_PRINTED = "|".join(f"print_tensor_{detail}" for detail in ("name", "type", "shape", "layout", "lod"))

Results = list[LodTensor | None]


@paddle_op("assign share_data")
@legacy("rnn_memory_helper", "_=dtype")
@paddle_op("memcpy memcpy_d2h memcpy_h2d", "_=dst_place_type")
@pir("assign_out_", "x output _=output -> output")
@pir("assign_array memcpy_d2h_multi_io", "_=dst_place_type")
def assign(g: GraphBuilder, x: Contents) -> Contents:
    return x


@paddle_op("print", f"x=In _=first_n|message|summarize|print_phase|is_forward|{_PRINTED}")
def print_(g: GraphBuilder, x: Contents) -> Contents:
    """A library does not print."""
    return x


@legacy("assert", "condition=Cond _=Data|summarize ->")
@pir("assert", "condition _ _=summarize")
def assert_(g: GraphBuilder, condition: Value) -> None:
    g.emit(Check("an assertion in the model does not hold for this input"), [g.cast(condition, BOOL)])


@legacy("conditional_block conditional_block_infer", "condition=Cond _=Input|skip_eager_deletion_vars ->")
def conditional_block(g: GraphBuilder, op: Context, condition: Value, *, is_scalar_condition: bool = False) -> None:
    (body,) = op.matched.bodies
    if not is_scalar_condition:  # Runs unless the tensor is empty.
        condition = g.elementwise("gt", g.size_tensor(condition.size), 0)
    _branch(g, op, condition, body, None)


@pir("if")
def if_(g: GraphBuilder, op: Context, condition: Value) -> Results:
    then, otherwise = op.matched.bodies
    return _branch(g, op, condition, then, otherwise)


def _branch(g: GraphBuilder, op: Context, condition: Value, then: Body, otherwise: Body | None) -> Results:
    """Gives the bodies' results, and sets the outer variables that they write."""
    names = list(dict.fromkeys(then.writes + (otherwise.writes if otherwise else ())))

    def side(body: Body | None) -> carrying.Branch:
        def build(region: GraphBuilder) -> list[Carried]:
            after = op.frame.enter(region, body) if body else op.frame
            return [after.carried(name) for name in (*names, *(body.block.results if body else ()))]

        return build

    results = carrying.branch(g, condition, side(then), side(otherwise))
    return _settle(op, names, results[: len(names)], results[len(names) :])


def _settle(op: Context, names: Sequence[str], written: Sequence[Carried], results: Sequence[Carried]) -> Results:
    """Sets the outer variables that a body wrote, and gives the op's own results."""
    for name, (value, lod) in zip(names, written, strict=True):
        op.frame.assign(name, value, lod)
    return [LodTensor(value, lod) if value else None for value, lod in results]


@legacy("select_input")
def select_input(g: GraphBuilder, op: Context, x: list[Contents], mask: Value) -> Results:
    return _settle(op, (), (), _selected(g, _operands(op, "x"), mask))


def _selected(g: GraphBuilder, choices: Sequence[Carried], mask: Value) -> list[Carried]:
    first, *rest = choices
    if not rest:
        return [first]
    is_first = g.elementwise("eq", mask, 0)
    return carrying.branch(g, is_first, lambda _: [first], lambda inner: _selected(inner, rest, inner.sub(mask, 1)))


def _operands(op: Context, parameter: str) -> list[Carried]:
    return [op.frame.carried(name) for name in op.matched.inputs.get(parameter, ())]


@legacy("while", "condition=Condition _=X|skip_eager_deletion_vars ->")
def legacy_while(g: GraphBuilder, op: Context, condition: Value) -> None:
    _loop(g, op, condition, [], op.matched.inputs["condition"])


@pir("while")
def while_(g: GraphBuilder, op: Context, condition: Value, state: list[Contents]) -> Results:
    return _loop(g, op, condition, _operands(op, "state"), op.matched.bodies[0].block.results)


def _loop(g: GraphBuilder, op: Context, condition: Value, arguments: list[Carried], yielded: Sequence[str]) -> Results:
    """`yielded` names the next condition and arguments. The outer variables that the body writes are state too."""
    body = _loop_body(op)

    def turn(region: GraphBuilder, state: Sequence[Carried]) -> tuple[Value, Sequence[Carried]]:
        after = op.frame.enter(region, body, (*body.block.arguments, *body.writes), state)
        (again, _), *state = map(after.carried, (*yielded, *body.writes))
        if again is None:
            raise ShapeError("the loop's body sets no condition")
        return again, state

    results = carrying.loop(g, condition, [*arguments, *map(op.frame.carried, body.writes)], turn)
    return _settle(op, body.writes, results[len(arguments) :], results[: len(arguments)])


@legacy("recurrent", "_=parameters|states|ex_states|has_states|is_train|skip_eager_deletion_vars -> outputs")
def static_rnn(
    g: GraphBuilder, op: Context, inputs: list[Value], initial_states: list[Value], *, reverse: bool = False
) -> list[Value]:
    """A turn takes a step of each input and the states, and gives the next states and a step of each output."""
    body, steps, count = _loop_body(op), inputs[0].shape[0], len(initial_states)
    for x in inputs[1:]:
        is_as_long = g.elementwise("eq", g.size_tensor(x.shape[0]), steps)
        g.emit(Check("its inputs differ in their number of steps"), [is_as_long])
    g.emit(Check("its inputs have no steps"), [g.elementwise("gt", g.size_tensor(steps), 0)])
    inputs = [g.flip(x, [0]) if reverse else x for x in inputs]
    names, outputs = body.block.arguments, body.block.results[count:]

    def turn(region: GraphBuilder, state: flow.Values) -> tuple[Value, flow.Values]:
        step, *state = state
        assert step
        arrays, carried = state[: len(outputs)], state[len(outputs) :]
        given = [*(region.gather(x, step, 0) for x in inputs), *carried]
        after = op.frame.enter(region, body, (*names, *body.writes), [(x, NO_LOD) for x in given])
        arrays = [flow.list_write(region, array, step, after.tensor(name)) for array, name in zip(arrays, outputs)]
        step = region.add(step, 1)
        carried = [after[name] for name in (*body.block.results[:count], *body.writes)]
        return region.elementwise("lt", step, steps), [step, *arrays, *carried]

    first = [g.constant(0, INT64), *[None] * len(outputs), *initial_states, *(op.frame[name] for name in body.writes)]
    _, *last = flow.loop(g, g.constant(True), first, turn)
    op.frame.update(body.writes, last[len(outputs) + count :])
    stacked = (flow.list_join(g, _filled(array), 0, stack=True) for array in last[: len(outputs)])
    return [g.flip(y, [0]) if reverse else y for y in stacked]


def _loop_body(op: Context) -> Body:
    (body,) = op.matched.bodies
    if _loop_depth(op.matched) > DEEPEST_LOOPS:
        raise UnsupportedError(f"it nests loops more than {DEEPEST_LOOPS} deep")
    return body


def _loop_depth(op: MatchedOp) -> int:
    inner = (_loop_depth(inner) for body in op.bodies for inner in body.ops if inner.bodies)
    return (op.origin.type in ("while", "recurrent")) + max(inner, default=0)


@pir("create_array", "_=dtype")
def create_array(g: GraphBuilder) -> None:
    return None


@legacy("write_to_array")
@pir("array_write_")
def array_write(g: GraphBuilder, array: Contents, x: Value, i: Value) -> Value:
    return flow.list_write(g, array, i, x)


@legacy("read_from_array", "array=X _=X_W")
@pir("array_read")
def array_read(g: GraphBuilder, array: Contents, i: Value) -> Value:
    return flow.list_read(g, _filled(array), i)


@paddle_op(
    "slice_array_dense",
    "starts=StartsTensor|StartsTensorList _=ends|EndsTensor|EndsTensorList|axes _=decrease_axis|infer_flags",
)
def array_element(g: GraphBuilder, input: Contents, starts: Dim) -> Value:
    return array_read(g, input, g.size_tensor(starts))


@paddle_op(
    "slice_array",
    f"input starts ends {BOUNDS} strides=StridesTensor|StridesTensorList _=axes|decrease_axis|infer_flags",
)
def array_slice(g: GraphBuilder, op: Context, input: Contents, starts: Dim, ends: Dim, *, strides: Dim = 1) -> Contents:
    if input is None:
        return None
    (length,) = g.sizes(flow.list_length(g, input))
    stop = dims.if_negative(strides, backward_end(op, True, ends, length), ends)
    return g.apply(ListSlice(), input, *map(g.size_tensor, (starts, stop, strides)))


@legacy("reverse_array", "_=axis")
def array_reverse(g: GraphBuilder, x: Contents) -> Contents:
    return x and g.apply(ListSlice(), x, *map(g.size_tensor, (-1, -UNBOUNDED, -1)))


@pir("array_pop", "-> array")
def array_pop(g: GraphBuilder, array: Contents, *, index: int = -1) -> tuple[Value, Value]:
    items = _filled(array)
    return g.apply(ListRemove(index), items), flow.list_read(g, items, g.constant(index))


@paddle_op("lod_array_length / array_length")
def array_length(g: GraphBuilder, x: Contents) -> Value:
    return g.reshape(flow.list_length(g, x), [1])


@paddle_op("tensor_array_to_tensor / array_to_tensor")
def array_to_tensor(g: GraphBuilder, x: Contents, *, axis: int = 0, use_stack: bool = False) -> Value:
    return flow.list_join(g, _filled(x), axis, use_stack)


def _filled(array: Contents) -> Value:
    if array is None:
        raise ShapeError("nothing has been written to its tensor array")
    return array
