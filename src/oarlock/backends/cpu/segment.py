"""Lowering a stretch of nodes to launches, for one set of shapes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from oarlock.backends.cpu.codegen.compiler import Compiler
from oarlock.backends.cpu.codegen.kernel import FIRST_ARRAY, SLOT_SHIFT
from oarlock.backends.cpu.execution.arena import Arena
from oarlock.backends.cpu.execution.binder import Binder
from oarlock.backends.cpu.execution.binding import CpuBinding
from oarlock.backends.cpu.execution.pool import Pool
from oarlock.backends.cpu.execution.tensor import Buffer, Tensor
from oarlock.backends.cpu.execution.weights import Weights
from oarlock.backends.cpu.kernels.copy import copy
from oarlock.backends.cpu.kernels.registry import LOWERINGS
from oarlock.backends.device import Binding, Instance, Segment
from oarlock.ir.graph import Graph, Node, Value
from oarlock.ir.ops.fused import Chain, Fused, may_stretch
from oarlock.ir.ops.movement import Concat
from oarlock.ir.types import TensorType


class CpuSegment(Segment):
    def __init__(self, graph: Graph, compiler: Compiler, arena: Arena, pool: Pool) -> None:
        self._graph, self._compiler, self._arena, self._pool = graph, compiler, arena, pool
        self._weights = Weights()
        self._constants = {
            x: _tensor(x.type, constant=x.constant) for node in graph.nodes for x in node.inputs if x.constant
        }
        self._concatenated = {x: node for node in graph.nodes if isinstance(node.op, Concat) for x in node.inputs}
        self._may_stretch = {node for node in graph.nodes if may_stretch(node)}

    def bind(self, instances: Sequence[Instance], inputs: Sequence[TensorType]) -> Binding:
        b = Binder(self._compiler, self._weights, self._pool.threads)
        tensors, joined = self._constants.copy(), _Concatenations(b, self._concatenated, instances)
        for slot, (value, type_) in enumerate(zip(self._graph.parameters, inputs), FIRST_ARRAY):
            tensors[value] = _tensor(type_, base=slot << SLOT_SHIFT)
        for instance in instances:
            node = instance.node
            b.instance, b.epilogue, b.destination = instance, None, joined.place_for(node)
            results = self._lower(b, instance.op, [tensors[x] for x in node.inputs])
            tensors.update(zip(node.outputs, results if isinstance(results, tuple | list) else [results], strict=True))

        outputs, by_node = [], {instance.node: instance for instance in instances}
        for slot, value in enumerate(self._graph.results, FIRST_ARRAY + len(inputs)):
            out = tensors[value]
            if out.buffer.base is not None or out.buffer.constant or not out.fills_buffer:
                assert value.node
                b.instance, view, out = by_node[value.node], out, b.empty(out.shape, out.dtype)
                copy(b, view, out)
            out.buffer.base = slot << SLOT_SHIFT  # Kernels write straight into the array that the caller gets.
            outputs.append(out)
        return CpuBinding(b, len(inputs), outputs, self._arena, self._pool)

    def _lower(self, b: Binder, op: Any, operands: list[Tensor]) -> Any:
        instance = b.instance
        if instance.outputs and all(0 in type_.shape for type_ in instance.outputs):
            return [b.result(n) for n in range(len(instance.outputs))]
        if isinstance(op, Fused):
            operands, others = operands[: op.arity], operands[op.arity :]
            if instance.node in self._may_stretch:
                core = op.core.infer(*instance.inputs[: op.arity])
                if core.shape != instance.outputs[0].shape:  # A free size was 1, so the epilogue goes on its own.
                    destination, b.destination, b.instance = b.destination, None, replace(instance, outputs=[core])
                    y = LOWERINGS[type(op.core)].bind(b, op.core, *operands)
                    b.destination, b.instance = destination, instance
                    return LOWERINGS[Chain].bind(b, op.epilogue, y, *others)
            b.epilogue, op = (op.epilogue, others), op.core
        return LOWERINGS[type(op)].bind(b, op, *operands)


class _Concatenations:
    """Gives out the memory of each concatenation early, so that its parts can be made in place."""

    def __init__(self, b: Binder, concatenated: dict[Value, Node], instances: Sequence[Instance]) -> None:
        self._b, self._concatenated = b, concatenated
        self._instances: dict[Node, Any] = {x.node: x for x in instances} if concatenated else {}
        self._wholes: dict[Node, Tensor] = {}

    def place_for(self, node: Node) -> Tensor | None:
        if isinstance(node.op, Concat):
            return self._whole(node)
        return self._as_part(node)

    def _as_part(self, node: Node) -> Tensor | None:
        if len(node.outputs) != 1 or (concat := self._concatenated.get(node.outputs[0])) is None:
            return None
        instance, index = self._instances[concat], concat.inputs.index(node.outputs[0])
        lengths = [part.shape[instance.op.axis] for part in instance.inputs[: index + 1]]
        return self._whole(concat).narrowed(instance.op.axis, sum(lengths[:-1]), lengths[-1])

    def _whole(self, concat: Node) -> Tensor:
        if concat not in self._wholes:
            (type_,) = self._instances[concat].outputs
            self._wholes[concat] = self._b.empty(type_.shape, type_.dtype)
        return self._wholes[concat]


def _tensor(type_: Any, **where: Any) -> Tensor:
    return Tensor.over(Buffer(math.prod(type_.shape) * type_.dtype.itemsize, **where), type_.dtype, type_.shape)
