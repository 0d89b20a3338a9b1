"""What the runtime asks of a device, at each of its three rates of work."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np

from oarlock.engine.turns import Wiring
from oarlock.errors import InputError, OarlockError, ShapeError
from oarlock.immutable import immutable
from oarlock.ir.dims import Sizes
from oarlock.ir.graph import Graph, Node, Value
from oarlock.ir.op import Op
from oarlock.ir.recording import Recording
from oarlock.ir.types import TensorType

REFERENCE = "reference"  # The name of the device that runs each op by its NumPy meaning.


@dataclass(slots=True)
class Instance:
    """A node with real sizes."""

    node: Node
    op: Op
    inputs: Sequence[TensorType]
    outputs: Sequence[TensorType]


Report = Callable[[Instance, str, float], None]  # Takes what ran, its kernels' names and its seconds.


def instantiate(node: Node, inputs: Sequence[TensorType], sizes: Sizes) -> Instance:
    """Runs the type rule on real sizes. Kernels rely on this check for their memory safety."""
    op = node.op.with_sizes(sizes) if node.op.is_symbolic else node.op
    try:
        return Instance(node, op, inputs, op.result_types(inputs))
    except ShapeError as error:
        raise blamed(node, InputError(f"{error}; the inputs' sizes do not suit this program")) from None


def blamed(node: Node, error: OarlockError) -> OarlockError:
    return type(error)(f"{node}: {error}")


@immutable
class Temporary:
    """A stretch of an arena, and the nodes between which it is in use."""

    offset: int
    nbytes: int
    first: Node
    last: Node


class Resident(ABC):
    """A result that stays in a device's own memory. It never changes, so it can be a scope's entry."""

    dtype: np.dtype
    shape: tuple[int, ...]

    @abstractmethod
    def read(self) -> np.ndarray:
        """A copy on the host, made once. Callers must not write to it."""


class BoundSegment(ABC):
    """A segment made ready for one set of shapes. Several threads may run it at once."""

    held_bytes: int  # Weights and working memory.

    @abstractmethod
    def run(self, inputs: Sequence[np.ndarray], report: Report | None = None) -> list[np.ndarray]:
        """The segment's results, each in memory of its own. With `report`, each node is timed."""

    def temporaries(self) -> list[Temporary]:
        """For people to look at. A device need not tell."""
        return []


class BoundTurns(ABC):
    """Successive turns of a loop whose body is one segment."""

    @abstractmethod
    def run(self, inputs: Sequence[np.ndarray]) -> tuple[int, list[np.ndarray]]:
        """How many turns ran before the condition failed or they ran out, and the segment's results in the last."""


Rebind = Callable[[Sequence[int]], BoundSegment | None]


class Segment(ABC):
    """A stretch of nodes that runs on one device without coming back to Python."""

    can_replay = False  # Whether it has `record`.
    can_loop = False  # Whether it has `join`.

    @abstractmethod
    def bind(self, instances: Sequence[Instance], inputs: Sequence[TensorType]) -> BoundSegment:
        """`instances` are the segment's nodes, in order, and `inputs` the types of its parameters."""

    def record(self, recording: Recording, instances: Sequence[Instance], inputs: Sequence[TensorType]) -> Rebind:
        """`bind`, on recorded sizes: gives a function that binds other values of them, or declines to."""
        raise NotImplementedError

    def join(self, turns: Sequence[BoundSegment], wiring: Wiring) -> BoundTurns:
        """Takes this segment as it is bound for each turn."""
        raise NotImplementedError

    def keep(self, values: Collection[Value]) -> None:  # noqa: B027
        """Before any `bind`, on a device that `has_memory`: results among `values` may be given as `Resident`s."""


class Device(ABC):
    name: str
    has_memory = False  # Of its own, so that its segments take `Resident`s as well as arrays.

    def for_training(self) -> Device:
        """This device as it runs a plan that changes weights, which stay in full precision."""
        return self

    def release_memory(self) -> int:
        """Gives back large working memory that no run is using, and says how many bytes that was."""
        return 0

    @abstractmethod
    def prepare(self, graph: Graph) -> Graph:
        """The graph rewritten to suit this device's kernels."""

    @abstractmethod
    def has_kernel(self, node: Node) -> bool: ...

    @abstractmethod
    def segment(self, graph: Graph) -> Segment: ...
