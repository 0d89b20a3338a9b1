"""Derivatives of recurrent layers."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from oarlock.autodiff.products import product_for, rows_of, swapped
from oarlock.autodiff.registry import Applied, joint_derivative
from oarlock.autodiff.tape import pull_back
from oarlock.ir import flow
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Value
from oarlock.ir.ops.gradients import RecurrentGrad
from oarlock.ir.ops.recurrent import GATES, Recurrent


@joint_derivative(Recurrent)
def _recurrent(g: GraphBuilder, op: Recurrent, at: Applied) -> list[Value | None]:
    """The forward pass keeps only its outputs. From those, one large product gives every step's gates again."""
    x, w, bias, lengths, *first = at.operands
    before = _states_before(g, op, at.y, first[0], lengths)
    recurred = g.add(g.matmul(before, w), bias)
    operands = x, before, recurred, swapped(g, w), lengths, at.dy, *first, *at.gradients[1:]
    dx, drecurred, *dfirst = g.apply_all(RecurrentGrad(op), *operands)
    dw = product_for(g, w, swapped(g, rows_of(g, before)), rows_of(g, drecurred))
    return [dx, dw, drecurred, None, *(g.reshape(dh, h.shape) for dh, h in zip(dfirst, first))]


def _states_before(g: GraphBuilder, op: Recurrent, y: Value, first: Value, lengths: Value) -> Value:
    """The h that each step starts from. Past a row's length it does not matter."""
    time, first = y.shape[0], g.reshape(first, (1, *y.shape[1:]))
    if not op.reverse:
        return g.narrow(g.concat([first, y], 0), 0, 0, time)
    following = g.reshape(g.add(g.iota(time, lengths.dtype), 1), (time, 1, 1))
    has_following = g.elementwise("lt", following, g.reshape(lengths, (y.shape[1], 1)))
    return g.where(has_following, g.narrow(g.concat([y, first], 0), 0, 1, time), first)


@joint_derivative(RecurrentGrad)
def _recurrent_gradient(g: GraphBuilder, op: RecurrentGrad, at: Applied) -> list[Value | None]:
    """Second derivatives are rare enough to go through loops of ordinary ops."""
    lengths = at.operands[4]

    def by_loops(tape: GraphBuilder, *floats: Value) -> Sequence[Value]:
        return _gradient_by_loops(tape, op.forward, lengths, *floats)

    found = pull_back(g, by_loops, [*at.operands[:4], *at.operands[5:]], at.gradients)
    return [*found[:4], None, *found[4:]]


def _gradient_by_loops(g: GraphBuilder, op: Recurrent, lengths: Value, *floats: Value) -> Sequence[Value]:
    x, before, recurred, w, dy, *ends = floats
    first, last = ends[: len(ends) // 2], ends[len(ends) // 2 :]
    time, batch = x.shape[:2]
    running = g.elementwise("lt", g.reshape(g.iota(time, lengths.dtype), (time, 1, 1)), g.reshape(lengths, (batch, 1)))

    def forward(g: GraphBuilder, cells: Sequence[Value], rows: Sequence[Value]) -> tuple[Sequence[Value], ...]:
        is_running, *inputs = rows
        return [g.where(is_running, _cell(g, op, *inputs, *cells)[1], cells[0])], cells

    def backward(g: GraphBuilder, after: Sequence[Value], rows: Sequence[Value]) -> tuple[Sequence[Value], ...]:
        is_running, dh, *inputs = rows
        seeds = [g.where(is_running, each, 0) for each in (g.add(after[0], dh), *after[1:])]
        dx, drecurred, *earlier = pull_back(g, lambda tape, *xs: _cell(tape, op, *xs), inputs, seeds)
        earlier[0] = g.add(earlier[0], g.matmul(drecurred, w))
        return [g.where(is_running, new, old) for new, old in zip(earlier, after)], [dx, drecurred]

    rows = [x, recurred, before]
    if op.cell == "lstm":
        rows += scan(g, forward, op.reverse, first[1:], [running, *rows], [before])[1:]
    *dfirst, dx, drecurred = scan(g, backward, not op.reverse, last, [running, dy, *rows], [x, x])
    return [dx, drecurred, *dfirst]


def _cell(g: GraphBuilder, op: Recurrent, x: Value, recurred: Value, h: Value, *cells: Value) -> list[Value]:
    """`Recurrent.step`."""

    def gates(z: Value) -> list[Value]:
        return g.split(z, 1, [h.shape[1]] * GATES[op.cell])

    def gated(gate: Value, z: Value) -> Value:
        return g.mul(g.elementwise("sigmoid", gate), z)

    total = g.add(x, recurred)
    if op.cell == "lstm":
        i, f, candidate, o = gates(total)
        c = g.add(gated(f, cells[0]), gated(i, g.elementwise("tanh", candidate)))
        return [gated(o, g.elementwise("tanh", c)), c]
    if op.cell == "gru":
        r, z, _ = gates(total)
        candidate = g.elementwise("tanh", g.add(gates(x)[2], gated(r, gates(recurred)[2])))
        return [g.add(candidate, gated(z, g.sub(h, candidate)))]
    return [g.elementwise("tanh", total) if op.cell == "tanh" else g.maximum(total, 0)]


def scan(
    g: GraphBuilder,
    step: Callable[..., Sequence[Sequence[Value]]],
    reverse: bool,
    first: Sequence[Value],
    sequences: Sequence[Value],
    like: Sequence[Value],
) -> list[Value]:
    """The last state, and then sequences that are shaped `like` these.

    `step(g, state, rows)` takes one time's row of each sequence, and gives the next state and a row of each result.
    """
    time, count = sequences[0].shape[0], len(first)

    def turn(region: GraphBuilder, state: flow.Values) -> tuple[Value, flow.Values]:
        done, *before = filter(None, state[: 1 + count])
        t = region.sub(time - 1, done) if reverse else done
        after, rows = step(region, before, [region.gather(each, t, 0) for each in sequences])
        lists = [flow.list_write(region, items, t, row) for items, row in zip(state[1 + count :], rows)]
        done = region.add(done, 1)
        return region.elementwise("lt", done, time), [done, *after, *lists]

    zero = g.constant(0)
    _, *ends = flow.loop(g, g.elementwise("lt", zero, time), [zero, *first, *[None] * len(like)], turn)
    joined = (flow.list_join(g, items, 0, stack=True) if items else x for items, x in zip(ends[count:], like))
    return [*filter(None, ends[:count]), *(g.reshape(y, x.shape) for y, x in zip(joined, like))]
