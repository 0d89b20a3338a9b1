"""The part of `Config` that tunes Paddle's own passes and libraries. None of it changes how oarlock runs a model."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from oarlock.compat.errors import Partial


class PassBuilder(Partial):
    """The names of the passes that a client has added. Paddle's own passes do not exist here, so it starts empty."""

    def __init__(self) -> None:
        self._passes: list[str] = []
        self._analysis_passes: list[str] = []

    def all_passes(self) -> list[str]:
        return list(self._passes)

    def set_passes(self, names: Iterable[str], /) -> None:
        self._passes = list(names)

    def append_pass(self, name: str, /) -> None:
        self._passes.append(name)

    def insert_pass(self, index: int, name: str, /) -> None:
        self._passes.insert(index, name)

    def delete_pass(self, name: str, /) -> None:
        self._passes = [other for other in self._passes if other != name]

    def analysis_passes(self) -> list[str]:
        return list(self._analysis_passes)

    def append_analysis_pass(self, name: str, /) -> None:
        self._analysis_passes.append(name)

    def debug_string(self) -> str:
        return "".join(f"{name}\n" for name in self._passes)

    def turn_on_debug(self) -> None:
        """No pass runs, so there is nothing to show."""


def _getter(setting: str, default: object = False) -> Callable[[Switches], Any]:
    return lambda self: self._settings.get(setting, default)


def _setter(setting: str, value: bool = True) -> Callable[..., None]:
    def set_it(self: Switches, *arguments: object, **options: object) -> None:
        self._settings[setting] = value

    return set_it


class Switches(Partial):
    """Every method is a member of the class, because clients look for them there."""

    def __init__(self) -> None:
        self._settings: dict[str, object] = {}
        self._pass_builder = PassBuilder()

    def pass_builder(self) -> PassBuilder:
        return self._pass_builder

    def delete_pass(self, name: str, /) -> None:
        self._pass_builder.delete_pass(name)

    # Switches that clients read back for their logs.

    def switch_ir_optim(self, x: bool = True) -> None:
        self._settings["ir_optim"] = bool(x)

    def enable_new_ir(self, x: bool = True) -> None:
        self._settings["new_ir"] = bool(x)

    def switch_specify_input_names(self, x: bool = True) -> None:
        self._settings["input_names"] = bool(x)

    def set_tensorrt_optimization_level(self, level: int, /) -> None:
        self._settings["tensorrt_level"] = level

    def collect_shape_range_info(self, path: str, /) -> None:
        self._settings.update(collects_shapes=True, shapes_path=path)

    def enable_tuned_tensorrt_dynamic_shape(
        self, shape_range_info_path: str = "", allow_build_at_runtime: bool = True
    ) -> None:
        self._settings.update(tuned=True, shapes_path=shape_range_info_path, builds_late=allow_build_at_runtime)

    ir_optim = _getter("ir_optim", True)
    new_ir_enabled = _getter("new_ir")
    specify_input_name = _getter("input_names")
    tensorrt_optimization_level = _getter("tensorrt_level", 3)
    shape_range_info_collected, shape_range_info_path = _getter("collects_shapes"), _getter("shapes_path", "")
    tuned_tensorrt_dynamic_shape, trt_allow_build_at_runtime = _getter("tuned"), _getter("builds_late")

    disable_glog_info, glog_info_disabled = _setter("quiet"), _getter("quiet")
    enable_onednn, disable_onednn, onednn_enabled = _setter("onednn"), _setter("onednn", False), _getter("onednn", True)
    enable_onednn_int8, onednn_int8_enabled = _setter("int8"), _getter("int8")
    enable_mkldnn, disable_mkldnn, mkldnn_enabled = enable_onednn, disable_onednn, onednn_enabled
    enable_mkldnn_int8, mkldnn_int8_enabled = enable_onednn_int8, onednn_int8_enabled
    enable_openvino_engine, openvino_engine_enabled = _setter("openvino"), _getter("openvino")
    enable_lite_engine, lite_engine_enabled = _setter("lite"), _getter("lite")
    enable_opencl, use_opencl = _setter("opencl"), _getter("opencl")
    enable_tensorrt_dla, tensorrt_dla_enabled = _setter("dla"), _getter("dla")
    enable_tensorrt_inspector, tensorrt_inspector_enabled = _setter("inspector"), _getter("inspector")
    enable_tensorrt_varseqlen, tensorrt_varseqlen_enabled = _setter("varseqlen"), _getter("varseqlen")
    enable_tensorrt_explicit_quantization = _setter("explicit_quantization")
    tensorrt_explicit_quantization_enabled = _getter("explicit_quantization")
    set_trt_dynamic_shape_info, tensorrt_dynamic_shape_enabled = _setter("dynamic_shape"), _getter("dynamic_shape")

    def _never(self) -> bool:
        return False

    onnxruntime_enabled = use_feed_fetch_ops_enabled = _never  # As on Paddle's CPU build.

    # Switches that nothing reads back.

    def _ignore(self, *arguments: object, **options: object) -> None:
        """Accepted, and without effect."""

    enable_memory_optim = set_optim_cache_dir = set_optimization_level = enable_custom_passes = _ignore
    enable_save_optim_model = use_optimized_model = switch_ir_debug = switch_use_feed_fetch_ops = _ignore
    enable_cinn = enable_new_executor = enable_dlnne = enable_quantizer = _ignore
    enable_onnxruntime = disable_onnxruntime = enable_ort_optimization = _ignore
    disable_mkldnn_fc_passes = set_mkldnn_cache_capacity = set_mkldnn_op = _ignore
    disable_onednn_fc_passes = set_onednn_cache_capacity = set_onednn_op = _ignore
    set_bfloat16_op = exp_disable_mixed_precision_ops = exp_enable_mixed_precision_ops = _ignore
    exp_enable_use_cutlass = exp_sparse_conv_using_buffer = _ignore
    enable_tensorrt_memory_optim = mark_trt_engine_outputs = exp_specify_tensorrt_subgraph_precision = _ignore
    exp_disable_tensorrt_ops = exp_disable_tensorrt_subgraph = exp_disable_tensorrt_dynamic_shape_ops = _ignore
