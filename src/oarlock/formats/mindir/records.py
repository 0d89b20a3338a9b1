"""A MindIR model as plain records, the same for every release of MindSpore."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from oarlock.ir.constants import Stored


@dataclass(frozen=True)
class Token:
    """Stands for the state of memory or of output. It orders side effects, and holds no data."""


@dataclass(frozen=True)
class Opaque:
    """A value that oarlock has no form for. It is an error only if something needs it."""

    description: str


@dataclass(frozen=True)
class Recorded:
    """The type that MindSpore inferred for a tensor or a Python number. `None` is a free size, or an unknown rank."""

    dtype: np.dtype | Opaque
    shape: tuple[int | None, ...] | None


RecordedType: TypeAlias = "Recorded | tuple[RecordedType, ...] | None"


@dataclass(frozen=True, eq=False)
class Node:
    """An operator, or else a call of the graph or the function value that `callee` names."""

    output: str
    inputs: tuple[str, ...]
    operator: str
    callee: str
    attributes: Mapping[str, Any]
    type: RecordedType
    scope: str  # The layer that it came from.


@dataclass(frozen=True, eq=False)
class Function:
    name: str
    inputs: Mapping[str, RecordedType]
    nodes: tuple[Node, ...]  # In an order in which they can run.
    output: str


@dataclass(frozen=True, eq=False)
class Weight:
    name: str  # As the user knows it, such as "fc.weight".
    tensor: Stored


@dataclass(frozen=True, eq=False)
class Model:
    """Constants and attributes are Python numbers, strings, tuples, `None`, dtypes, tensors, tokens or `Opaque`."""

    label: str
    release: str
    main: Function
    functions: Mapping[str, Function]  # The main one included.
    constants: Mapping[str, Any]  # Any function may use any of them.
    weights: Mapping[str, Weight]  # By the names that nodes use.
