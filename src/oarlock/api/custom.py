"""Custom ops: the user's own NumPy code, for ops that oarlock does not have."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from oarlock.api.program import TensorSpec
from oarlock.errors import InputError, ShapeError
from oarlock.ir.graph import Value
from oarlock.ir.ops.custom import Custom, Outline


def register_op(
    name: str,
    kernel: Callable[..., Any],
    *,
    infer: Callable[..., TensorSpec | Sequence[TensorSpec]] | None = None,
    outputs: Sequence[str] = ("Out",),
) -> None:
    """Lets files of every format that are loaded from now on use the op `name`.

    `kernel` takes the op's inputs as read-only arrays and, after a `*`, its attributes. It gives an array for each
    of `outputs`, which are Paddle's names for the results. `infer` is called in the same way, with `TensorSpec`s
    in place of arrays. Without it, every result has the first input's dtype and shape.
    """
    from oarlock.importers.custom import add_rule  # It loads every importer, which most programs need not.

    outputs = [outputs] if isinstance(outputs, str) else outputs
    if not (isinstance(outputs, Sequence) and outputs and all(map(_is_word, [name, *outputs]))):
        raise InputError(f"an op needs a name and outputs that are words, but has {name!r} and {outputs!r}")
    parameters = _parameters_of(kernel)
    operands = [parameter.name for parameter in parameters if parameter.kind != parameter.KEYWORD_ONLY]
    if not callable(infer) and (infer is not None or not operands):
        raise InputError(f"`infer` must be a function that gives the types of the results of {name!r}")

    def make_op(inputs: Sequence[Value | None], attributes: Mapping[str, Any]) -> Custom:
        names = [operand if value else None for operand, value in zip(operands, inputs)]
        call = _Call(kernel, infer, names, attributes, len(outputs))
        return Custom.planned_for([value.type for value in inputs if value], name, call.types, call.results)

    add_rule(name, parameters, outputs, make_op)


def _is_word(text: object) -> bool:
    return isinstance(text, str) and text.split() == [text]


def _parameters_of(kernel: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        parameters = list(inspect.signature(kernel).parameters.values())
    except (TypeError, ValueError):
        raise InputError(f"a kernel must be a function with named parameters, not {kernel!r}") from None
    for parameter in parameters:
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise InputError(f"a kernel must name each input and attribute, so it cannot take {parameter}")
        has_default = parameter.default is not None and parameter.default is not parameter.empty
        if has_default and parameter.kind != parameter.KEYWORD_ONLY:
            raise InputError(
                f"a kernel's input may only default to None; if {parameter} is an attribute, put it after *"
            )
    return parameters


@dataclass(frozen=True, eq=False)
class _Call:
    """One use of a custom op. It checks what the user's functions give, since generated kernels will read it."""

    kernel: Callable[..., Any]
    infer: Callable[..., Any] | None
    operands: Sequence[str | None]  # None is one that the file leaves out.
    attributes: Mapping[str, Any]
    count: int  # Of the results.

    def types(self, inputs: Sequence[Outline]) -> list[Outline]:
        if self.infer is None:
            return list(inputs[:1]) * self.count
        specs = [TensorSpec(name, *outline) for name, outline in zip(filter(None, self.operands), inputs)]
        return self._invoke("type rule", self.infer, specs, _outline)

    def results(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        views = [np.broadcast_to(array, array.shape) for array in arrays]  # Read-only.
        return self._invoke("kernel", self.kernel, views, _numbers)

    def _invoke(self, role: str, function: Any, inputs: Sequence[Any], checked: Callable[[Any], Any]) -> list[Any]:
        remaining = iter(inputs)
        try:
            given = function(*(name and next(remaining) for name in self.operands), **self.attributes)
            results = list(map(checked, given if isinstance(given, list | tuple) else [given]))
        except Exception as error:
            raise ShapeError(f"its {role} failed with {type(error).__name__}: {error}") from error
        if len(results) != self.count:
            raise ShapeError(f"its {role} gave {len(results)} results, but it was registered with {self.count}")
        return results


def _outline(spec: object) -> Outline:
    if not isinstance(spec, TensorSpec) or spec.shape is None:
        raise TypeError(f"a result must be a TensorSpec with a shape, not {spec!r}")
    dtype, shape = np.dtype(spec.dtype), tuple(None if size is None else operator.index(size) for size in spec.shape)
    if dtype.kind not in "biuf" or any(size is not None and size < 0 for size in shape):
        raise ValueError(f"no tensor can be {dtype}{list(shape)}")
    return dtype, shape


def _numbers(result: object) -> np.ndarray:
    array = np.array(result, order="C")  # A copy, as a kernel may reuse its memory.
    if array.dtype.kind not in "biuf":
        raise TypeError(f"a result must hold real numbers, not {array.dtype}")
    return array
