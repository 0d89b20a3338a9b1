"""Records what Python code does with some numbers, so that the arithmetic alone can be repeated with others.

A `Recorded` number computes as its value does, and writes each step to a `Recording`. A branch on one becomes a guard,
so a replay either gives what the code would have given, or declines. It is no `int`: any use that would lose track of
it, as an index, a key or an array's element, raises `Unrecordable`. `backends/lowering/extents.py` says what to do
instead.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import fields
from functools import lru_cache, wraps
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias, TypeVar, overload

import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])
_Operator: TypeAlias = "Callable[[Recorded, float | Recorded], Recorded]"

_NUMBERS = (int, float, np.number, np.bool_)


class Unrecordable(BaseException):
    """Not an `Exception`, which some of NumPy's functions swallow."""

    def __init__(self, recording: Recording) -> None:
        self.recording = recording

    def __str__(self) -> str:
        import traceback  # Late, since it slows every start.

        place = [frame for frame in traceback.extract_tb(self.__traceback__) if frame.filename != __file__][-1]
        return f"{place.name}, at line {place.lineno} of {place.filename}, uses a size in a way that cannot be replayed"


class Recording:
    """The text of a function. It holds only numbers and names of its own; other objects are passed in beside it."""

    def __init__(self, arguments: Sequence[int]) -> None:
        self._lines: list[str] = []
        self._objects: dict[str, Any] = {}
        self._names: dict[int, str] = {}
        self._known: dict[str, Any] = {}
        self._parameters = [f"a{n}" for n in range(len(arguments))]
        self.arguments: list[Any] = [Recorded(self, name, value) for name, value in zip(self._parameters, arguments)]

    def step(self, text: str, value: Any) -> Any:
        """The result of an expression, worked out once however often it is asked for."""
        if text not in self._known:
            self._known[text], target = self._named(value, f"v{len(self._lines)}")
            self._lines.append(f"{target} = {text}")
        return self._known[text]

    def guard(self, condition: str) -> None:
        if (line := f"if {condition}: return None") not in self._known:
            self._known[line] = None
            self._lines.append(line)

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        text = f"{self.spell(function)}({', '.join(map(self.spell, arguments))})"
        return self._known[text] if text in self._known else self.step(text, function(*map(current, arguments)))

    def spell(self, item: Any) -> str:
        if type(item) is Recorded:
            return item.name
        if type(item) in (int, bool) or (type(item) is float and math.isfinite(item)):
            return f"({item})"
        if type(item) in (tuple, list):
            return f"({''.join(f'{self.spell(part)}, ' for part in item)})"
        if parts := _recorded_fields(item):
            return f"{self.spell(type(item))}(*{self.spell(parts)})"
        self._objects[name := self._names.setdefault(id(item), f"o{len(self._names)}")] = item
        return name

    def finish(self, result: Any) -> Callable[..., Any]:
        """A function of the arguments that gives `result`, with tuples for lists, or None if a guard fails."""
        body = "\n ".join([*self._lines, f"return {self.spell(result)}"])
        exec(f"def replay({', '.join(self._parameters)}):\n {body}", self._objects)
        return self._objects.pop("replay")

    def _named(self, value: Any, name: str) -> tuple[Any, str]:
        if type(value) is not tuple:
            return Recorded(self, name, value), name
        parts = [self._named(part, f"{name}_{n}") for n, part in enumerate(value)]
        return tuple([part for part, _ in parts]), f"({''.join(f'{target}, ' for _, target in parts)})"


def _operator(symbol: str, function: Callable[..., Any], neutral: int | None = None, swaps: bool = False) -> _Operator:
    def method(self: Recorded, other: Any) -> Any:
        if type(other) is Recorded:
            name, value = other.name, other.value
        elif type(other) is int:
            if other == neutral and type(self.value) is int:
                return self
            if other == 0 and symbol == "*" and type(self.value) is int:
                return 0
            name, value = str(other), other
        elif isinstance(other, _NUMBERS):
            name, value = self.recording.spell(other), other
        else:
            return self._escape() if isinstance(other, np.ndarray) else NotImplemented
        if swaps:
            return self.recording.step(f"{name} {symbol} {self.name}", function(value, self.value))
        return self.recording.step(f"{self.name} {symbol} {name}", function(self.value, value))

    return method


def _comparison(symbol: str, function: Callable[[Any, Any], Any]) -> _Operator:
    """Most are only branched on, so they take no line of their own."""

    def method(self: Recorded, other: Any) -> Any:
        if type(other) is not Recorded and not isinstance(other, _NUMBERS):
            return self._escape() if isinstance(other, np.ndarray) else NotImplemented
        if other is self:
            return function(0, 0)
        value = other.value if type(other) is Recorded else other
        return Recorded(
            self.recording, f"({self.name} {symbol} {self.recording.spell(other)})", function(self.value, value)
        )

    return method


class Recorded:
    """A number, or a comparison's outcome, with its name in a recording."""

    __slots__ = ("name", "recording", "value")
    __array_ufunc__ = None  # NumPy's scalars defer to the reflected operators below.

    def __init__(self, recording: Recording, name: str, value: Any) -> None:
        self.recording, self.name, self.value = recording, name, value

    __add__ = __radd__ = _operator("+", operator.add, 0)
    __mul__ = __rmul__ = _operator("*", operator.mul, 1)
    __sub__ = _operator("-", operator.sub, 0)
    __rsub__ = _operator("-", operator.sub, swaps=True)
    __truediv__ = _operator("/", operator.truediv)
    __rtruediv__ = _operator("/", operator.truediv, swaps=True)
    __floordiv__ = _operator("//", operator.floordiv, 1)
    __rfloordiv__ = _operator("//", operator.floordiv, swaps=True)
    __mod__ = _operator("%", operator.mod)
    __rmod__ = _operator("%", operator.mod, swaps=True)
    __and__ = __rand__ = _operator("&", operator.and_)
    __or__ = __ror__ = _operator("|", operator.or_)
    __lt__ = _comparison("<", operator.lt)
    __le__ = _comparison("<=", operator.le)
    __gt__ = _comparison(">", operator.gt)
    __ge__ = _comparison(">=", operator.ge)
    __eq__ = _comparison("==", operator.eq)  # type: ignore[assignment]
    __ne__ = _comparison("!=", operator.ne)  # type: ignore[assignment]

    def __neg__(self) -> Recorded:
        return Recorded(self.recording, f"(-{self.name})", -self.value)

    def __ceil__(self) -> Recorded:
        return self.recording.call(math.ceil, self)

    def __bool__(self) -> bool:
        self.recording.guard(f"not {self.name}" if self.value else self.name)
        return bool(self.value)

    def __repr__(self) -> str:
        """For the message about unsuitable sizes."""
        return repr(fixed(self))

    def _escape(self, *_: Any, **__: Any) -> NoReturn:
        raise Unrecordable(self.recording)

    if not TYPE_CHECKING:  # So that mypy reports these uses before they happen.
        __hash__ = __index__ = __int__ = __float__ = __array__ = __getattr__ = _escape


def _recorded_fields(item: Any) -> tuple[Any, ...]:
    """A dataclass's fields, if any of them holds a recorded number."""
    if not hasattr(type(item), "__dataclass_fields__"):
        return ()
    parts = tuple([getattr(item, field.name) for field in fields(item)])
    return parts if is_recorded(parts) else ()


def is_recorded(item: Any) -> bool:
    return type(item) is Recorded or (type(item) is tuple and any(map(is_recorded, item)))


def current(item: Any) -> Any:
    """`item` with the values being recorded, and no guard: for choices that are right at any size."""
    if type(item) is Recorded:
        return item.value
    if type(item) is tuple:
        return tuple(map(current, item))
    return type(item)(*current(parts)) if (parts := _recorded_fields(item)) else item


def fixed(number: float | Recorded) -> Any:
    """The plain number. A recording then serves only the shapes that give this very value."""
    if type(number) is not Recorded:
        return number
    number.recording.guard(f"{number.name} != {number.recording.spell(number.value)}")
    return number.value


@overload
def least(a: int, b: int) -> int: ...
@overload
def least(a: int | Recorded, b: int | Recorded) -> int | Recorded: ...
def least(a: Any, b: Any) -> Any:
    """`min` without a guard, so that a replay serves whichever is the smaller."""
    return _either(min, a, b) if type(a) is Recorded or type(b) is Recorded else min(a, b)


@overload
def most(a: int, b: int) -> int: ...
@overload
def most(a: int | Recorded, b: int | Recorded) -> int | Recorded: ...
def most(a: Any, b: Any) -> Any:
    return _either(max, a, b) if type(a) is Recorded or type(b) is Recorded else max(a, b)


def _either(function: Callable[..., Any], a: Any, b: Any) -> Any:
    recording = (a if type(a) is Recorded else b).recording
    x, y = recording.spell(a), recording.spell(b)  # In a replay, a branch is faster than a call.
    return recording.step(
        f"{y} if {y} {'<' if function is min else '>'} {x} else {x}", function(current(a), current(b))
    )


def replayed(function: Callable[..., Any]) -> Callable[..., Any]:
    """Caches a pure function. A replay calls it again, so it may branch and use NumPy as it likes.

    Its arguments must hash every size that they hold, which a `Tensor` does not. Its result must always have one
    form, a value or tuples of fixed lengths, and is never tested with `is`.
    """
    return _caching(function, lambda recording, cached, arguments: recording.call(cached, *arguments))


def cached(function: Function) -> Function:
    """Caches a pure function, but lets a recording see inside it."""
    return _caching(function, lambda _, __, arguments: function(*arguments))


def _caching(function: Callable[..., Any], record: Callable[..., Any]) -> Any:
    """A recorded number cannot be hashed, so the cache itself finds out whether there is one among the arguments."""
    remembering = lru_cache(512)(function)

    @wraps(function)
    def call(*arguments: Any) -> Any:
        try:
            return remembering(*arguments)
        except Unrecordable as escape:
            recording = escape.recording
        return record(recording, remembering, arguments)

    return call
