"""Enters a user's op in every importer's table of rules."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter
from typing import Any

from oarlock.errors import InputError, UnsupportedError
from oarlock.formats.files import FileTensor
from oarlock.importers import mindir, paddle
from oarlock.importers.mindir.registry import RULES, Rule
from oarlock.importers.onnx import registry as onnx
from oarlock.importers.paddle.registry import SIGNATURES, Signature
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.dims import Expr
from oarlock.ir.graph import Value
from oarlock.ir.op import Op

# Takes the operands, with None for one that is left out, and the attributes.
Factory = Callable[[Sequence[Value | None], Mapping[str, Any]], Op]

_PIR_DIALECT = "custom_op."

# What MindSpore notes on every `ops.Custom`. Its `func_name` says which one it is, and so is the kernel's to take.
_BOOKKEEPING = frozenset({"autodiff", "fake_output", "func_type", "imply_path", "single_scalar_output", "uniq_name"})

_registered: set[str] = set()


def add_rule(name: str, parameters: Sequence[Parameter], outputs: Sequence[str], make_op: Factory) -> None:
    """The keyword-only `parameters` are the op's attributes, and the others its operands."""
    built_in = {*mindir.supported_ops(), *(op for ops in paddle.supported_ops().values() for op in ops)}
    if name in built_in - _registered:
        raise InputError(f"oarlock has its own rule for {name!r}, which cannot be replaced")
    operands = [parameter.name for parameter in parameters if parameter.kind != Parameter.KEYWORD_ONLY]

    def rule(g: GraphBuilder, /, *ordered: Any, **named: Any) -> Value | tuple[Value, ...]:
        given = dict(zip((parameter.name for parameter in parameters), ordered)) | named
        if absent := [p.name for p in parameters if given[p.name] is None and p.default is Parameter.empty]:
            raise UnsupportedError(f"its kernel needs {absent}, which the file does not give")
        inputs = [given.pop(operand) for operand in operands]
        op = make_op(inputs, {key: _plain(key, item) for key, item in given.items()})
        results = g.apply_all(op, *filter(None, inputs))
        return results[0] if len(results) == 1 else results

    builder = Parameter("_builder", Parameter.POSITIONAL_ONLY)  # Importers learn of a rule from its signature.
    vars(rule)["__signature__"] = inspect.Signature([builder, *map(_annotated, parameters)])
    SIGNATURES["ProgramDesc"][name] = Signature(rule, f"-> {' '.join(outputs)}", {}, None)
    SIGNATURES["PIR"][name] = SIGNATURES["PIR"][_PIR_DIALECT + name] = Signature(rule, "", {}, None)
    RULES[name] = Rule(rule, _BOOKKEEPING)
    onnx.CUSTOM_RULES[name] = onnx.Rule(rule)
    _registered.add(name)


def _annotated(parameter: Parameter) -> Parameter:
    """The user's own annotation can be anything, so it is replaced and never read."""
    if parameter.kind == Parameter.KEYWORD_ONLY:
        return parameter.replace(annotation=Any)
    return parameter.replace(annotation=Value if parameter.default is Parameter.empty else Value | None)


def _plain(name: str, attribute: Any) -> Any:
    """An attribute in one form for every format, with nothing of the IR in it."""
    if isinstance(attribute, list | tuple):
        return tuple(_plain(name, item) for item in attribute)
    if isinstance(attribute, Value) and attribute.is_constant:
        return attribute.array.copy()
    if isinstance(attribute, FileTensor):
        return attribute.read()
    if isinstance(attribute, Value | Expr):
        raise UnsupportedError(f"{name!r} is computed at run time, so the kernel must take it before its `*`")
    return attribute
