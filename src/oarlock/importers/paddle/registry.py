"""The table of rules, and how to write one.

A rule builds one op's meaning in the IR, for both formats. Its decorators say what each format calls things:

    @legacy("top_k_v2", "k=K _=sorted -> Out Indices")
    @pir("topk", "x k _=sorted")
    def topk(g: GraphBuilder, x: Value, *, k: Dim = 1, axis: int = -1, largest: bool = True) -> tuple[Value, Value]:

`legacy` is for ProgramDesc, and `paddle_op("elementwise_add / add")` is both at once. Each takes several names, with
spaces between. Their keyword arguments replace the rule's defaults, so that one rule can serve a family of ops.
Rules live in `rules/`, in modules that `families` lists.

**Parameters** take the input slot or the attribute of their own name. Slots also match in snake case: `X` is `x`,
`LearningRate` is `learning_rate`, `Out@GRAD` is `out_grad`. The text before the arrow adds to that:

    x k           names PIR's operands in order, with `_` for one that is not needed.
                  With no such names, the operands are the parameters before the `*`.
    size=A|B      `size` takes the first of these slots and attributes that is present, and lastly `size` itself.
    _=A|B         these slots and attributes do not change the result.

Any other slot or attribute makes the op unsupported, unless `matching` knows it to be harmless.

**Annotations** say what a parameter arrives as, whether the file has an attribute, a tensor or a list of scalars:

    Value, list[Value]      tensors. An absent list is empty; `list[Value | None]` admits gaps (`@EMPTY@`).
    Contents                whatever a variable holds: a tensor, a tensor array, or None if it is unset or empty.
    Sequences               a tensor with offsets (LoD) that fit it. `LodTensor` has whatever offsets there are.
    Dim, list[Dim]          sizes, symbolic if need be.
    int, list[int]          numbers on which the graph's form depends, such as axes.
    Operand                 a number, or if it depends on data a 0-D tensor, of any dtype: see `common.scalar`.
    float, bool, str, list[float], Literal[...] or an alias of one, Any
    np.dtype                from a code or a name. -1 and "Undefined" count as absent.
    Context                 the producer's version, and which results are wanted.
    RandomState             the scope's random state. The op then counts as writing it.

With `| None`, an absent one is None. Annotations must be types and not text, so a module of rules has no
`from __future__ import annotations`.

**Results** are one value or a tuple, in PIR's order; a list result is a Python list. Build them all, since unread ones
are pruned. One that is None, or left off the end, is an error only if something reads it. The text after the arrow is

    for `legacy`    the output slots in that order, with `_` for a result that has none. The default is `Out`.
                    They match in snake case too.
                    `XShape` needs no mention: it holds the op's `X`, so a gradient takes `x=XShape` for its shape.
    for `pir`       the operand that each result overwrites, or `_`, as in "param grad velocity -> param velocity".
                    `foo_` needs no mention if it is `foo` overwriting its first operand.

So an optimizer just returns the new values. An op that changes state only in training, as batch norm and dropout do,
gives `inert=`, a test of its attributes: where that holds, it must draw nothing and it overwrites none of its inputs.
A result that is a `LodTensor` has its offsets. For a plain one, `sharing` says which operand's it takes, if any.
A scalar that an older Paddle gave the shape [1] is reshaped for you.
"""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property, reduce
from types import NoneType, UnionType
from typing import Any, Literal, TypeAlias, TypeVar, Union, get_args, get_origin

from oarlock.formats.paddle.program import Format
from oarlock.immutable import immutable

Rule = TypeVar("Rule", bound=Callable[..., Any])
Test: TypeAlias = Callable[[Mapping[str, Any]], bool]

REQUIRED = inspect.Parameter.empty


class Supplied:
    """The base of the arguments that do not come from the file."""

    is_random = False  # A rule that takes it draws random numbers.


@immutable
class Form:
    """A parameter's annotation, taken apart. `list[int] | None` is an optional list whose element is `int`."""

    element: Any
    is_list: bool
    is_optional: bool
    has_gaps: bool  # Elements of the list may be None.
    choices: tuple[Any, ...]  # If the element is a `Literal`.
    is_supplied: bool


@cache
def _form_of(annotation: Any) -> Form:
    if isinstance(annotation, str):
        raise TypeError(f"a rule's annotation is the text {annotation!r}; its module must not postpone annotations")
    whole, is_optional = _without_none(annotation)
    is_list = get_origin(whole) in (list, Sequence)
    element, has_gaps = _without_none(get_args(whole)[0]) if is_list else (whole, False)
    choices = get_args(element) if get_origin(element) is Literal else ()
    is_supplied = isinstance(element, type) and issubclass(element, Supplied)
    return Form(element, is_list, is_optional, has_gaps, choices, is_supplied)


def _without_none(annotation: Any) -> tuple[Any, bool]:
    """The annotation less any `| None`, and whether it had one."""
    members = get_args(annotation) if get_origin(annotation) in (UnionType, Union) else ()
    if NoneType not in members:
        return annotation, False
    return reduce(operator.or_, [member for member in members if member is not NoneType]), True


@immutable
class Parameter:
    name: str
    form: Form
    sources: tuple[str, ...]  # Slots and attributes, in order of preference.
    default: Any


@immutable
class Signature:
    """How one op type of one format calls a rule. Its text is parsed when a file first uses the op."""

    rule: Callable[..., Any]
    text: str
    defaults: Mapping[str, Any]
    inert: Test | None

    @cached_property
    def results(self) -> tuple[str, ...]:
        return tuple(self.text.partition("->")[2].split())

    @cached_property
    def operands(self) -> tuple[str, ...]:
        named = tuple(word for word in self._words if "=" not in word)
        positional = (p for p in self._declared if p.kind != p.KEYWORD_ONLY and not _form_of(p.annotation).is_supplied)
        return named or tuple(parameter.name for parameter in positional)

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        return tuple(
            Parameter(p.name, _form_of(p.annotation), self._sources(p.name), self.defaults.get(p.name, p.default))
            for p in self._declared
        )

    @cached_property
    def known(self) -> frozenset[str]:
        """Every slot and attribute that is handled or ignored."""
        return frozenset([*self._sources("_"), *(name for p in self.parameters for name in p.sources)])

    @cached_property
    def draws(self) -> bool:
        return any(p.form.is_supplied and p.form.element.is_random for p in self.parameters)

    @cached_property
    def _words(self) -> list[str]:
        return self.text.partition("->")[0].split()

    @cached_property
    def _declared(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.rule).parameters.values())[1:]

    def _sources(self, name: str) -> tuple[str, ...]:
        pairs = (word.split("=") for word in self._words if "=" in word)
        return *(alias for target, aliases in pairs if target == name for alias in aliases.split("|")), name


SIGNATURES: dict[Format, dict[str, Signature]] = {"ProgramDesc": {}, "PIR": {}}


def legacy(names: str, text: str = "", /, *, inert: Test | None = None, **defaults: Any) -> Callable[[Rule], Rule]:
    return _registering("ProgramDesc", names, text if "->" in text else f"{text} -> Out", defaults, inert)


def pir(names: str, text: str = "", /, *, inert: Test | None = None, **defaults: Any) -> Callable[[Rule], Rule]:
    return _registering("PIR", names, text, defaults, inert)


def paddle_op(names: str, text: str = "", /, *, inert: Test | None = None, **defaults: Any) -> Callable[[Rule], Rule]:
    """`names` is "legacy names / PIR names", or names that both use. Only `legacy` sees what follows an arrow."""
    old, _, new = names.partition("/")
    as_legacy = legacy(old, text, inert=inert, **defaults)
    as_pir = pir(new or old, text.partition("->")[0], inert=inert, **defaults)
    return lambda rule: as_legacy(as_pir(rule))


def _registering(
    format_: Format, names: str, text: str, defaults: Mapping[str, Any], inert: Test | None
) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        for name in names.split():
            if name in SIGNATURES[format_]:
                raise ValueError(f"the {format_} op {name} already has a rule")
            SIGNATURES[format_][name] = Signature(rule, text, defaults, inert)
        return rule

    return register
