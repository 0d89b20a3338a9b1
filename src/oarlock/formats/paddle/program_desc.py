"""Reads ProgramDesc, the protobuf program of Paddle 1 and 2."""

from __future__ import annotations

from typing import Any

from oarlock.errors import FormatError, UnsupportedError
from oarlock.formats.bounds import check_nesting, check_op_count
from oarlock.formats.paddle.dating import estimated_version
from oarlock.formats.paddle.program import OMITTED, Block, Operation, Program, Variable, dtype_name
from oarlock.formats.protobuf import Schema

SCHEMA = Schema(
    "paddle",
    ProgramDesc="1 blocks BlockDesc*, 4 version Version, 5 op_versions OpVersions",
    OpVersions="1 pairs OpVersion*",
    OpVersion="1 name string, 2 version Version",
    Version="1 number int64",
    BlockDesc="1 index int32, 2 parent int32, 3 variables VarDesc*, 4 ops OpDesc*",
    VarDesc="1 name string, 2 type VarType, 3 persistable bool, 4 need_check_feed bool",
    VarType="1 kind int32, 2 selected_rows TensorDesc, 3 tensor LodTensorDesc, 4 array LodTensorDesc",
    LodTensorDesc="1 desc TensorDesc, 2 lod_level int32",
    TensorDesc="1 dtype int32, 2 dims int64*",
    OpDesc="1 inputs Slot*, 2 outputs Slot*, 3 type string, 4 attributes Attribute*",
    Slot="1 name string, 2 variables string*",
    Attribute="""1 name string, 2 type int32, 3 int int32, 4 float float, 5 string bytes, 6 ints int32*,
        7 floats float*, 8 strings bytes*, 10 bool bool, 11 bools bool*, 12 block int32, 13 long int64,
        14 blocks int32*, 15 longs int64*, 16 doubles double*, 17 variable string, 18 variables string*,
        19 double double, 20 scalar Scalar, 21 scalars Scalar*""",
    Scalar="1 tag int32, 2 bool bool, 3 long int64, 4 double double, 5 complex Complex",
    Complex="1 real double, 2 imag double",
)

_FIELDS = dict(enumerate((
    "int", "float", "string", "ints", "floats", "strings", "bool", "bools", "block", "long", "blocks", "longs",
    "doubles", "variable", "variables", "double", "scalar", "scalars",
)))  # fmt: skip
_TENSOR, _SELECTED_ROWS, _ARRAY = 7, 8, 13
_COMPLEX = 4  # A scalar's tag.
_NEWEST_MAJOR = 3

# On every op, and most of the bytes of some files.
_NOTES = frozenset({"op_role", "op_role_var", "op_namescope", "op_device", "op_callstack", "with_quant_attr"})


def read_program_desc(data: bytes, label: str) -> Program:
    message = SCHEMA.parse("ProgramDesc", data, label)
    if not message.blocks or not message.blocks[0].HasField("parent"):
        raise FormatError(f"{label} is not a Paddle program: it has no main block")
    number = message.version.number
    version = number // 1_000_000, number // 1000 % 1000, number % 1000
    producer = "Paddle {}.{}.{}".format(*version)
    if not 0 <= version[0] <= _NEWEST_MAJOR:
        raise UnsupportedError(f"{label} was written by {producer}, and oarlock reads up to Paddle {_NEWEST_MAJOR}")
    check_op_count(sum(len(block.ops) for block in message.blocks), label)
    if not number:
        version = _estimated_version(message)
        producer = f"Paddle, about {version[0]}.{version[1]}" if version >= (1, 8) else "Paddle"
    reader = _Reader(message.blocks, label)
    return Program(label, "ProgramDesc", producer, version, reader.block(0, {}, 0), reader.variables)


def _estimated_version(message: Any) -> tuple[int, int, int]:
    ops = [op for block in message.blocks for op in block.ops]
    listed = {pair.name: pair.version.number for pair in message.op_versions.pairs}
    attributes = {attribute.name for op in ops for attribute in op.attributes}
    return estimated_version(listed if message.HasField("op_versions") else None, {op.type for op in ops}, attributes)


def name_in_file(name: str) -> str:
    """Without the suffix that sets a variable apart from the one that it hides."""
    return name.partition("@block")[0]


class _Reader:
    def __init__(self, blocks: Any, label: str) -> None:
        self._unread, self._label = dict(enumerate(blocks)), label
        self.variables: dict[str, Variable] = {}

    def block(self, index: int, renamed: dict[str, str], depth: int) -> Block:
        """`renamed` holds the unique names of the variables that hide others of their name."""
        if index not in self._unread:
            raise FormatError(f"{self._label} is damaged: block {index} is missing, or is used twice")
        check_nesting(depth, self._label)
        message, renamed, local = self._unread.pop(index), {"@EMPTY@": OMITTED, **renamed}, set()
        for declared in message.variables:
            name, variable = declared.name, _variable(declared)
            if not variable.persistable:
                if name in self.variables:
                    renamed[name] = name = f"{name}@block{index}"
                local.add(name)
            self.variables.setdefault(name, variable)
        place = f" of block {index}" if index else ""
        operations = [self._operation(op, f"op {n}{place}", renamed, depth) for n, op in enumerate(message.ops)]
        return Block(operations, frozenset(local))

    def _operation(self, op: Any, where: str, renamed: dict[str, str], depth: int) -> Operation:
        def unique(names: Any) -> tuple[str, ...]:
            return tuple([renamed.get(name, name) for name in names])

        inputs = {slot.name: unique(slot.variables) for slot in op.inputs if slot.variables}
        outputs = {slot.name: unique(slot.variables) for slot in op.outputs if slot.variables}
        attributes, blocks = {}, []
        for attribute in op.attributes:
            if (name := attribute.name) in _NOTES:
                continue
            if (field := _FIELDS.get(attribute.type)) is None:
                raise FormatError(f"{self._label}: attribute {name!r} of {where} has the unknown type {attribute.type}")
            value = getattr(attribute, field)
            items = value if field.endswith("s") else [value]
            if field.startswith("variable"):  # The attribute's value is in variables at run time.
                inputs[name] = unique(items)
            elif field.startswith("block"):
                blocks += [self.block(index, renamed, depth + 1) for index in items]
            else:
                attributes[name] = [_plain(item) for item in items] if items is value else _plain(value)
        return Operation(op.type, inputs, outputs, attributes, where, tuple(blocks))


def _plain(item: Any) -> Any:
    if isinstance(item, int | float):
        return item
    if isinstance(item, bytes):
        return item.decode(errors="replace")
    if item.tag == _COMPLEX:
        return complex(item.complex.real, item.complex.imag)
    return {1: item.bool, 2: item.long, 3: item.double}.get(item.tag)


def _variable(declared: Any) -> Variable:
    type_ = declared.type
    if type_.kind not in (_TENSOR, _SELECTED_ROWS):
        return Variable("array" if type_.kind == _ARRAY else "other")
    desc = type_.tensor.desc if type_.kind == _TENSOR else type_.selected_rows
    shape = tuple([dim if dim >= 0 else None for dim in desc.dims])
    flags = declared.persistable, declared.need_check_feed
    is_sparse, levels = type_.kind == _SELECTED_ROWS, max(type_.tensor.lod_level, 0)
    return Variable("tensor", dtype_name(desc.dtype), shape, *flags, is_sparse=is_sparse, lod_level=levels)
