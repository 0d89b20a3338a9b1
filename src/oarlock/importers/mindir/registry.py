"""The table of rules. A rule is a function from a builder and an operator's arguments to its result.

    @mindir_op("Softmax")
    def softmax(g: GraphBuilder, x: Value, axis: int = -1) -> Value: ...

Inputs fill the parameters in order, and attributes fill the rest by name. So one rule serves every release, though
2.x has turned most attributes into trailing inputs. Each argument is converted to what its annotation asks for.

A rule that changes variables, as an optimizer does, names their parameters in `sets`, and gives its result followed by
their new values. One that draws random numbers takes `*, random_state: Any`. `inert` tests the constant arguments, by
name: where it holds, the rule does neither, and gives only its result.

Annotations must be types and not text, so a module of rules has no `from __future__ import annotations`.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from oarlock.errors import ShapeError, UnsupportedError
from oarlock.importers.mindir.arguments import CONVERTERS, OPTIONAL
from oarlock.ir.builder import GraphBuilder

Function = TypeVar("Function", bound=Callable[..., Any])

_SYNONYMS = {"data_format": "format"}
_HARMLESS = frozenset(
    """input_names output_names primitive_target cust_aicpu variable_length_inputs dyn_input_sizes io_format is_load
    IsFeatureMapOutput IsFeatureMapInputList side_effect_mem side_effect_io side_effect_propagate side_effect_hidden
    in_strategy out_strategy strategy gen_strategy stage segment recompute recompute_comm_op slice_activation
    dynamic_shape_depends is_dynamic_shape input_is_dynamic_shape output_is_dynamic_shape groups_num T
    strided_slice_flag interleave_num micro_interleaved_add_flag""".split()  # noqa: SIM905
)


@dataclass(frozen=True)
class Rule:
    function: Callable[..., Any]
    ignored: frozenset[str] = frozenset()  # Attributes that repeat others, or do not change the result.
    writes: bool = False  # The result replaces the contents of the first input.
    is_view: bool = False  # The result shares the first input's memory.
    sets: tuple[str, ...] = ()
    inert: Callable[[Mapping[str, Any]], bool] | None = None

    @cached_property
    def parameters(self) -> dict[str, inspect.Parameter]:
        return dict(list(inspect.signature(self.function).parameters.items())[1:])

    def effects(self, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> tuple[list[int], bool]:
        """The places of the inputs that it sets, and whether it draws."""
        if self.inert and self.inert({**dict(zip(self.parameters, inputs)), **attributes}):
            return [], False
        return [list(self.parameters).index(name) for name in self.sets], "random_state" in self.parameters

    def unknown(self, attributes: Mapping[str, Any]) -> list[str]:
        known = self.parameters, self.ignored, _HARMLESS
        return [name for name in attributes if not any(_SYNONYMS.get(name, name) in names for names in known)]

    def apply(self, g: GraphBuilder, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> Any:
        if unknown := self.unknown(attributes):
            raise UnsupportedError(f"it has the unknown attributes {unknown}")
        positional = [p for p in self.parameters.values() if p.kind is not p.KEYWORD_ONLY]
        if positional[-1].kind is inspect.Parameter.VAR_POSITIONAL:
            positional += positional[-1:] * (len(inputs) - len(positional))
        if len(inputs) > len(positional):
            raise UnsupportedError(f"it has {len(inputs)} inputs, but at most {len(positional)} are known")
        named = {_SYNONYMS[name]: attributes[name] for name in _SYNONYMS if name in attributes} | dict(attributes)
        filled = {parameter.name for parameter in positional[: len(inputs)]}
        unfilled = [parameter for parameter in self.parameters.values() if parameter.name not in filled]
        try:
            arguments = [_converted(g, parameter, item) for parameter, item in zip(positional, inputs)]
            return self.function(g, *arguments, **{p.name: _converted(g, p, named.get(p.name)) for p in unfilled})
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:  # MindSpore would not export these.
            raise ShapeError(f"its arguments do not fit together ({error})") from error


RULES: dict[str, Rule] = {}


def mindir_op(
    names: str,
    ignores: str = "",
    writes: str = "",
    sets: str = "",
    inert: Callable[[Mapping[str, Any]], bool] | None = None,
) -> Callable[[Function], Function]:
    """Registers a rule for each of `names`, and for each of `writes` as its in-place form. Spaces separate names."""

    def register(function: Function) -> Function:
        for name in (*names.split(), *writes.split()):
            assert name not in RULES, f"{name} has two rules"
            in_place, is_view = name in writes.split(), name.endswith("View")
            RULES[name] = Rule(function, frozenset(ignores.split()), in_place, is_view, tuple(sets.split()), inert)
        return function

    return register


def _converted(g: GraphBuilder, parameter: inspect.Parameter, item: Any) -> Any:
    """`None` means that the argument was left out."""
    kind = parameter.annotation
    if item is None and parameter.default is not parameter.empty:
        return parameter.default
    if item is None and kind in OPTIONAL:
        return None
    try:
        return (CONVERTERS.get(kind) or OPTIONAL[kind])(g, item)
    except (ShapeError, UnsupportedError) as error:
        raise type(error)(f"argument {parameter.name!r}: {error}") from None
