"""The API of `paddle.inference`, on oarlock."""

from oarlock.compat.inference.config import Config, XpuConfig
from oarlock.compat.inference.enums import DataType, PlaceType, PrecisionType
from oarlock.compat.inference.functions import (
    convert_to_mixed_precision,
    get_num_bytes_of_data_type,
    get_trt_compile_version,
    get_trt_runtime_version,
    get_version,
)
from oarlock.compat.inference.predictor import Predictor, PredictorPool, create_predictor
from oarlock.compat.inference.tensors import Tensor

__all__ = [
    "Config",
    "DataType",
    "PlaceType",
    "PrecisionType",
    "Predictor",
    "PredictorPool",
    "Tensor",
    "XpuConfig",
    "convert_to_mixed_precision",
    "create_predictor",
    "get_num_bytes_of_data_type",
    "get_trt_compile_version",
    "get_trt_runtime_version",
    "get_version",
]
