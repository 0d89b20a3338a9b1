"""`Config`: which files to open, and where to run them."""

from __future__ import annotations

import copy
import operator
import os
from collections.abc import Callable
from typing import Any, NoReturn

from oarlock.compat import placement
from oarlock.compat.errors import (
    DeviceRuntimeError,
    FormatRuntimeError,
    InputTypeError,
    InputValueError,
    UnsupportedRuntimeError,
)
from oarlock.compat.inference.enums import PrecisionType
from oarlock.compat.inference.switches import Switches
from oarlock.importers.source import Source
from oarlock.passes.precision import FloatType

# Int8 needs scales, and a file that has them needs no switch.
_NARROW: dict[PrecisionType, FloatType] = {PrecisionType.Half: "fp16", PrecisionType.Bfloat16: "bf16"}


def _needs(hardware: str) -> Callable[..., NoReturn]:
    def refuse(self: object, *arguments: object, **options: object) -> NoReturn:
        raise DeviceRuntimeError(f"oarlock cannot run on {hardware}: use the CPU or a CUDA GPU")

    return refuse


def _lacks(feature: str) -> Callable[..., NoReturn]:
    def refuse(self: object, *arguments: object, **options: object) -> NoReturn:
        raise UnsupportedRuntimeError(f"oarlock's stand-in does not have {feature}; code that needs it must use Paddle")

    return refuse


class XpuConfig:
    """Clients import it whatever their device, but make one only for an XPU."""

    __init__ = _needs("an XPU")


class Config(Switches):
    """`Config(model_file, params_file)`, `Config(folder, prefix)`, `Config(folder)`, `Config(other)` or `Config()`."""

    Precision = PrecisionType
    Float32, Int8, Half, Bfloat16 = PrecisionType

    def __init__(self, *location: Any) -> None:
        super().__init__()
        self._model_dir = self._prog_file = self._params_file = ""
        self._buffers: tuple[bytes, bytes] | None = None
        self._gpu: int | None = None
        self._threads: int | None = None  # Until a client says, every core: Paddle's one would waste the others.
        self._profile = self._tensorrt = self._bfloat16 = False
        self._gpu_precision: FloatType = "fp32"
        self._pool_megabytes, self._tensorrt_precision = 100, PrecisionType.Float32
        match location:
            case [Config() as other]:
                vars(self).update(copy.deepcopy(vars(other)))
            case [_, *_]:
                self.set_model(*location)

    # The model.

    def set_model(self, model: str, params: str | None = None, /) -> None:
        if not isinstance(model, str) or not isinstance(params, str | None):
            raise InputTypeError(f"Config takes paths as str, but got {model!r} and {params!r}")
        if params is None:
            location = model, "", ""
        elif os.path.isdir(model):
            prefix = os.path.join(model, params)
            location = "", _existing(f"{prefix}.json", f"{prefix}.pdmodel"), f"{prefix}.pdiparams"
        else:
            location = "", _existing(model), params
        self._model_dir, self._prog_file, self._params_file = location
        self._buffers = None

    def set_prog_file(self, path: str, /) -> None:
        self._prog_file = path

    def set_params_file(self, path: str, /) -> None:
        self._params_file = path

    def set_model_buffer(self, program: bytes | str, size: int, params: bytes | str, params_size: int, /) -> None:
        self._buffers = _leading_bytes(program, size), _leading_bytes(params, params_size)

    def model_dir(self) -> str:
        return self._model_dir

    def prog_file(self) -> str:
        return self._prog_file

    def params_file(self) -> str:
        return self._params_file

    def model_from_memory(self) -> bool:
        return self._buffers is not None

    # The device.

    def disable_gpu(self) -> None:
        self._gpu, self._gpu_precision = None, "fp32"

    def enable_use_gpu(
        self, memory_pool_init_size_mb: int, device_id: int = 0, precision_mode: PrecisionType = PrecisionType.Float32
    ) -> None:
        """Without that GPU the model stays on the CPU, as on Paddle's CPU build."""
        self._gpu = device_id if placement.find_gpu(device_id) else None
        self._gpu_precision = _NARROW.get(PrecisionType(int(precision_mode)), "fp32")
        if self.use_gpu():
            self._pool_megabytes = memory_pool_init_size_mb

    def enable_tensorrt_engine(
        self,
        workspace_size: int = 0,
        max_batch_size: int = 1,
        min_subgraph_size: int = 3,
        precision_mode: PrecisionType = PrecisionType.Float32,
        *tuning: object,
        **more_tuning: object,
    ) -> None:
        """There is no TensorRT, but this is how some clients ask for half precision."""
        self._tensorrt, self._tensorrt_precision = self.use_gpu(), PrecisionType(int(precision_mode))
        self._gpu_precision = _NARROW.get(self._tensorrt_precision, self._gpu_precision)

    def enable_onednn_bfloat16(self) -> None:
        """It is for the CPU, and `disable_onednn` turns it off with the rest of oneDNN."""
        self._bfloat16 = True

    def onednn_bfloat16_enabled(self) -> bool:
        return self._bfloat16

    enable_mkldnn_bfloat16, mkldnn_bfloat16_enabled = enable_onednn_bfloat16, onednn_bfloat16_enabled

    def enable_low_precision_io(self, x: bool = True) -> None:
        if x:
            raise InputValueError("enable_low_precision_io is not offered: inputs and outputs keep the model's dtypes")

    def set_cpu_math_library_num_threads(self, count: int, /) -> None:
        self._threads = operator.index(count) if count > 0 else None

    def use_gpu(self) -> bool:
        return self._gpu is not None

    def gpu_device_id(self) -> int:
        return self._gpu or 0

    def memory_pool_init_size_mb(self) -> int:
        return self._pool_megabytes

    def fraction_of_gpu_memory_for_pool(self) -> float:
        """No memory is set aside before it is needed."""
        return 0.0

    def tensorrt_precision_mode(self) -> PrecisionType:
        return self._tensorrt_precision

    def tensorrt_engine_enabled(self) -> bool:
        return self._tensorrt

    def cpu_math_library_num_threads(self) -> int:
        return self._threads or 1

    def enable_profile(self) -> None:
        self._profile = True

    def summary(self) -> str:
        """A table of the settings that have an effect, as the predictor will get them."""
        files: dict[str, object]
        if self._buffers:
            files = {"model_from_memory": True}
        else:
            files = {"model_dir": self._model_dir, "model_file": self._prog_file, "params_file": self._params_file}
        rows = {name: value for name, value in files.items() if value} | self._placement() | {"profile": self._profile}
        return "".join(f"{name:<19}{value}\n" for name, value in rows.items())

    # What oarlock does not have.

    enable_xpu = set_xpu_config = set_xpu_device_id = xpu_config = _needs("an XPU")
    enable_ipu = set_ipu_config = set_ipu_custom_info = load_ipu_config = _needs("an IPU")
    nnadapter = _needs("NNAdapter's devices")
    dist_config = set_dist_config = _lacks("distributed inference")
    quantizer_config = _lacks("oneDNN's quantiser")
    to_native_config = _lacks("Paddle 1's NativeConfig")

    def enable_custom_device(self, device_type: str, *arguments: object, **options: object) -> NoReturn:
        raise DeviceRuntimeError(f"oarlock cannot run on the device {device_type!r}: use the CPU or a CUDA GPU")

    def use_xpu(self) -> bool:
        return False

    def xpu_device_id(self) -> int:
        return 0

    # For the predictor.

    def _files(self) -> tuple[str | bytes, str | bytes | None]:
        model, params = self._buffers or (self._prog_file or self._model_dir, self._params_file)
        if not model:
            raise FormatRuntimeError("the Config names no model: give it files, or call set_model_buffer")
        return model, params or None

    def _placement(self, source: Source | None = None) -> dict[str, Any]:
        on_gpu = self._gpu_precision if self.use_gpu() else "fp32"
        on_cpu: FloatType = "bf16" if self._bfloat16 and self.onednn_enabled() else "fp32"
        return placement.place(self._gpu, on_gpu, on_cpu, self._threads, source)


def _existing(*candidates: str) -> str:
    for path in filter(os.path.isfile, candidates):
        return path
    raise FormatRuntimeError(f"cannot open the model: there is no file {' or '.join(candidates)}")


def _leading_bytes(buffer: bytes | str, size: int) -> bytes:
    if not isinstance(buffer, bytes | bytearray | memoryview | str):
        raise InputTypeError(f"set_model_buffer takes bytes, but got {type(buffer).__name__}")
    data = buffer.encode() if isinstance(buffer, str) else bytes(buffer)
    if not 0 <= size <= len(data):
        raise InputValueError(f"set_model_buffer got {len(data)} bytes, but was told that there are {size}")
    return data[:size]
