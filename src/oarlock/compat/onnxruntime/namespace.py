"""Every name that `import onnxruntime` gives."""

from __future__ import annotations

from types import ModuleType

from oarlock.compat import onnxruntime
from oarlock.compat.modules import fill
from oarlock.compat.onnxruntime import errors


def populate(package: ModuleType) -> None:
    public = {name: getattr(onnxruntime, name) for name in onnxruntime.__all__}
    state = public | {name: getattr(errors, name) for name in errors.__all__}
    modules = {
        "onnxruntime": public | {"__all__": onnxruntime.__all__, "__version__": onnxruntime.__version__},
        "onnxruntime.capi": {},
        "onnxruntime.capi._pybind_state": state,
        "onnxruntime.capi.onnxruntime_pybind11_state": state,
        "onnxruntime.capi.onnxruntime_inference_collection": {"InferenceSession": onnxruntime.InferenceSession},
    }
    fill(package, modules)
