"""Makes the rule of `foo_grad` by differentiating the rule of `foo`.

`fallback` does so for any gradient op that has no rule. It needs one that is given all of the forward op's operands.
Where one that only lends its shape is left out, `derive` says what stands in:

    derive("tril_triu / tril triu", "out_grad x=out_grad -> x")

The names are the forward ops', as `paddle_op` takes them. The gradient op inherits their parameters, aliases and
defaults. The text names PIR's operands and adds aliases, as for any rule. After the arrow come the parameters that
have gradients, in PIR's order.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from string import ascii_lowercase, ascii_uppercase
from typing import Any

from oarlock.autodiff import pull_back
from oarlock.autodiff.activity import is_continuous
from oarlock.errors import UnsupportedError
from oarlock.formats.paddle.program import Format, numpy_dtype
from oarlock.importers.paddle.frame import Context, RandomState
from oarlock.importers.paddle.gradient_layouts import LAYOUTS
from oarlock.importers.paddle.lod import LodTensor, Sequences
from oarlock.importers.paddle.registry import SIGNATURES, Signature
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Value

_LAYOUT_OF = {name: layout for layout, names in LAYOUTS.items() for name in names.split()}
_SEEDS = ["out_grad", *(f"out{n}_grad" for n in range(1, len(ascii_uppercase)))]  # The gradient of each result.

# What ProgramDesc's forward ops keep for their gradients. Their rules need not make these.
_KEPT = (
    "out|argmax|median_index|softmax_lse|seed_offset|batch_gate|batch_hidden|batch_cell_pre_act"
    "|batch_reset_hidden_prev|alpha|emission_exps|transition_exps|top_count|objectness_mask|gtmatch_mask|pivots"
)


@lru_cache(1024)
def fallback(format_: Format, type_: str) -> Signature | None:
    name = type_.removesuffix("_grad")
    forward = SIGNATURES[format_].get(name)
    if forward is None or name.endswith("_grad") or not _is_built_in(forward):
        return None
    if format_ == "ProgramDesc":
        tensors = [p.name for p in forward.parameters if p.form.element in (Value, LodTensor, Sequences)]
        return first_order(format_, forward, "", tensors)
    if name not in _LAYOUT_OF:
        return None
    words = dict(zip(ascii_lowercase, forward.operands)) | dict(zip(ascii_uppercase, _SEEDS))
    taken, given = ([words.get(letter, "_") for letter in side.split()] for side in _LAYOUT_OF[name].split("->"))
    return first_order(format_, forward, " ".join(taken), given)


def _is_built_in(signature: Signature) -> bool:
    """A custom op's gradient is for its author to supply."""
    return signature.rule.__module__.startswith("oarlock.importers.paddle.")


def derive(names: str, text: str) -> None:
    words, _, varied = text.partition("->")
    for format_, name in in_each_format(names):
        register(format_, f"{name}_grad", first_order(format_, SIGNATURES[format_][name], words, varied.split()))


def in_each_format(names: str) -> Iterator[tuple[Format, str]]:
    old, separator, new = names.partition("/")
    yield from (("ProgramDesc", name) for name in old.split())
    yield from (("PIR", name) for name in (new if separator else old).split())


def register(format_: Format, name: str, signature: Signature) -> None:
    if SIGNATURES[format_].setdefault(name, signature) is not signature:
        raise ValueError(f"the {format_} op {name} already has a rule")


def first_order(format_: Format, forward: Signature, words: str, varied: Sequence[str]) -> Signature:
    if format_ == "PIR":
        count = max((n + 1 for n, seed in enumerate(_SEEDS) if seed in words.split()), default=1)
        return differentiated(forward, words, _SEEDS[:count], varied)
    outputs = [slot for slot in forward.results if slot != "_"]
    named = ((seed, slot) for seed, slot in zip(_SEEDS, forward.results) if seed != f"{slot.lower()}_grad")
    seeds = " ".join(f"{seed}={slot}@GRAD|{slot.lower()}_grad" for seed, slot in named)
    words = f"{words} {seeds} {_aliases(forward)} x=XShape _={'|'.join([*outputs, _KEPT])}"
    slots = {p.name: [f"{source}@GRAD" for source in p.sources] for p in forward.parameters}
    return differentiated(forward, words, _SEEDS[: len(forward.results)], varied, slots)


def differentiated(
    forward: Signature,
    words: str,
    seeds: Sequence[str],
    varied: Sequence[str],
    slots: Mapping[str, Sequence[str]] | None = None,
) -> Signature:
    """`seeds` are new parameters, for the gradients of `forward`'s results.

    For ProgramDesc, `slots` are those in which each parameter's gradient may be wanted. Each becomes a result.
    """
    text = f"{words} {_aliases(forward)}"
    if slots:
        firsts = [(name, slots[name][0]) for name in varied]  # So the results start as PIR's do.
        results = [*firsts, *((name, slot) for name in varied for slot in slots[name][1:])]
        varied, text = [name for name, _ in results], f"{text} -> {' '.join(slot for _, slot in results)}"
    return Signature(Derived(forward, seeds, varied), text, forward.defaults, None)


def _aliases(signature: Signature) -> str:
    return " ".join(word for word in signature.text.split() if "=" in word)


class Derived:
    """A rule, with the forward rule's parameters and the gradients of its results. It can be derived from in turn."""

    def __init__(self, forward: Signature, seeds: Sequence[str], varied: Sequence[str]) -> None:
        self._forward, self._seeds, self.varied = forward, seeds, varied

    @property
    def __signature__(self) -> inspect.Signature:
        keyword = inspect.Parameter.KEYWORD_ONLY
        inherited = inspect.signature(self._forward.rule).parameters.values()
        return inspect.Signature(
            [
                inspect.Parameter("g", inspect.Parameter.POSITIONAL_ONLY),
                *(p.replace(kind=keyword) for p in [*inherited][1:] if p.annotation not in (Context, RandomState)),
                *(inspect.Parameter(seed, keyword, annotation=list[Value | None]) for seed in self._seeds),
                inspect.Parameter("gradient_op", keyword, annotation=Context),
            ]
        )

    def __call__(self, g: GraphBuilder, /, gradient_op: Context, **arguments: Any) -> tuple[Any, ...]:
        seeds = [arguments.pop(name) for name in self._seeds]
        wanted = {name: n for n, name in enumerate(self.varied) if gradient_op.wants(n) and name in arguments}
        operands = {name: arguments[name] or self._stand_in(g, gradient_op, n, arguments) for name, n in wanted.items()}
        inputs = [x for item in operands.values() for x in _tensors(item) if x and is_continuous(x)]

        def regrouped(values: Sequence[Value], other: Callable[[Value], Value]) -> dict[str, Any]:
            rest = iter(values)
            return {n: _mapped(x, lambda x: next(rest) if is_continuous(x) else other(x)) for n, x in operands.items()}

        def forward(tape: GraphBuilder, *values: Value) -> list[Value]:
            results = self._forward_results(tape, gradient_op, arguments | regrouped(values, lambda x: x))
            ys = [y for result, given in zip(results, seeds) for y, dy in zip(_tensors(result), given) if dy]
            if len(ys) < len(dys) or None in ys:
                raise UnsupportedError("it is given the gradient of a result that oarlock does not compute")
            return list(filter(None, ys))

        dys = [dy for given in seeds for dy in given if dy]
        gradients = regrouped(pull_back(g, forward, inputs, dys), lambda x: g.full(x.shape, 0, x.dtype))
        return tuple(map(gradients.get, self.varied))

    def _forward_results(self, g: GraphBuilder, op: Context, arguments: Mapping[str, Any]) -> Sequence[Any]:
        """To the forward rule, the results that have a gradient are the ones that are wanted."""
        matched = replace(op.matched, results=[op.matched.inputs.get(seed, ()) for seed in self._seeds])
        supplied = {Context: Context(op.frame, matched), RandomState: _SpentState(op.frame)}
        named = {p.name: supplied.get(p.form.element) or arguments[p.name] for p in self._forward.parameters}
        results = self._forward.rule(g, **named)
        return results if isinstance(results, tuple) else [results]

    def _stand_in(self, g: GraphBuilder, op: Context, result: int, arguments: Mapping[str, Any]) -> Any:
        """For an operand that is left out because no gradient depends on its value, as a bias is."""
        if isinstance(first := self._forward.rule, Derived) and self.varied[result] == "out_grad":
            return [first._forward_results(g, op, arguments)[0]]
        declared = op.declared(result)
        if declared.shape is None or None in declared.shape:
            raise UnsupportedError(f"the file does not give the shape of the gradient by {self.varied[result]}")
        return g.full(tuple(size or 0 for size in declared.shape), 0, numpy_dtype(declared.dtype))


class _SpentState(RandomState):
    @property
    def value(self) -> Value:
        raise UnsupportedError("its forward op draws random numbers, and does not keep them")


def _tensors(item: Any) -> list[Value | None]:
    return [x.values if isinstance(x, LodTensor) else x for x in (item if isinstance(item, list) else [item])]


def _mapped(item: Any, change: Callable[[Value], Value]) -> Any:
    """An argument with other tensors in it."""
    if isinstance(item, list):
        return [_mapped(x, change) for x in item]
    return replace(item, values=change(item.values)) if isinstance(item, LodTensor) else item and change(item)
