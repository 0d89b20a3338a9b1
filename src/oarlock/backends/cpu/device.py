"""The `cpu` device: which passes it wants, and which nodes it can run."""

from __future__ import annotations

from functools import cache

from oarlock.backends.cpu.codegen.compiler import Compiler, compiler_for
from oarlock.backends.cpu.codegen.dispatcher import Lead, Serve
from oarlock.backends.cpu.codegen.target import Target, host_target
from oarlock.backends.cpu.kernels import families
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
from oarlock.passes.pipeline import optimise


@cache
def pool_for(compiler: Compiler) -> ThreadPool:
    return ThreadPool(compiler[Lead()].address, compiler[Serve()].address)


class CpuDevice(Device):
    name = "cpu"

    def __init__(self, threads: int | None = None, target: Target | None = None) -> None:
        self._compiler = compiler_for(target or host_target())
        self._pool, self._threads = pool_for(self._compiler), threads or usable_cores()

    def release_memory(self) -> int:
        return CONTEXTS.release()

    def prepare(self, graph: Graph) -> Graph:
        graph = optimise(graph)
        return pipe(fuse(graph, self._can_chain, families.takes_epilogue), can_pipe)

    def has_kernel(self, node: Node) -> bool:
        return families.has_kernel(node)

    def segment(self, graph: Graph) -> Segment:
        return CpuSegment(graph, self._compiler, self._pool, self._threads)

    def _can_chain(self, node: Node) -> bool:
        dtypes = {value.dtype for value in (*node.inputs, *node.outputs)}
        if FLOAT16 in dtypes:
            return isinstance(node.op, Cast) and self._compiler.target.converts_halves and FLOAT64 not in dtypes
        return True
