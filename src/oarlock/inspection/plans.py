"""A model's plan for one set of inputs. Kernels are chosen by size, so the model is run once to find them."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass

import numpy as np

from oarlock.api.model import Model
from oarlock.backends.device import BoundSegment, Instance, Temporary
from oarlock.ir.dims import Sizes, Symbol
from oarlock.ir.graph import Graph, Value
from oarlock.ir.types import TensorType
from oarlock.runtime.cost import Meter, OpCost


@dataclass(frozen=True)
class PlanView:
    graph: Graph
    instructions: dict[Hashable, OpCost]  # By node, in running order. A mere view of memory is not one.
    temporaries: list[Temporary]
    seen: dict[Value, TensorType]  # The instructions' results.
    sizes: Sizes  # Of the inputs.

    def type_of(self, value: Value) -> TensorType:
        """With real sizes, as far as they are known."""
        try:
            return self.seen.get(value) or value.type.with_shape(self.sizes.substitute(value.shape))
        except KeyError:
            return value.type

    @property
    def arena_bytes(self) -> int:
        return max((item.offset + item.nbytes for item in self.temporaries), default=0)


class _Watcher(Meter):
    def __init__(self) -> None:
        super().__init__()
        self.segments: dict[Hashable, BoundSegment] = {}
        self.seen: dict[Value, TensorType] = {}

    def see_segment(self, step: Hashable, bound: BoundSegment) -> None:
        self.segments.setdefault(step, bound)

    def record(self, device: str, instance: Instance, kernel: str, seconds: float) -> None:
        super().record(device, instance, kernel, seconds)
        self.seen.update(zip(instance.node.outputs, instance.outputs))


def view_plan(model: Model, feed: Mapping[str, np.ndarray]) -> PlanView:
    watcher = _Watcher()
    plan = model._session.observe(feed, None, watcher)
    temporaries = [item for bound in watcher.segments.values() for item in bound.temporaries()]
    fed = (zip(x.shape, feed[x.name].shape) for x in plan.graph.parameters if x.name in feed)
    sizes = Sizes({dim: size for pairs in fed for dim, size in pairs if isinstance(dim, Symbol)})
    return PlanView(plan.graph, watcher.ops, temporaries, watcher.seen, sizes)
