"""`Config`: which files to open, and where to run them. Paddle's many tuning switches are accepted and do nothing."""

from __future__ import annotations

import operator
import os
from enum import IntEnum
from typing import Any, NoReturn

from oarlock.compat import placement
from oarlock.compat.errors import DeviceRuntimeError, FormatRuntimeError, InputTypeError, InputValueError, Partial


class PrecisionType(IntEnum):
    Float32 = 0
    Int8 = 1
    Half = 2
    Bfloat16 = 3


class Config(Partial):
    """`Config(model_file, params_file)`, `Config(folder, prefix)`, `Config(folder)`, `Config(other)` or `Config()`."""

    Precision = PrecisionType

    def __init__(self, *location: Any) -> None:
        self._model_dir = self._prog_file = self._params_file = ""
        self._buffers: tuple[bytes, bytes] | None = None
        self._gpu: int | None = None
        self._threads: int | None = None  # Until a client says, every core: Paddle's one would waste the others.
        self._half = self._profile = self._tensorrt = False
        self._ir_optim = self._onednn = True
        match location:
            case [Config() as other]:
                vars(self).update(vars(other))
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
        self._gpu, self._half = None, False

    def enable_use_gpu(
        self, memory_pool_init_size_mb: int, device_id: int = 0, precision_mode: PrecisionType = PrecisionType.Float32
    ) -> None:
        """Without that GPU the model stays on the CPU, as on Paddle's CPU build."""
        self._gpu = device_id if placement.find_gpu(device_id) else None
        self._half = precision_mode == PrecisionType.Half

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
        self._tensorrt = self.use_gpu()
        self._half |= precision_mode == PrecisionType.Half

    def enable_xpu(self, *arguments: object, **options: object) -> NoReturn:
        raise DeviceRuntimeError("oarlock cannot run on an XPU: use the CPU or a CUDA GPU")

    def enable_custom_device(self, device_type: str, *arguments: object, **options: object) -> NoReturn:
        raise DeviceRuntimeError(f"oarlock cannot run on the device {device_type!r}: use the CPU or a CUDA GPU")

    def set_cpu_math_library_num_threads(self, count: int, /) -> None:
        self._threads = operator.index(count) if count > 0 else None

    def use_gpu(self) -> bool:
        return self._gpu is not None

    def gpu_device_id(self) -> int:
        return self._gpu or 0

    def tensorrt_engine_enabled(self) -> bool:
        return self._tensorrt

    def cpu_math_library_num_threads(self) -> int:
        return self._threads or 1

    def enable_profile(self) -> None:
        self._profile = True

    # Switches that clients read back for their logs.

    def switch_ir_optim(self, x: bool = True) -> None:
        self._ir_optim = bool(x)

    def ir_optim(self) -> bool:
        return self._ir_optim

    def enable_onednn(self) -> None:
        self._onednn = True

    def disable_onednn(self) -> None:
        self._onednn = False

    def onednn_enabled(self) -> bool:
        return self._onednn

    enable_mkldnn, disable_mkldnn, mkldnn_enabled = enable_onednn, disable_onednn, onednn_enabled

    # Tuning for Paddle's own passes and libraries. These are members of the class, where clients look for them.

    def _ignore(self, *arguments: object, **options: object) -> None:
        """Accepted, and without effect."""

    disable_glog_info = enable_memory_optim = set_optim_cache_dir = set_optimization_level = delete_pass = _ignore
    enable_cinn = enable_new_executor = enable_new_ir = _ignore
    switch_ir_debug = switch_specify_input_names = switch_use_feed_fetch_ops = _ignore
    disable_mkldnn_fc_passes = enable_mkldnn_bfloat16 = set_mkldnn_cache_capacity = set_mkldnn_op = _ignore
    disable_onednn_fc_passes = enable_onednn_bfloat16 = set_onednn_cache_capacity = set_onednn_op = _ignore
    exp_disable_mixed_precision_ops = exp_enable_mixed_precision_ops = exp_disable_tensorrt_ops = _ignore
    collect_shape_range_info = enable_tuned_tensorrt_dynamic_shape = set_trt_dynamic_shape_info = _ignore
    enable_tensorrt_memory_optim = _ignore

    # For the predictor.

    def _files(self) -> tuple[str | bytes, str | bytes | None]:
        model, params = self._buffers or (self._prog_file or self._model_dir, self._params_file)
        if not model:
            raise FormatRuntimeError("the Config names no model: give it files, or call set_model_buffer")
        return model, params or None

    def _placement(self) -> dict[str, Any]:
        return placement.place(self._gpu, self._half and self.use_gpu(), self._threads)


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
