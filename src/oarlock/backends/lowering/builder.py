"""What a lowering can ask for on any device."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from oarlock.backends.device import Instance
from oarlock.backends.lowering.extents import Extents, extents, product
from oarlock.backends.lowering.tensor import Buffer, Tensor
from oarlock.ir.graph import Value
from oarlock.ir.ops.fused import Chain
from oarlock.ir.types import FLOAT32, INT64


class BaseLaunchBuilder(ABC):
    """What a lowering is given. It describes the node that is being lowered, and takes its launches."""

    instance: Instance
    epilogue: tuple[Chain, Sequence[Tensor]] | None  # The chain that ends the node, and its other operands.
    destination: Tensor | None  # Where a later node would like the result: a strided part of a concatenation.

    def __init__(self) -> None:
        self.shared: dict[Hashable, Any] = {}  # Copies made so far, for any later node that wants the same.

    def empty(self, shape: Extents, dtype: np.dtype = FLOAT32) -> Tensor:
        """A dense temporary. It lives from the first launch that is given it to the last."""
        return Tensor.over(Buffer(product(shape) * dtype.itemsize), dtype, shape)

    @property
    def result_shape(self) -> Extents:
        return extents(self.instance.outputs[0].shape)

    def result(self, index: int = 0) -> Tensor:
        """Dense memory for one of the node's results."""
        return self.memory_for(self.instance.node.outputs[index], self.instance.outputs[index])

    def memory_for(self, value: Value, type_: Any) -> Tensor:
        """A device may choose a narrower dtype than the type's, if its kernels and its `copy` convert."""
        return self.empty(type_.shape, type_.dtype)

    @abstractmethod
    def table(
        self, make: Callable[..., np.ndarray], *arguments: Any, shape: Extents | None = None, dtype: np.dtype = INT64
    ) -> Tensor:
        """The array that a pure function makes, where kernels can read it. Without a `shape`, it is flat."""

    @abstractmethod
    def copy(self, x: Tensor, out: Tensor) -> None:
        """out = x, with broadcasting."""
