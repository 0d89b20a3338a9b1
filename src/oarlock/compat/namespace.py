"""Every name in the stand-in: `paddle.inference`, and the little else that applications touch on their way to it."""

from __future__ import annotations

import importlib
from types import ModuleType
from typing import Any

from oarlock.compat import inference
from oarlock.compat.errors import DeviceRuntimeError, UnsupportedRuntimeError, outside_the_stand_in
from oarlock.compat.inference.functions import PADDLE_VERSION
from oarlock.compat.inference.tensors import EagerTensor
from oarlock.compat.modules import fill
from oarlock.compat.placement import find_gpu


def populate(paddle: ModuleType) -> None:
    fill(paddle, _modules())


def _modules() -> dict[str, dict[str, Any]]:
    device_queries = {
        "get_device": lambda: "gpu:0" if find_gpu() else "cpu",
        "is_compiled_with_cuda": lambda: find_gpu() is not None,
        "is_compiled_with_rocm": lambda: False,
    }
    return {
        "paddle": {
            "__version__": PADDLE_VERSION,
            "Tensor": EagerTensor,
            "enable_static": lambda: None,
            **device_queries,
        },
        "paddle.device": {"synchronize": _synchronize, **device_queries},
        "paddle.device.cuda": {
            "device_count": _gpu_count,
            "get_device_capability": _capability,
            "synchronize": _synchronize,
        },
        "paddle.distributed": {"get_rank": lambda: 0},
        "paddle.framework": {"use_pir_api": lambda: True},
        "paddle.inference": {name: getattr(inference, name) for name in ("__all__", *inference.__all__)},
        "paddle.io": _placeholders("paddle.io", "BatchSampler DataLoader Dataset DistributedBatchSampler Sampler"),
        "paddle.nn": {},
        "paddle.nn.functional": {},
        "paddle.utils": {"try_import": _try_import},
        "paddle.version": {"cuda": lambda: "False", "cudnn": lambda: "False"},  # Strings, as on Paddle's CPU build.
        "paddle.vision": {},
        "paddle.vision.transforms": _placeholders("paddle.vision.transforms", "ColorJitter Compose"),
    }


def _placeholders(module: str, names: str) -> dict[str, type]:
    """Classes for training, which applications import and subclass even when they only predict."""

    def refuse_to_make(self: object, *arguments: object, **options: object) -> None:
        if type(self).__module__ == module:
            raise UnsupportedRuntimeError(outside_the_stand_in(f"a working {module}.{type(self).__name__}"))

    return {name: type(name, (), {"__module__": module, "__init__": refuse_to_make}) for name in names.split()}


def _synchronize(device: object = None) -> None:
    """A run has finished by the time that it returns."""


def _gpu_count() -> int:
    return gpu.gpus_in_machine if (gpu := find_gpu()) else 0


def _capability(device: int | str | None = None) -> tuple[int, int]:
    ordinal = str(device or 0).removeprefix("gpu:")
    if not ordinal.isdecimal() or not (gpu := find_gpu(int(ordinal))):
        raise DeviceRuntimeError(f"oarlock has no GPU {ordinal} here, so it has no compute capability")
    return divmod(gpu.capability, 10)


def _try_import(module_name: str, err_msg: str | None = None) -> ModuleType:
    try:
        return importlib.import_module(module_name)
    except ImportError as error:
        raise ImportError(err_msg or f"{module_name} is needed, but cannot be imported: {error}") from error
