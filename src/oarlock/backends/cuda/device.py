"""The `cuda` device: opening a GPU, and which nodes it can run."""

from __future__ import annotations

import os
import threading
from importlib.util import find_spec

from oarlock.backends.cuda.codegen.maths import NARROW_OPERANDS
from oarlock.backends.cuda.codegen.pointwise import can_generate
from oarlock.backends.cuda.execution.driver import DriverGpu
from oarlock.backends.cuda.execution.gpu import Gpu
from oarlock.backends.cuda.kernels.families import LOWERINGS
from oarlock.backends.cuda.segment import CudaSegment
from oarlock.backends.device import Device, Segment
from oarlock.errors import DeviceError
from oarlock.ir.graph import Graph, Node
from oarlock.ir.ops.elementwise import Pointwise
from oarlock.passes.fusion import fuse
from oarlock.passes.hoisting import hoist
from oarlock.passes.pipeline import optimise
from oarlock.passes.precision import FULL, Precision, narrow_early, narrow_weights
from oarlock.passes.rewriter import apply_rewrites

_gpus: dict[tuple[int, bool], Gpu] = {}
_opening = threading.Lock()


class CudaDevice(Device):
    """A precision for the whole program is left to the segments, which can then widen a value that overflows.

    One for some layers becomes casts in the graph, so that nothing else is rounded.
    """

    has_memory = True

    def __init__(self, gpu: Gpu, precision: Precision = FULL) -> None:
        self.name, self._gpu, self._precision = gpu.name, gpu, precision

    def for_training(self) -> Device:
        return CudaDevice(self._gpu)

    def release_memory(self) -> int:
        """It waits for a run that has the GPU. The count includes page-locked memory on the host."""
        with self._gpu.claimed():
            return self._gpu.memory.release()

    def prepare(self, graph: Graph) -> Graph:
        graph = optimise(graph)
        if self._precision.floats != "fp32" and self._precision.layers is not None:
            narrowing = narrow_weights(self._precision, has_bf16_dot=True, prefers_float32=lambda *_: False)
            graph = apply_rewrites(hoist(apply_rewrites(graph, narrowing)), [narrow_early])
        graph = fuse(graph, _can_chain, LOWERINGS.takes_epilogue)
        return fuse(graph, lambda _: True, lambda _: False)  # What is left goes to the next device, as chains too.

    def has_kernel(self, node: Node) -> bool:
        return LOWERINGS.has_kernel(node)

    def segment(self, graph: Graph) -> Segment:
        floats = self._precision.floats
        narrow = NARROW_OPERANDS[floats] if floats != "fp32" and self._precision.layers is None else None
        return CudaSegment(graph, self._gpu, narrow)


def _can_chain(node: Node) -> bool:
    return isinstance(node.op, Pointwise) and can_generate(node.op, node.inputs[-1].dtype)


def open_gpu(ordinal: int) -> Gpu:
    """With TRITON_INTERPRET=1 there is one GPU, and it is Triton's interpreter."""
    key = ordinal, os.environ.get("TRITON_INTERPRET", "").lower() in ("1", "true", "on", "yes", "y")
    for gpu in list(_gpus.values()):
        gpu.check_process()
    with _opening:
        if key not in _gpus:
            _gpus[key] = _open(*key)
        return _gpus[key]


def _open(ordinal: int, is_interpreted: bool) -> Gpu:
    if not all(map(find_spec, ("triton", "cuda", "cuda.bindings"))):
        raise DeviceError(
            f"device 'cuda:{ordinal}' needs Triton and cuda-bindings: install oarlock with its extra, "
            "as in pip install '.[cuda]' (Linux only), or use device='cpu'"
        )
    if not is_interpreted:
        from cuda.bindings import driver

        return DriverGpu(ordinal, driver)
    if ordinal:
        raise DeviceError(f"device 'cuda:{ordinal}' is absent: with TRITON_INTERPRET=1 there is only 'cuda:0'")
    from oarlock.backends.cuda.execution.interpreter import InterpreterGpu

    return InterpreterGpu()
