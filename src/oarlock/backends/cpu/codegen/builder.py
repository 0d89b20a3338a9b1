"""Control flow for generated code. Python's `for` unrolls while generating; `with k.loop` is a loop in the code."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from oarlock.backends.cpu.codegen.target import Target
from oarlock.backends.cpu.codegen.values import Code, Lanes, Like, Ptr, Val, type_name
from oarlock.immutable import immutable
from oarlock.ir.types import FLOAT32, INT32, INT64

Index = Val | int


class Variable:
    """A value that may change in a loop or a branch. It lives in a register."""

    def __init__(self, k: Builder, first: Val) -> None:
        self._k, self._like = k, first
        with k.at_entry():
            self._slot = k.assign(f"alloca {first.type}")
        self.value = first

    @property
    def value(self) -> Val:
        return self._k.value(f"load {self._like.type}, ptr {self._slot}", self._like.dtype, self._like.lanes)

    @value.setter
    def value(self, new: Like) -> None:
        self._k.lines.append(f"store {self._k.unify(self._like, new)[1]}, ptr {self._slot}")


class Builder(Code):
    """Writes one function, which takes integers and pointers and returns nothing."""

    def __init__(self, target: Target) -> None:
        super().__init__()
        self.target, self.lanes = target, target.lanes
        self.converts_halves, self.converts_bfloats = target.converts_halves, target.bf16_dot == "avx512"
        self.argument_words: dict[str, str] = {}  # What a kernel reads from its argument block, in order, and how.
        self._parameters: list[str] = []
        self._entry: list[str] = []

    def int_parameter(self) -> Val:
        self._parameters.append(f"i64 {(name := self.fresh('%p'))}")
        return Val(self, name, INT64)

    def pointer_parameter(self, dtype: np.dtype = FLOAT32) -> Ptr:
        self._parameters.append(f"ptr {(name := self.fresh('%p'))}")
        return Ptr(self, name, dtype)

    @contextmanager
    def at_entry(self) -> Iterator[None]:
        """What is emitted inside goes to the start of the function, where every later line can use it."""
        body, self.lines = self.lines, self._entry
        yield
        self.lines = body

    def variable(self, first: Like) -> Variable:
        return Variable(self, self.unify(first)[0])

    def zeros(self, dtype: np.dtype = FLOAT32) -> Val:
        return self.constant(0, dtype, self.lanes)

    def stack(self, count: int, dtype: np.dtype = FLOAT32) -> Ptr:
        with self.at_entry():
            return Ptr(self, self.assign(f"alloca {type_name(dtype)}, i32 {count}, align 64"), dtype)

    def call(self, address: Val, *arguments: Index | Ptr) -> None:
        listed = ", ".join(f"i64 {x}" if isinstance(x, int) else str(x) for x in arguments)
        self.lines.append(f"call void {Ptr.at(address, INT64).name}({listed})")

    @contextmanager
    def when(self, condition: Val) -> Iterator[None]:
        inside, after = self.fresh("then"), self.fresh("after")
        self.lines += [f"br {condition}, label %{inside}, label %{after}", f"{inside}:"]
        yield
        self.lines += [f"br label %{after}", f"{after}:"]

    def either(self, condition: Val) -> Iterator[bool]:
        """`for holds in k.either(condition)` generates the loop's body once for each outcome."""
        yes, no, after = self.fresh("then"), self.fresh("else"), self.fresh("after")
        self.lines.append(f"br {condition}, label %{yes}, label %{no}")
        for label in (yes, no):
            self.lines.append(f"{label}:")
            yield label == yes
            self.lines.append(f"br label %{after}")
        self.lines.append(f"{after}:")

    def cases(self, index: Val, values: Sequence[int]) -> Iterator[int]:
        """Like `either`, for each of the values that an integer may have."""
        labels, after = {value: self.fresh("case") for value in values}, self.fresh("after")
        table = " ".join(f"{index.type} {value}, label %{label}" for value, label in labels.items())
        self.lines.append(f"switch {index}, label %{after} [{table}]")
        for value, label in labels.items():
            self.lines.append(f"{label}:")
            yield value
            self.lines.append(f"br label %{after}")
        self.lines.append(f"{after}:")

    @contextmanager
    def while_(self, condition: Callable[[], Val]) -> Iterator[None]:
        test, body, after = self.fresh("test"), self.fresh("body"), self.fresh("after")
        self.lines += [f"br label %{test}", f"{test}:"]
        holds = condition()
        self.lines += [f"br {holds}, label %{body}, label %{after}", f"{body}:"]
        yield
        self.lines += [f"br label %{test}", f"{after}:"]

    @contextmanager
    def loop(self, start: Index, stop: Index | None = None, step: Index = 1) -> Iterator[Val]:
        """As `range`, with a positive step."""
        start, stop = (0, start) if stop is None else (start, stop)
        counter = self.variable(start)
        with self.while_(lambda: counter.value < stop):
            index = counter.value
            yield index
            counter.value = index + step

    def vector(self, start: Index, end: Index | None = None) -> Lanes:
        """The lanes from `start`; with `end`, those of them that are before it."""
        first = self.unify(start)[0]
        if end is None:
            return Lanes(first, self.lanes)
        left = self.minimum(end - first, self.lanes).to(INT32)
        return Lanes(first, self.lanes, self.integers(range(self.lanes)) < left)

    def across(self, start: Index, stop: Index | None = None, ragged: bool = True) -> Iterator[Lanes]:
        """A vector loop. The body is generated twice: for whole vectors and, if `ragged`, for a masked last one."""
        for (lanes,) in self.across_groups(start, stop, 1, ragged):
            yield lanes

    def across_groups(self, start: Index, stop: Index | None, group: int, ragged: bool = True) -> Iterator[list[Lanes]]:
        """Like `across`, but takes `group` vectors at a time while there are as many."""
        start, end = (0, start) if stop is None else (start, stop)
        at = self.variable(start)
        for count in dict.fromkeys([group, 1]):
            width = count * self.lanes
            with self.while_(lambda: at.value + width <= end):  # noqa: B023
                first = at.value
                yield [self.vector(first + n * self.lanes) for n in range(count)]
                at.value = first + width
        if ragged:
            with self.when(at.value < end):
                yield [self.vector(at.value, end)]

    def unravel(self, index: Val, sizes: Sequence[Index]) -> list[Val]:
        """The coordinates of a row-major `index`. `sizes` are those of all axes but the first."""
        coordinates = []
        for size in reversed(sizes):
            above = index // size
            coordinates.append(index - above * size)
            index = above
        return [index, *reversed(coordinates)]

    def module(self, name: str) -> str:
        width = self.lanes * 32
        attributes = f'nounwind "no-builtins" "min-legal-vector-width"="{width}" "prefer-vector-width"="{width}"'
        head = f"define void @{name}({', '.join(self._parameters)}) {attributes} {{"
        return "\n".join([*sorted(self.declarations), head, *self._entry, *self.lines, "ret void", "}"])


@immutable
class Routine(ABC):
    """A generator of one function. Its fields are all that the code is specialised on, and so its key in the cache."""

    @abstractmethod
    def generate(self, target: Target) -> Builder: ...
