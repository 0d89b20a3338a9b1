"""A model's inputs and outputs as the protocol sees them.

The protocol has neither complex numbers nor packed sequences. So a complex tensor travels as floats, with a last axis
for the two parts, and each level of a tensor's offsets as a tensor of its own, such as `words@offsets`.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from oarlock.api.model import Model
from oarlock.api.program import TensorSpec
from oarlock.errors import UnsupportedError
from oarlock.ir.types import INT64
from oarlock.packed import MOST_LEVELS, offsets_name, unpacked
from oarlock.serve.errors import Refusal, quoted
from oarlock.serve.tensors import DATATYPES


class Signature:
    def __init__(self, model: Model) -> None:
        self._outputs = [spec.name for spec in model.outputs]
        self._required = [spec.name for spec in model.inputs if spec.name not in model.scope]
        self.inputs, self.outputs = list(_described(model.inputs)), list(_described(model.outputs))
        # As in Paddle, the feed decides whether a tensor has offsets, whatever the file declares.
        self._dtypes = dict.fromkeys(_offsets(spec.name for spec in model.inputs), INT64)
        self._dtypes |= {spec.name: spec.dtype for spec in model.inputs}
        self._may_give = {*self._outputs, *_offsets(self._outputs)}

    def check_names(self, inputs: Iterable[str], outputs: Iterable[str]) -> None:
        """Only inputs pass: a session would let a feed replace any variable, a weight included."""
        if unknown := [name for name in inputs if name not in self._dtypes]:
            raise Refusal(f"the model has no input {quoted(unknown[0])}; its inputs are {_names(self.inputs)}")
        if unknown := [name for name in outputs if name not in self._may_give]:
            raise Refusal(f"the model has no output {quoted(unknown[0])}; its outputs are {_names(self.outputs)}")

    def feed(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        if missing := [name for name in self._required if name not in inputs]:
            raise Refusal(f"input {missing[0]!r} is missing; the model's inputs are {_names(self.inputs)}")
        return {name: _taken(name, array, self._dtypes[name]) for name, array in inputs.items()}

    def carried(self, results: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        arrays = unpacked(dict(zip(self._outputs, results)))
        return {name: np.stack([x.real, x.imag], -1) if x.dtype.kind == "c" else x for name, x in arrays.items()}


def _carrier(dtype: np.dtype) -> np.dtype:
    return np.finfo(dtype).dtype if dtype.kind == "c" else dtype


def _described(specs: Sequence[TensorSpec]) -> Iterator[dict[str, Any]]:
    for spec in {spec.name: spec for spec in specs}.values():
        if _carrier(spec.dtype) not in DATATYPES:
            raise UnsupportedError(f"{spec.name!r} holds {spec.dtype}, which the protocol cannot carry")
        sizes = [-1] if spec.shape is None else [-1 if size is None else size for size in spec.shape]
        shape = sizes + [2] * (spec.dtype.kind == "c")
        yield {"name": spec.name, "datatype": DATATYPES[_carrier(spec.dtype)], "shape": shape}
        for level in range(spec.lod_level):
            yield {"name": offsets_name(spec.name, level), "datatype": "INT64", "shape": [-1]}


def _offsets(names: Iterable[str]) -> list[str]:
    return [offsets_name(name, level) for name in names for level in range(MOST_LEVELS)]


def _names(described: Sequence[Mapping[str, Any]]) -> str:
    return ", ".join(repr(tensor["name"]) for tensor in described) or "none"


def _taken(name: str, array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if array.dtype != _carrier(dtype):
        raise Refusal(f"input {name!r} must be {DATATYPES[_carrier(dtype)]}, not {DATATYPES[array.dtype]}")
    if dtype.kind != "c":
        return array
    if array.shape[-1:] != (2,):
        raise Refusal(f"input {name!r} is complex, so it needs a last axis of 2, for the real and imaginary parts")
    return array.view(dtype)[..., 0]
