"""The functions of `paddle.inference` that need no predictor."""

from __future__ import annotations

from typing import NoReturn

import numpy as np

from oarlock.compat.errors import UnsupportedRuntimeError
from oarlock.compat.inference.enums import DataType

PADDLE_VERSION = "3.2.2"  # Whose behaviour the stand-in follows. Clients parse it, so it takes no suffix.


def get_version() -> str:
    return f"version: {PADDLE_VERSION}\ncommit: none\nbranch: oarlock\n"


def get_trt_compile_version() -> tuple[int, int, int]:
    """Zeros mean that there is no TensorRT."""
    return 0, 0, 0


get_trt_runtime_version = get_trt_compile_version


def get_num_bytes_of_data_type(dtype: DataType, /) -> int:
    return 2 if dtype is DataType.BFLOAT16 else np.dtype(dtype.name.lower()).itemsize


def convert_to_mixed_precision(*arguments: object, **options: object) -> NoReturn:
    raise UnsupportedRuntimeError(
        "oarlock does not rewrite model files: open the float32 model, and give enable_use_gpu PrecisionType.Half "
        "or call enable_mkldnn_bfloat16"
    )
