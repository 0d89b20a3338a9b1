"""Makes the rule of `foo_grad` by differentiating the rule of `foo`.

    derive("conv2d conv3d", "x filter out_grad -> x:Input filter")

The names are the forward ops', as `paddle_op` takes them. The gradient op inherits their parameters, aliases and
defaults. The text names PIR's operands and adds aliases, as for any rule. After the arrow come the parameters that
have gradients, in PIR's order, each with its ProgramDesc slot if that is not its own name in camel case.

This needs a gradient op that is given the forward op's operands. Where it lacks one that only lends its shape, an
alias such as `x=out_grad` stands in.
"""

import inspect
from collections.abc import Sequence
from typing import Any

from oarlock.autodiff import pull_back
from oarlock.errors import UnsupportedError
from oarlock.importers.paddle.frame import Context
from oarlock.importers.paddle.registry import SIGNATURES, Signature, legacy, pir
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Value


def derive(names: str, text: str) -> None:
    old, separator, new = names.partition("/")
    words, _, results = text.partition("->")
    slots = dict(_named_slot(result) for result in results.split())
    for name in old.split():
        forward = SIGNATURES["ProgramDesc"][name]
        result = forward.results[0]
        outputs = [slot for slot in forward.results if slot != "_"]
        aliases = f"x=XShape _={'|'.join(outputs)}" + ("" if result == "Out" else f" out_grad={result}@GRAD")
        gradients = " ".join(f"{slot}@GRAD" for slot in slots.values())
        full = f"{words} {_aliases(forward)} {aliases} -> {gradients}"
        legacy(f"{name}_grad", full, **forward.defaults)(_Derived(forward, list(slots)))
    for name in (new if separator else old).split():
        forward = SIGNATURES["PIR"][name]
        pir(f"{name}_grad", f"{words} {_aliases(forward)}", **forward.defaults)(_Derived(forward, list(slots)))


def _named_slot(result: str) -> tuple[str, str]:
    name, _, slot = result.partition(":")
    return name, slot or name.title().replace("_", "")


def _aliases(signature: Signature) -> str:
    return " ".join(word for word in signature.text.split() if "=" in word)


class _Derived:
    """A rule, with the forward rule's parameters and two more."""

    def __init__(self, forward: Signature, varied: Sequence[str]) -> None:
        self._rule, self._varied = forward.rule, varied

    @property
    def __signature__(self) -> inspect.Signature:
        keyword = inspect.Parameter.KEYWORD_ONLY
        return inspect.Signature(
            [
                *inspect.signature(self._rule).parameters.values(),
                inspect.Parameter("gradient_op", keyword, annotation=Context),
                inspect.Parameter("out_grad", keyword, annotation=list[Value | None]),
            ]
        )

    def __call__(
        self, g: GraphBuilder, gradient_op: Context, out_grad: list[Value | None], **arguments: Any
    ) -> tuple[Any, ...]:
        wanted = {name: n for n, name in enumerate(self._varied) if gradient_op.wants(n)}
        operands = {name: arguments[name] or _stand_in(g, gradient_op, n) for name, n in wanted.items()}

        def regrouped(values: Sequence[Value]) -> dict[str, Any]:
            rest = iter(values)
            return {
                name: [next(rest) for _ in x] if isinstance(x, list) else next(rest) for name, x in operands.items()
            }

        def forward(tape: GraphBuilder, *values: Value) -> list[Value]:
            results = self._rule(tape, **arguments | regrouped(values))
            return _listed(results[0] if isinstance(results, tuple) else results)

        gradients = regrouped(pull_back(g, forward, [x for item in operands.values() for x in _listed(item)], out_grad))
        return tuple(map(gradients.get, self._varied))


def _listed(item: Value | list[Value]) -> list[Value]:
    return item if isinstance(item, list) else [item]


def _stand_in(g: GraphBuilder, op: Context, result: int) -> Value:
    """Zeros for a bias, which gradient ops leave out because no gradient depends on its value."""
    declared = op.declared(result)
    if declared.shape is None or None in declared.shape:
        raise UnsupportedError(f"the file does not give the shape of result {result}")
    return g.full(tuple(size or 0 for size in declared.shape), 0, declared.dtype)
