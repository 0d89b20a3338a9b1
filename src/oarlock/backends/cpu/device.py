"""The `cpu` device: which passes it wants, and which nodes it can run."""

from __future__ import annotations

from functools import cache, partial

from oarlock.backends.cpu.codegen.compiler import Compiler, compiler_for
from oarlock.backends.cpu.codegen.dispatcher import Lead, Serve
from oarlock.backends.cpu.codegen.target import Target, host_target
from oarlock.backends.cpu.kernels import families
from oarlock.backends.cpu.kernels.conv.winograd_choice import prefers_winograd
from oarlock.backends.cpu.kernels.pipes import can_pipe
from oarlock.backends.cpu.segment import CpuSegment
from oarlock.backends.device import Device, Segment
from oarlock.engine.contexts import CONTEXTS
from oarlock.engine.cores import usable_cores
from oarlock.engine.threads import ThreadPool
from oarlock.ir.graph import Graph, Node
from oarlock.ir.ops.elementwise import Cast
from oarlock.ir.types import FLOAT16, FLOAT64
from oarlock.passes.fusion import fuse, pipe
from oarlock.passes.hoisting import hoist
from oarlock.passes.in_place import update_in_place
from oarlock.passes.pipeline import is_quantised, optimise
from oarlock.passes.planes import keep_planes
from oarlock.passes.precision import (
    FULL,
    Precision,
    narrow_changing_product,
    narrow_early,
    narrow_weights,
    widen_in_each_reader,
)
from oarlock.passes.prune import prune
from oarlock.passes.rewriter import apply_rewrites


@cache
def pool_for(compiler: Compiler) -> ThreadPool:
    return ThreadPool(compiler[Lead()].address, compiler[Serve()].address)


class CpuDevice(Device):
    name = "cpu"

    def __init__(
        self,
        threads: int | None = None,
        target: Target | None = None,
        precision: Precision = FULL,
        trains: bool = False,
    ) -> None:
        self._compiler = compiler_for(target or host_target())
        self._pool, self._threads = pool_for(self._compiler), threads or usable_cores()
        self._precision, self._trains = precision, trains

    def for_training(self) -> Device:
        """Only bfloat16 has the range for gradients, and without dot products it would save nothing."""
        target, asked = self._compiler.target, self._precision
        is_mixed = asked.floats == "bf16" and asked.layers is None and target.bf16_dot
        return CpuDevice(self._threads, target, asked if is_mixed else FULL, trains=True)

    def release_memory(self) -> int:
        return CONTEXTS.release()

    def prepare(self, graph: Graph) -> Graph:
        target = self._compiler.target
        graph = optimise(graph, target.activations if target.int8_dot else None, [keep_planes])
        if self._precision.floats != "fp32":
            narrowing = narrow_weights(self._precision, bool(target.bf16_dot), partial(prefers_winograd, target))
            narrowing += [narrow_changing_product] if self._trains else []
            graph = apply_rewrites(hoist(apply_rewrites(graph, narrowing)), [narrow_early])
        if self._precision.floats != "fp32" or is_quantised(graph):
            graph = prune(widen_in_each_reader(graph))
        return update_in_place(pipe(fuse(graph, self._can_chain, families.takes_epilogue), can_pipe))

    def has_kernel(self, node: Node) -> bool:
        return families.has_kernel(node)

    def segment(self, graph: Graph) -> Segment:
        return CpuSegment(graph, self._compiler, self._pool, self._threads)

    def _can_chain(self, node: Node) -> bool:
        dtypes = {value.dtype for value in (*node.inputs, *node.outputs)}
        if FLOAT16 in dtypes:
            return isinstance(node.op, Cast) and self._compiler.target.converts_halves and FLOAT64 not in dtypes
        return True
