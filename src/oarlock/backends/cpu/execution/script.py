"""What lowering leaves for a binding. All that it lacks is a place for each temporary."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from oarlock.backends.cpu.codegen.kernel import Kernel
from oarlock.backends.cpu.execution.weights import Weights
from oarlock.backends.device import Instance
from oarlock.backends.lowering.tensor import Buffer, Tensor


@dataclass(slots=True)
class Launch:
    kernel: Kernel
    address: int
    block: int  # Where its arguments start among the words.
    instance: Instance


@dataclass(slots=True)
class Script:
    launches: list[Launch]
    entries: np.ndarray  # For each launch, its address and the byte at which its arguments start.
    tasks: Sequence[int]  # Of each launch.
    words: Sequence[int] | np.ndarray
    temporaries: list[Buffer]
    # The words that still lack a base, above whose base that is: a temporary's, or for -1 that of the words themselves.
    pointers: np.ndarray
    scratch_bytes: int
    outputs: Sequence[Tensor]
    weights: Weights
    tables: Sequence[np.ndarray]  # What other words point into, like `held`, but these depend on sizes.
    held: list[Any]
