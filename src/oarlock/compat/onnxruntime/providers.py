"""Execution providers, as oarlock's devices."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from oarlock.compat.onnxruntime.errors import InvalidArgument
from oarlock.compat.placement import find_gpu

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"

Providers: TypeAlias = Sequence[str | tuple[str, Mapping[str, Any]]] | None
ProviderOptions: TypeAlias = Sequence[Mapping[str, Any]] | None


def get_all_providers() -> list[str]:
    return [CUDA, CPU]


def get_available_providers() -> list[str]:
    return [CUDA, CPU] if find_gpu() else [CPU]


def get_device() -> str:
    return "GPU" if find_gpu() else "CPU"


def chosen_gpu(providers: Providers, options: ProviderOptions) -> int | None:
    """The GPU of the first provider that works here. As in ONNX Runtime, the CPU ends every list."""
    if isinstance(providers, str) or (options and len(options) != len(providers or ())):
        raise InvalidArgument("`providers` must be a list, and `provider_options` must be as long, if it is given")
    for n, provider in enumerate(providers or ()):
        name, settings = (provider, options[n] if options else {}) if isinstance(provider, str) else provider
        if name == CPU:
            break
        ordinal = str(settings.get("device_id", 0))
        if name == CUDA and ordinal.isdecimal() and find_gpu(int(ordinal)):
            return int(ordinal)
        warnings.warn(f"the provider {name!r} is not available on oarlock here, so it is passed over", stacklevel=3)
    return None
