"""`InferenceSession`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from oarlock.api.model import Model, open_for_inference
from oarlock.api.program import File, TensorSpec
from oarlock.compat.onnxruntime import errors
from oarlock.compat.onnxruntime.errors import Partial, raising_as_onnxruntime
from oarlock.compat.onnxruntime.options import RunOptions, SessionOptions
from oarlock.compat.onnxruntime.providers import CPU, CUDA, ProviderOptions, Providers, chosen_gpu
from oarlock.compat.placement import place
from oarlock.importers.onnx.source import OnnxSource
from oarlock.importers.source import Declared
from oarlock.ir.types import dtype_name

_TYPE_NAMES = {"float32": "float", "float64": "double"}


@dataclass(frozen=True)
class NodeArg:
    """An input or an output. A free size is its name in the file, or None if it has none."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    custom_metadata_map: dict[str, str]
    producer_name: str
    graph_name: str
    domain: str
    description: str
    version: int


class InferenceSession(Partial):
    """Threads may share it."""

    def __init__(
        self,
        path_or_bytes: File,
        sess_options: SessionOptions | None = None,
        providers: Providers = None,
        provider_options: ProviderOptions = None,
        **tuning: object,
    ) -> None:
        self._options = sess_options or SessionOptions()
        if self._options.optimized_model_filepath:
            raise errors.NotImplemented("oarlock does not rewrite model files: leave optimized_model_filepath empty")
        if isinstance(path_or_bytes, str | os.PathLike) and not os.path.isfile(path_or_bytes):
            raise errors.NoSuchFile(f"there is no file {os.fspath(path_or_bytes)}")
        with raising_as_onnxruntime():
            self._program = open_for_inference(path_or_bytes)
        source = self._program._source
        if not isinstance(source, OnnxSource):
            raise errors.InvalidProtobuf(f"{source.label} is not an ONNX model; open it with oarlock.load")
        self._source, self._positions = source, {spec.name: n for n, spec in enumerate(source.outputs)}
        self._load(chosen_gpu(providers, provider_options))

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[np.ndarray]:
        """No names means every output."""
        if unknown := [name for name in output_names or () if name not in self._positions]:
            raise errors.InvalidArgument(f"the model has no output {unknown[0]!r}; it has {list(self._positions)}")
        if run_options and run_options.terminate:
            raise errors.Fail("the run was not started, since its RunOptions say to terminate")
        with raising_as_onnxruntime():
            outputs = self._model.predict(input_feed)
        return [outputs[self._positions[name]] for name in output_names] if output_names else outputs

    def get_inputs(self) -> list[NodeArg]:
        return list(map(_described, self._model.inputs, self._source.inputs))

    def get_outputs(self) -> list[NodeArg]:
        return list(map(_described, self._model.outputs, self._source.outputs))

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have a default."""
        graph, variables = self._source.model.graph, self._source.variables
        found = (variables[name] for name, _ in graph.inputs if name in graph.initializers and name in variables)
        return [_described(TensorSpec(x.name, x.dtype, x.shape), x) for x in found]

    def get_modelmeta(self) -> ModelMetadata:
        model = self._source.model
        return ModelMetadata(
            dict(model.metadata), model.producer_name, model.graph.name, model.domain, model.description, model.version
        )

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return list(self.get_provider_options())

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        gpus = [device.name for device in self._model._session.devices if device.name.startswith("cuda")]
        return {CUDA: {"device_id": gpus[0].partition(":")[2] or "0"}, CPU: {}} if gpus else {CPU: {}}

    def set_providers(self, providers: Providers = None, provider_options: ProviderOptions = None) -> None:
        self._load(chosen_gpu(providers, provider_options))

    def disable_fallback(self) -> None:
        """A run that fails is never tried again elsewhere."""

    def _load(self, gpu: int | None) -> None:
        threads = max(self._options.intra_op_num_threads, 0)
        with raising_as_onnxruntime():
            self._model = Model(self._program, place(gpu, "fp32", "fp32", threads, self._source))


def _described(spec: TensorSpec, declared: Declared) -> NodeArg:
    shape, dtype = spec.shape or (), dtype_name(declared.dtype)
    names = declared.size_names if len(declared.size_names) == len(shape) else [""] * len(shape)
    sizes = [name or None if size is None else size for size, name in zip(shape, names)]
    return NodeArg(spec.name, f"tensor({_TYPE_NAMES.get(dtype, dtype)})", sizes)
