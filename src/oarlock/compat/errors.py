"""Errors that are oarlock's, and also of the built-in class that Paddle's clients catch."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from oarlock.errors import DeviceError, FormatError, InputError, UnsupportedError


class InputValueError(InputError, ValueError):
    pass


class InputTypeError(InputError, TypeError):
    pass


class InputRuntimeError(InputError, RuntimeError):
    pass


class FormatRuntimeError(FormatError, RuntimeError):
    pass


class DeviceRuntimeError(DeviceError, RuntimeError):
    pass


class UnsupportedRuntimeError(UnsupportedError, RuntimeError):
    pass


class UnsupportedAttributeError(UnsupportedError, AttributeError):
    pass


class UnsupportedModuleError(UnsupportedError, ModuleNotFoundError):
    pass


_PADDLES_KINDS = {
    InputError: InputValueError,
    FormatError: FormatRuntimeError,
    DeviceError: DeviceRuntimeError,
    UnsupportedError: UnsupportedRuntimeError,
}


@contextmanager
def raising_as_paddle() -> Iterator[None]:
    try:
        yield
    except tuple(_PADDLES_KINDS) as error:
        kind = next(paddles for ours, paddles in _PADDLES_KINDS.items() if isinstance(error, ours))
        is_paddles_already = isinstance(error, RuntimeError | ValueError | TypeError)
        raise (type(error) if is_paddles_already else kind)(str(error)) from None


def outside_the_stand_in(name: str) -> str:
    if name.startswith("onnxruntime."):
        return (
            f"{name} is not part of oarlock's stand-in for ONNX Runtime, which only runs models, through "
            "InferenceSession.run; code that needs more must run on ONNX Runtime itself"
        )
    return (
        f"{name} is not part of oarlock's stand-in for Paddle, which only runs saved models, through "
        "paddle.inference; code that needs more must run on Paddle itself"
    )


class Partial:
    """Base of the classes that have only some members of their namesakes in `paddle.inference`."""

    def __getattr__(self, name: str) -> object:
        raise UnsupportedAttributeError(outside_the_stand_in(f"paddle's {type(self).__name__}.{name}"))
