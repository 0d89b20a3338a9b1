"""Derivatives of branches and loops."""

from __future__ import annotations

from collections.abc import Sequence

from oarlock.autodiff.activity import varying_in
from oarlock.autodiff.registry import Applied, joint_derivative
from oarlock.autodiff.tape import gradient_dtype, pull_back, shaped_like, sweep, zeros_like
from oarlock.immutable import immutable
from oarlock.ir import flow
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.dims import Dim, Symbol, symbols_in
from oarlock.ir.graph import Graph, Value
from oarlock.ir.ops.control import If, While
from oarlock.ir.replay import Replay
from oarlock.ir.types import ListType, TensorType


@joint_derivative(If)
def _if(g: GraphBuilder, op: If, at: Applied) -> list[Value | None]:
    """The branch that was taken runs again, and then backward."""
    wanted = [n for n, is_wanted in enumerate(at.is_wanted) if is_wanted]
    seeds = [dy if has_gradient else None for dy, has_gradient in zip(at.gradients, at.has_gradient)]

    def backward(graph: Graph) -> flow.Branch:
        def forward(tape: GraphBuilder, *varied: Value) -> list[Value]:
            operands = dict(enumerate(at.operands)) | dict(zip(wanted, varied))
            return Replay().run(tape, graph, list(operands.values())[1:])

        return lambda region: pull_back(region, forward, [at.operands[n] for n in wanted], seeds)

    return _by_operand(g, at, wanted, flow.branch(g, at.x, *map(backward, op.regions)))


@joint_derivative(While)
def _while(g: GraphBuilder, op: While, at: Applied) -> list[Value | None]:
    """The loop runs again, and each turn pushes what its gradient needs. A second loop pops the turns off."""
    (body,), count, (condition, *operands) = op.regions, len(op.types), at.operands
    turn = _backward_turn(g, op, at)
    unchanged = dict(zip(body.parameters[count:], operands[count:]))
    kept = [x for x in turn.needed if x not in unchanged]

    def forward(region: GraphBuilder, state: flow.Values) -> tuple[Value, flow.Values]:
        (stack, *before), copy = state, Replay()
        again, *after = copy.run(region, body, [*filter(None, before), *operands[count:]], op.symbols)
        sizes = region.size_tensor(copy.renamed(turn.sizes))
        return again, [flow.push(region, stack, [sizes, *(copy[x] for x in kept)]), *after]

    def backward(region: GraphBuilder, state: flow.Values) -> tuple[Value, flow.Values]:
        stack, popped = flow.pop(region, state[0])
        sizes, *values = filter(None, popped)
        copy = Replay(dict(zip(turn.sizes, region.sizes(sizes))))
        found = unchanged | {old: shaped_like(region, x, copy.renamed(old.type)) for old, x in zip(kept, values)}
        after = copy.run(region, turn.graph, [*filter(None, state[1:]), *(found[x] for x in turn.needed)], turn.free)
        return flow.has_frames(region, stack), [stack, *after]

    stack, *_ = flow.loop(g, condition, [None, *operands[:count]], forward)
    last = [at.gradients[n] if n < count else zeros_like(g, operands[n]) for n in turn.carried]
    _, *first = flow.loop(g, flow.has_frames(g, stack), [stack, *last], backward)
    return _by_operand(g, at, [1 + n for n in turn.carried], first)


@immutable
class _Turn:
    """The gradient of one turn of a loop."""

    graph: Graph  # From the gradients after the turn, and then `needed`, to those before it.
    carried: Sequence[int]  # The body's parameters that have a gradient. For those that are no state it is a sum.
    needed: Sequence[Value]  # Of the body.
    sizes: tuple[Symbol, ...]  # The body's symbols that change from turn to turn, as far as `graph` uses them.
    free: set[Dim]  # The symbols in the shapes of the gradients that it is given.


def _backward_turn(g: GraphBuilder, op: While, at: Applied) -> _Turn:
    (body,), count = op.regions, len(op.types)
    varying = varying_in(op, body, at.is_wanted[1:])
    changing = {*op.symbols, *(symbol for node in body.nodes for symbol in node.op.defines)}
    ends = [*body.results[1:], *body.parameters[count:]]
    candidates = {n: x for n, x in enumerate(body.parameters) if x in varying}

    def before_any_size_is_known(x: Value) -> TensorType:
        if isinstance(x.type, ListType):
            return x.type
        return TensorType(gradient_dtype(x), tuple(Symbol() if symbols_in(dim) & changing else dim for dim in x.shape))

    # State that only leads to results without a gradient is left out, since it may pass through ops that have none.
    carried = [n for n in candidates if n >= count or at.has_gradient[n]]
    while True:
        tape = g.region()
        seeds = [tape.parameter(before_any_size_is_known(body.parameters[n])) for n in carried]
        swept = sweep(tape, body.nodes, {}, zip((ends[n] for n in carried), seeds), list(candidates.values()))
        found = dict(zip(candidates, swept))
        if not (more := [n for n, dx in found.items() if dx and n not in carried]):
            break
        carried += more
    graph = tape.finish([found[n] or zeros_like(tape, body.parameters[n]) for n in carried])
    used = symbols_in(
        (*(size for node in graph.nodes for size in node.expressions()), *(x.shape for x in tape.captures))
    )
    free: set[Dim] = {
        dim for n, seed in zip(carried, seeds) for dim in seed.shape if dim not in body.parameters[n].shape
    }
    sizes = tuple(sorted(used & changing, key=lambda symbol: symbol.serial))
    return _Turn(graph, carried, list(tape.captures), sizes, free)


def _by_operand(g: GraphBuilder, at: Applied, numbers: Sequence[int], gradients: flow.Values) -> list[Value | None]:
    found = dict(zip(numbers, gradients))
    wanted = (found.get(n) if is_wanted else None for n, is_wanted in enumerate(at.is_wanted))
    return [dx and shaped_like(g, dx, x.type) for x, dx in zip(at.operands, wanted)]
