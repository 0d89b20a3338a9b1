"""Reads PIR, the JSON program of Paddle 3. The value numbered 17 becomes the variable "%17"."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import Any, TypeVar

from oarlock.errors import FormatError, UnsupportedError
from oarlock.formats.bounds import check_nesting, check_op_count
from oarlock.formats.paddle.program import OMITTED, Block, Operation, Program, Slots, Variable

T = TypeVar("T")

_PRODUCERS = {1: (3, 0), 2: (3, 1), 3: (3, 2), 4: (3, 3)}  # The first Paddle known to write each version.
_DIALECTS = {"0": "builtin.", "1": "", "2": "cf.", "3": "custom_op.", "pd_op": ""}
_ELEMENTS = {
    "0.t_bool": "bool", "0.t_i8": "int8", "0.t_ui8": "uint8", "0.t_i16": "int16", "0.t_i32": "int32",
    "0.t_i64": "int64", "0.t_f16": "float16", "0.t_bf16": "bfloat16", "0.t_f32": "float32", "0.t_f64": "float64",
    "0.t_c64": "complex64", "0.t_c128": "complex128",
}  # fmt: skip


def read_pir(data: bytes, label: str) -> Program:
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{label} is damaged or truncated: it does not parse as JSON ({error})") from None
    header = document.get("base_code") if isinstance(document, dict) else None
    if not isinstance(header, dict) or header.get("magic") != "pir":
        raise FormatError(f"{label} is JSON, but not a Paddle program; give the .json file beside the .pdiparams")
    version = header.get("version")
    if not isinstance(version, int) or version not in _PRODUCERS:
        raise UnsupportedError(
            f"{label} is PIR version {version!r}, and oarlock reads versions 1 to {max(_PRODUCERS)}; "
            "export the model with an earlier Paddle"
        )
    reader = _Reader(label)
    try:
        (region,) = document["program"]["regions"]
        block = reader.block(region, 0)
    except (KeyError, IndexError, TypeError, ValueError, AttributeError, OverflowError, RecursionError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise FormatError(f"{label} is damaged near op {reader.count}: {cause}") from None
    return Program(label, "PIR", f"Paddle 3 (PIR version {version})", _PRODUCERS[version], block, reader.variables)


class _Reader:
    def __init__(self, label: str) -> None:
        self._label = label
        self.count = 0  # Of the ops begun.
        self.variables: dict[str, Variable] = {}

    def block(self, region: Any, depth: int) -> Block:
        check_nesting(depth, self._label)
        (block,) = region["blocks"] or [{"ops": []}]
        arguments = tuple(self._define(argument["#"], argument["TT"]) for argument in block.get("args", ()))
        check_op_count(self.count + len(block["ops"]), self._label)
        operations = [self._operation(op, depth) for op in block["ops"]]
        made = (name for operation in operations for (name,) in operation.outputs.values())
        return Block(operations, frozenset([*arguments, *made]), arguments)

    def _operation(self, op: Any, depth: int) -> Operation:
        where = f"op {self.count}"
        self.count += 1
        if op["#"] == "p":
            name = _checked(op["A"][3], str)
            persistable = op["OA"][0] if "OA" in op else not name.endswith("non_persistable")
            result = self._define(op["O"]["%"], op["O"]["TT"], bool(persistable))
            return Operation("builtin.parameter", {}, {"0": (result,)}, {"name": name}, where)
        dialect, _, name = op["#"].partition(".")
        type_ = _DIALECTS[dialect] + name if dialect in _DIALECTS else op["#"]
        attributes = {_checked(entry["N"], str): _attribute(entry["AT"]) for entry in op.get("A", ())}
        inputs: Slots = {str(n): (self._use(use["%"]),) for n, use in enumerate(op.get("I", ())) if use["%"]}
        blocks = tuple(self.block(region, depth + 1) for region in op.get("regions", ()))
        is_state = type_ == "data" and any(
            entry["N"] == "persistable" and _attribute(entry["AT"]) == [True] for entry in op.get("OA", ())
        )
        outputs: Slots = {str(n): (self._define(o["%"], o["TT"], is_state),) for n, o in enumerate(op.get("O", ()))}
        return Operation(type_, inputs, outputs, attributes, where, blocks)

    def _define(self, number: Any, type_: Any, persistable: bool = False) -> str:
        name, variable = f"%{_checked(number, int)}", _variable(type_)
        if name in self.variables:
            raise ValueError(f"{name} is defined twice")
        self.variables[name] = replace(variable, persistable=True) if persistable else variable
        return OMITTED if type_["#"] == "NULL" else name

    def _use(self, number: Any) -> str:
        if (name := f"%{number}") not in self.variables:
            raise ValueError(f"{name} is used before it is defined")
        return name


def _checked(item: Any, kind: type[T]) -> T:
    if not isinstance(item, kind):
        raise TypeError(f"expected {kind.__name__}, but found {type(item).__name__}")
    return item


def _variable(type_: Any) -> Variable:
    match type_["#"]:
        case "0.t_dtensor" | "1.t_selected_rows":
            element, dims = _checked(type_["D"][0]["#"], str), type_["D"][1]
            shape = tuple([dim if _checked(dim, int) >= 0 else None for dim in dims])
            return Variable("tensor", _ELEMENTS.get(element, element), shape, is_sparse=type_["#"] != "0.t_dtensor")
        case "0.t_vec":
            return Variable("list", elements=tuple(map(_variable, type_["D"])))
        case "1.t_dense_tensor_array":
            return Variable("array")
    return Variable("other")


def _attribute(attribute: Any) -> Any:
    if "VD" in attribute:  # JSON has no infinity or NaN.
        return float(attribute["VD"])
    match attribute["#"]:
        case "0.a_array":
            return [_attribute(item) for item in attribute["D"]]
        case "0.a_c64" | "0.a_c128":
            return complex(*attribute["D"])
        case "1.a_scalar":  # Its dtype, and then one number or two parts.
            return complex(*attribute["D"][1:]) if len(attribute["D"]) > 2 else attribute["D"][1]
    return attribute.get("D")
