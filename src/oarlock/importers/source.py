"""What the runtime sees of a model file, whatever its format."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from oarlock.errors import InputError, ShapeError, UnsupportedError
from oarlock.immutable import immutable
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.constants import Stored
from oarlock.ir.graph import Origin, Value

if TYPE_CHECKING:
    from oarlock.importers.listing import Assignment, Operation

RANDOM_STATE = "@random"  # The scope variable, int64 [seed, counter], that random ops read and write.


@immutable
class Declared:
    """A variable as its file declares it. `None` is a free size, or in place of the shape an unknown rank."""

    name: str
    dtype: np.dtype
    shape: tuple[int | None, ...] | None
    lod_level: int = 0  # Its levels of offsets. As in Paddle, a feed may have more or fewer.
    size_names: tuple[str, ...] = ()  # What the file calls each free size, if it names any.

    @property
    def named_shape(self) -> tuple[int | str | None, ...] | None:
        if self.shape and self.size_names:
            return tuple(name or size for name, size in zip(self.size_names, self.shape))
        return self.shape


@immutable
class LearningRate:
    name: str
    is_settable: bool  # A step takes it from the scope or the feed, and does not compute it first.
    is_written: bool  # By the program: before the optimizer reads it, or afterwards, for the next step.
    is_fetchable: bool  # Not so for a temporary inside a branch or a loop.


class MissingOffsets(InputError):
    """An op works on packed sequences, but its operand has no offsets."""


@dataclass
class Lowered:
    fetched: list[Value]
    written: dict[str, Value] = field(default_factory=dict)  # The last value of each persistable that was set.
    offsets: Mapping[int, Sequence[Value]] = field(
        default_factory=dict
    )  # The levels of each fetched value that has any.


class Source(ABC):
    """A parsed program. It never changes, and is lowered once for each set of feeds and fetches.

    It pickles as its records and weights, and is matched to the receiver's rules, custom ops included.
    """

    label: str  # What error messages call it.
    format: str
    producer: str
    inputs: Sequence[Declared]  # In the model's own order.
    outputs: Sequence[Declared]
    variables: Mapping[str, Declared]  # Everything that can be fed or read from a scope, by every accepted name.
    weights: Mapping[str, Stored]  # The persistables' values that came with the file.
    written: frozenset[str]  # The persistables that a run may set.
    op_counts: Counter[str]
    settings: frozenset[str] = frozenset()  # Weights that belong to a formula, as an epsilon does, and are not learnt.

    @property
    def persistables(self) -> Iterable[str]:
        """The variables that outlast a run, whether or not their values came with the file."""
        return self.weights.keys()

    @abstractmethod
    def program_digest(self) -> bytes:
        """The SHA-256 of the file that holds the program."""

    @abstractmethod
    def unsupported(self) -> Mapping[str, str]:
        """Each op type that has no rule, with where it first occurs and, if there is one, the reason."""

    def custom_op_candidates(self) -> Iterable[str]:
        """The unsupported op types that a custom op can supply. It replaces no rule, and takes only single tensors."""
        return ()

    @abstractmethod
    def lower(self, g: GraphBuilder, read: Callable[[str], Value], fetch: Sequence[str] | None) -> Lowered:
        """Builds the program in `g`, and gives the variables named in `fetch`, or for `None` the model's outputs.

        `read(name)` gives the value that an input or a persistable has when the run starts, or raises `InputError`.
        It may be called at any depth of regions. An unknown name in `fetch` is an `InputError` too.
        Each level of an input's offsets is read by its `offsets_name`.
        """

    @abstractmethod
    def operations(self) -> tuple[list[Operation], list[str]]:
        """Every op, after those whose results it reads; and the variable that holds each of the model's outputs."""

    @abstractmethod
    def lower_each_op(self, g: GraphBuilder, read: Callable[[str], Value], found: list[Assignment]) -> None:
        """Builds the whole program, and adds to `found` what each op sets. `read` adds inputs and weights to it too."""

    def learning_rates(self) -> list[LearningRate]:
        """Those of its optimizers, each once."""
        return []

    def with_free_shapes(self) -> Self:
        """The same program, with inputs that take any rank and any sizes."""
        freed = object.__new__(type(self))  # `copy` would go the way of pickling, and match every op to its rule again.
        vars(freed).update(vars(self))
        freed.inputs = [replace(x, shape=None) for x in self.inputs]
        by_name = {x.name: x for x in freed.inputs}
        freed.variables = {name: by_name.get(x.name, x) for name, x in self.variables.items()}
        return freed

    def check_supported(self) -> None:
        if missing := self.unsupported():
            listing = "; ".join(f"{name} ({detail})" for name, detail in sorted(missing.items()))
            candidates = ", ".join(sorted(self.custom_op_candidates()))
            advice = f" In Python, you can supply these as custom ops: {candidates}." if candidates else ""
            raise UnsupportedError(f"{self.label} uses operators that oarlock cannot run: {listing}.{advice}")


class Tapped(Source):
    """The base of programs that are another one, but whose `lower` gives other values."""

    def __init__(self, source: Source) -> None:
        vars(self).update(vars(source))
        self.tapped = source

    def program_digest(self) -> bytes:
        return self.tapped.program_digest()

    def unsupported(self) -> Mapping[str, str]:
        return self.tapped.unsupported()

    def operations(self) -> tuple[list[Operation], list[str]]:
        return self.tapped.operations()

    def lower_each_op(self, g: GraphBuilder, read: Callable[[str], Value], found: list[Assignment]) -> None:
        self.tapped.lower_each_op(g, read, found)


@contextmanager
def importing(g: GraphBuilder, origin: Origin) -> Iterator[None]:
    """Marks the nodes made inside as coming from `origin`, and names it in any error."""
    outer, g.origins = g.origins, (origin,)
    try:
        yield
    except (ShapeError, UnsupportedError, InputError) as error:
        raise type(error)(f"{origin}: {error}") from None
    finally:
        g.origins = outer
