"""Errors that are oarlock's, under the names that ONNX Runtime's clients catch."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from oarlock.compat.errors import UnsupportedAttributeError, outside_the_stand_in
from oarlock.errors import DeviceError, FormatError, InputError, OarlockError, ShapeError, UnsupportedError

__all__ = [
    "EPFail",
    "Fail",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "NoSuchFile",
    "NotImplemented",
    "RuntimeException",
]


class Fail(OarlockError):
    """The stand-in always names a cause, so this and the next are only there to be imported."""


class RuntimeException(OarlockError):
    pass


class InvalidArgument(InputError, ValueError):
    """ONNX Runtime raises a `ValueError` for a missing input."""


class NoSuchFile(FormatError):
    pass


class InvalidProtobuf(FormatError):
    pass


class InvalidGraph(ShapeError):
    pass


class NotImplemented(UnsupportedError):
    pass


class EPFail(DeviceError):
    pass


_KINDS = {
    ShapeError: InvalidGraph,
    InputError: InvalidArgument,
    FormatError: InvalidProtobuf,
    DeviceError: EPFail,
    UnsupportedError: NotImplemented,
}


@contextmanager
def raising_as_onnxruntime() -> Iterator[None]:
    try:
        yield
    except tuple(_KINDS) as error:
        raise next(theirs for ours, theirs in _KINDS.items() if isinstance(error, ours))(str(error)) from None


class Partial:
    """Base of the classes that have only some members of their namesakes in ONNX Runtime."""

    __slots__ = ()

    def __getattr__(self, name: str) -> object:
        raise UnsupportedAttributeError(outside_the_stand_in(f"onnxruntime.{type(self).__name__}.{name}"))
