"""Lowering a stretch of nodes to launches, for one set of shapes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from oarlock.backends.device import Instance
from oarlock.backends.lowering.builder import BaseLaunchBuilder
from oarlock.backends.lowering.extents import extents
from oarlock.backends.lowering.registry import Lowerings
from oarlock.backends.lowering.tensor import Tensor
from oarlock.ir.graph import Graph, Node, Value
from oarlock.ir.ops.fused import Fused, may_stretch
from oarlock.ir.ops.movement import Concat
from oarlock.ir.types import TensorType


class Walk:
    """Calls each node's lowering in turn, and keeps track of where each value lies."""

    def __init__(self, graph: Graph, lowerings: Lowerings) -> None:
        self._graph, self._lowerings = graph, lowerings
        self._constants = {x: Tensor.of_constant(x.constant) for node in graph.nodes for x in node.inputs if x.constant}
        self._concatenated = {x: node for node in graph.nodes if isinstance(node.op, Concat) for x in node.inputs}
        self._may_stretch = {node for node in graph.nodes if may_stretch(node)}

    def lower(
        self, b: BaseLaunchBuilder, instances: Sequence[Instance], inputs: Sequence[TensorType], bases: Iterator[int]
    ) -> list[Tensor]:
        """Gives `b` every launch, and returns the results. Each input, then each result, is at the next of `bases`."""
        tensors, joined = self._constants.copy(), _Concatenations(b, self._concatenated, instances)
        for value, type_ in zip(self._graph.parameters, inputs):
            tensors[value] = b.empty(extents(type_.shape), type_.dtype)
            tensors[value].buffer.base = next(bases)
        for instance in instances:
            node = instance.node
            b.instance, b.epilogue, b.destination = instance, None, joined.place_for(node)
            results = self._lower(b, instance.op, [tensors[x] for x in node.inputs])
            tensors.update(zip(node.outputs, results if isinstance(results, tuple | list) else [results], strict=True))

        outputs, by_node = [], {instance.node: instance for instance in instances}
        for value in self._graph.results:
            out = tensors[value]
            if out.buffer.base is not None or out.buffer.constant or not out.fills_buffer or out.dtype != value.dtype:
                assert value.node
                b.instance, view, out = by_node[value.node], out, b.empty(out.shape, value.dtype)
                b.copy(view, out)
            out.buffer.base = next(bases)  # Kernels write straight into the array that the caller gets.
            outputs.append(out)
        return outputs

    def _lower(self, b: BaseLaunchBuilder, op: Any, operands: list[Tensor]) -> Any:
        instance = b.instance
        if instance.outputs and all(0 in type_.shape for type_ in instance.outputs):
            return [b.result(n) for n in range(len(instance.outputs))]
        if isinstance(op, Fused):
            operands, others = operands[: op.arity], operands[op.arity :]
            if instance.node in self._may_stretch:
                core = op.core.infer(*instance.inputs[: op.arity])
                if core.shape != instance.outputs[0].shape:  # A free size was 1, so the epilogue goes on its own.
                    destination, b.destination, b.instance = b.destination, None, replace(instance, outputs=[core])
                    y = self._lowerings.lower(b, op.core, operands)
                    b.destination, b.instance = destination, instance
                    return self._lowerings.lower(b, op.epilogue, [y, *others])
            b.epilogue, op = (op.epilogue, others), op.core
        return self._lowerings.lower(b, op, operands)


class _Concatenations:
    """Gives out the memory of each concatenation early, so that its parts can be made in place."""

    def __init__(self, b: BaseLaunchBuilder, concatenated: dict[Value, Node], instances: Sequence[Instance]) -> None:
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
            outer = self._as_part(concat)  # A gap would cost this one's other readers a copy.
            own = self._b.memory_for(concat.outputs[0], self._instances[concat].outputs[0])
            self._wholes[concat] = outer if outer and outer.is_dense and outer.dtype == own.dtype else own
        return self._wholes[concat]
