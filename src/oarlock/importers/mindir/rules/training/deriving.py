"""Makes the rule of a gradient operator from the rule of its forward operator."""

from __future__ import annotations

from collections.abc import Callable
from inspect import Parameter, Signature
from typing import Any

from oarlock.autodiff import pull_back
from oarlock.importers.mindir.arguments import Dims
from oarlock.importers.mindir.registry import RULES, mindir_op
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Value


def transposed(g: GraphBuilder, linear: Callable[[GraphBuilder, Value], Value], shape: Dims, dy: Value) -> Value:
    """The gradient of a linear function, which depends on its operand's shape alone."""
    return pull_back(g, lambda tape, x: [linear(tape, x)], [g.full(shape, 0, dy.dtype)], [dy])[0]


def derive(names: str, forward: str, layout: str, ignores: str = "", sized: str = "") -> None:
    """`layout` lists the operator's inputs, and after `->` what it gives the gradients by.

    The words are the forward rule's parameters; `dy`, the gradient of its first result; `_`, an input that is not
    needed; and `x.shape`, where only an operand's shape is given. The forward rule's other parameters follow, but
    for `sized`: the size of the resulting image, which is that of `dy`.
    """
    rule = RULES[forward]
    words, varied = (side.split() for side in layout.split("->"))
    shaped = [word.removesuffix(".shape") for word in words if word.endswith(".shape")]

    def parameter(place: int, word: str) -> Parameter:
        name = f"_{place}" if word == "_" else word.removesuffix(".shape")
        kind = Any if word == "_" else Value if word == "dy" else Dims if name in shaped else None
        return Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, annotation=kind or rule.parameters[name].annotation)

    listed = {each.name: each for each in map(parameter, range(len(words)), words)}
    others = [each for name, each in rule.parameters.items() if name not in (*listed, sized)]
    mask = Parameter("output_mask", Parameter.POSITIONAL_OR_KEYWORD, default=(), annotation=Any)  # Pruning sees to it.
    signature = Signature([Parameter("g", Parameter.POSITIONAL_ONLY), *listed.values(), *others, mask])

    def gradient(g: GraphBuilder, /, *arguments: Any, **named: Any) -> Any:
        given = signature.bind(g, *arguments, **named).arguments
        dy = given["dy"]
        operands = {name: dy.shape[2:] if name == sized else given[name] for name in rule.parameters}
        operands |= {name: g.full(given[name], 0, dy.dtype) for name in shaped}
        present = [name for name in varied if operands[name]]

        def result(tape: GraphBuilder, *values: Value) -> list[Value]:
            y = rule.function(tape, **operands | dict(zip(present, values)))
            return [y[0] if isinstance(y, tuple) else y]

        found = dict(zip(present, pull_back(g, result, [operands[name] for name in present], [dy])))
        return tuple(map(found.get, varied)) if len(varied) > 1 else found[varied[0]]

    gradient.__signature__ = signature  # type: ignore[attr-defined]
    mindir_op(names, ignores=" ".join([*rule.ignored, ignores]))(gradient)
