"""What stays on the GPU between runs: weights, and results that the host has not asked for."""

from __future__ import annotations

import math
import weakref
from dataclasses import dataclass
from typing import Any

import numpy as np

from oarlock.backends.cuda.execution.gpu import Block, Gpu
from oarlock.backends.device import Resident
from oarlock.backends.lowering.tensor import Buffer, Ints, Tensor
from oarlock.ir.constants import Held, Stored
from oarlock.ir.types import FLOAT16

_HALF_EXPONENT = 15  # Numbers below 2**15 stay finite when they are rounded to half precision.
_LARGEST_SHIFT = 100


class Weights:
    """Constants in the forms that kernels read. Each is uploaded when first needed, and serves every input shape."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._blocks: list[Block] = []
        self._halves: dict[Stored, tuple[Buffer, float] | None] = {}

    @property
    def nbytes(self) -> int:
        return sum(block.nbytes for block in self._blocks)

    def upload(self, array: np.ndarray) -> int:
        self._blocks.append(self._gpu.upload(array))
        return self._blocks[-1].address

    def halved(self, w: Tensor) -> tuple[Tensor, float]:
        """A float32 constant as halves times a power of two, which puts its largest element at the top of their range.

        Folding a batch norm can leave weights so small that they would lose most of their bits, or so large that they
        would overflow. Anything but a finite constant comes back as it is.
        """
        if (constant := w.buffer.constant) is None:
            return w, 1.0
        if constant not in self._halves:
            self._halves[constant] = self._halve(constant.read())
        if (found := self._halves[constant]) is None:
            return w, 1.0
        return Tensor(found[0], FLOAT16, w.shape, w.strides, w.offset), found[1]

    def _halve(self, array: np.ndarray) -> tuple[Buffer, float] | None:
        largest = float(max(array.max(initial=0), -array.min(initial=0)))
        shift = _HALF_EXPONENT - math.frexp(largest)[1]
        if not math.isfinite(largest) or abs(shift) > _LARGEST_SHIFT:
            return None
        with np.errstate(under="ignore"):
            halves = np.multiply(array, np.float32(2.0**shift), np.empty(array.shape, FLOAT16))
        return Buffer(halves.nbytes, self.upload(halves)), 2.0**-shift


@dataclass(eq=False)
class Lease:
    """The right to a block, which lasts while any result that lies in it does."""

    gpu: Gpu
    block: Block


class Leases:
    """Memory for the results that a segment keeps, one block for each run.

    A training step reads the last step's block and writes another, so two blocks take turns, and so do two graphs.
    """

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._blocks: dict[Block, weakref.ref[Lease]] = {}

    def take(self, nbytes: int) -> Lease:
        block = next((x for x, lease in self._blocks.items() if x.nbytes >= nbytes and lease() is None), None)
        if block is None:
            self._blocks = {x: lease for x, lease in self._blocks.items() if lease()}
            block = self._gpu.allocate(nbytes)
        taken = Lease(self._gpu, block)
        self._blocks[block] = weakref.ref(taken)
        return taken


class GpuArray(Resident):
    def __init__(self, lease: Lease, address: int, dtype: np.dtype, shape: Ints) -> None:
        self.gpu, self.address, self.dtype, self.shape = lease.gpu, address, dtype, shape
        self.block, self._lease = lease.block, lease
        self._on_host: np.ndarray | None = None

    def read(self) -> np.ndarray:
        if self._on_host is None:
            self._on_host = self._download()
        return self._on_host

    def _download(self) -> np.ndarray:
        array = np.empty(self.shape, self.dtype)
        if array.size:
            with self.gpu.claimed():
                self.gpu.to_host(array.ctypes.data, self.address, array.nbytes)
                self.gpu.wait()
        array.flags.writeable = False
        return array

    def __reduce__(self) -> tuple[Any, ...]:
        return Held, (self.read(),)
