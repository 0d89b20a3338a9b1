"""The table of rules, and how to write one. A rule builds one op's meaning in the IR:

    @onnx_op("Softmax", since=13)
    def softmax(g: GraphBuilder, x: Value, *, axis: int = -1) -> Value: ...

It serves from the opset `since` until the op's next rule takes over. `onnx_op` takes several names, with spaces
between. `ignores` names attributes that do not change the result, and any other keyword replaces one of the rule's
defaults, so that one rule can serve a family of ops.

**Parameters** before the `*` take the inputs in order. Any parameter without an input takes the attribute of its name,
in snake case: `transA` is `trans_a`. So one rule serves an op whose attribute has become an input. An input or an
attribute that the rule does not name makes the op unsupported. With `| None`, an absent one is None.

**Annotations** say what a parameter arrives as, whether the file has an attribute or a tensor:

    Value                       a tensor. `*parts: Value` takes all that are left.
    Dim, list[Dim]              sizes: symbolic if need be, and read during the run if they depend on data.
    int, float, bool, lists of  numbers on which the graph's form depends, such as axes. Those that come from small
      them, np.ndarray          inputs cost a plan for each value, and those that depend on other data are refused.
    str, list[str], Literal     text. What a `Literal` does not list is refused.
    np.dtype                    from a code. 0 counts as absent. Make bfloat16 with `g.cast`, which rounds.
    Graph, Item, Any            a subgraph; a tensor, a sequence or an empty optional; whatever the file has.
    Context                     the opset and the outputs that are wanted, and running subgraphs.
    RandomState                 the scope's random state, for `Draws`. The op counts as writing it, unless it
                                passes the test given as `inert=`.

Annotations must be types and not text, so a module of rules has no `from __future__ import annotations`.

**Results** are one value or a tuple. Build them all, since unread ones are pruned. One that is None, or left off the
end, is refused only if the file asks for it. Half precision is dealt with for you: see `halves`.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, TypeVar

from oarlock.errors import ShapeError, UnsupportedError
from oarlock.formats.onnx.records import Node, Opaque
from oarlock.importers.onnx.arguments import Context, Item, RandomState, converter, is_optional
from oarlock.ir.builder import GraphBuilder

Function = TypeVar("Function", bound=Callable[..., Any])

OLDEST_OPSET, NEWEST_OPSET = 7, 29

_SUPPLIED = (Context, RandomState)


@dataclass(frozen=True)
class Rule:
    function: Callable[..., Any]
    since: int = 0
    ignored: frozenset[str] = frozenset()
    defaults: Mapping[str, Any] = field(default_factory=dict)
    inert: Callable[[Node], bool] | None = None

    @cached_property
    def parameters(self) -> dict[str, inspect.Parameter]:
        return dict(list(inspect.signature(self.function).parameters.items())[1:])

    def draws(self, node: Node) -> bool:
        takes_state = any(p.annotation is RandomState for p in self.parameters.values())
        return takes_state and not (self.inert and self.inert(node))

    def problem(self, node: Node) -> str:
        """Why the rule cannot serve `node`, as far as that shows before anything is built."""
        if unknown := [name for name in node.attributes if name not in self.ignored and not self._taker(name)]:
            return f"it has the unknown attributes {unknown}"
        if not self._rest and any(node.inputs[len(self._operands) :]):
            return f"it has {len(node.inputs)} inputs, but at most {len(self._operands)} are known"
        opaque = (item.description for item in node.attributes.values() if isinstance(item, Opaque))
        return next((f"it has {description}" for description in opaque), "")

    def apply(self, g: GraphBuilder, context: Context, inputs: Sequence[Item]) -> tuple[Item, ...]:
        given = {self._taker(name): item for name, item in context.node.attributes.items()}
        given |= {name: item for name, item in zip(self._operands, inputs) if item is not None}
        ordered, named = [], {}
        try:
            for name, parameter in self.parameters.items():
                if parameter is self._rest:
                    ordered += [self._argument(g, context, parameter, item) for item in inputs[len(self._operands) :]]
                elif parameter.kind is parameter.KEYWORD_ONLY:
                    named[name] = self._argument(g, context, parameter, given.get(name))
                else:
                    ordered.append(self._argument(g, context, parameter, given.get(name)))
            results = self.function(g, *ordered, **named)
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:  # ONNX's checker would refuse these.
            raise ShapeError(f"its arguments do not fit together ({error})") from error
        return results if isinstance(results, tuple) else (results,)

    @cached_property
    def _operands(self) -> list[str]:
        positional = (p for p in self.parameters.values() if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD))
        return [p.name for p in positional if p.annotation not in _SUPPLIED]

    @cached_property
    def _rest(self) -> inspect.Parameter | None:
        return next((p for p in self.parameters.values() if p.kind is p.VAR_POSITIONAL), None)

    def _taker(self, attribute: str) -> str:
        return next((name for name in (attribute, _snake_case(attribute)) if name in self.parameters), "")

    def _argument(self, g: GraphBuilder, context: Context, parameter: inspect.Parameter, item: Any) -> Any:
        kind = parameter.annotation
        if kind in _SUPPLIED:
            return context if kind is Context else context.random_state
        try:
            if item is not None and (argument := converter(kind)(g, item)) is not None:
                return argument
        except (ShapeError, UnsupportedError) as error:
            raise type(error)(f"{parameter.name!r}: {error}") from None
        default = self.defaults.get(parameter.name, parameter.default)
        if default is parameter.empty and not is_optional(kind):
            raise ShapeError(f"it lacks {parameter.name!r}")
        return None if default is parameter.empty else default


RULES: dict[str, list[Rule]] = {}  # The newest first. Outside the default domain, a name is "domain.op".
CUSTOM_RULES: dict[str, Rule] = {}  # Users' own, by either name. They serve the ops that `RULES` lacks.


def onnx_op(
    names: str, /, *, since: int = 0, ignores: str = "", inert: Callable[[Node], bool] | None = None, **defaults: Any
) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        for name in names.split():
            rules = RULES.setdefault(name, [])
            assert all(rule.since != since for rule in rules), f"{name} has two rules"
            rules.append(Rule(function, since, frozenset(ignores.split()), defaults, inert))
            rules.sort(key=lambda rule: -rule.since)
        return function

    return register


def full_name(node: Node) -> str:
    return f"{node.domain}.{node.op_type}" if node.domain else node.op_type


def rule_for(node: Node) -> Rule | None:
    if (name := full_name(node)) not in RULES:
        return CUSTOM_RULES.get(name) or CUSTOM_RULES.get(node.op_type)
    return next((rule for rule in RULES[name] if rule.since <= node.opset), None)


def draws(node: Node) -> bool:
    """Whether it may draw random numbers, itself or in its subgraphs."""
    nodes = (node, *(inner for graph in node.graphs for inner in graph.walk()))
    return any((rule := rule_for(each)) and rule.draws(each) for each in nodes)


@cache
def _snake_case(name: str) -> str:
    return re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower()
