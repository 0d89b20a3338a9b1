"""Protocol buffer messages from a schema written in Python, with no protoc and no generated files.

    SCHEMA = Schema("shapes", Point="1 x int64, 2 y int64", Path="1 name string, 2 points Point*")
    path = SCHEMA.parse("Path", data, "drawing.bin")

A field is its number, its name and its type: a scalar type or another message, with `*` if it repeats. Write enums
as int32. Unknown fields are skipped, repeated numbers may be packed or not, `HasField` works on every single field,
and a `string` that is not UTF-8 is damage.
"""

from __future__ import annotations

from functools import cached_property
from typing import Any

from oarlock.errors import FormatError


class Schema:
    """Costs nothing, not even the import of `protobuf`, until it is first used."""

    def __init__(self, package: str, **messages: str) -> None:
        self._package, self._messages = package, messages

    def new(self, message: str, **fields: Any) -> Any:
        return self._classes[message](**fields)

    def parse(self, message: str, data: bytes, label: str) -> Any:
        """`label` is what an error calls the data."""
        from google.protobuf.message import DecodeError

        try:
            return self._classes[message].FromString(data)
        except (DecodeError, UnicodeDecodeError, RecursionError):
            raise FormatError(f"{label} is damaged or truncated: it does not parse as a {message}") from None

    @cached_property
    def _classes(self) -> dict[str, Any]:
        from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

        # proto3 checks strings, where proto2 would hand bad ones over as bytes. The wire format is the same.
        file = descriptor_pb2.FileDescriptorProto(name=f"{self._package}.proto", package=self._package, syntax="proto3")
        for name, fields in self._messages.items():
            message = file.message_type.add(name=name)
            for field in fields.split(","):
                self._add_field(message, *field.split())
        pool = descriptor_pool.DescriptorPool()
        pool.Add(file)
        return {
            name: message_factory.GetMessageClass(pool.FindMessageTypeByName(f"{self._package}.{name}"))
            for name in self._messages
        }

    def _add_field(self, message: Any, number: str, name: str, type_: str) -> None:
        field = message.field.add(name=name, json_name=name, number=int(number))
        element = type_.removesuffix("*")
        if element in self._messages:
            field.type, field.type_name = field.TYPE_MESSAGE, f".{self._package}.{element}"
        else:
            field.type = getattr(field, f"TYPE_{element.upper()}")
        if element != type_:
            field.label = field.LABEL_REPEATED
        else:
            field.label, field.proto3_optional, field.oneof_index = field.LABEL_OPTIONAL, True, len(message.oneof_decl)
            message.oneof_decl.add(name=f"_{name}")
