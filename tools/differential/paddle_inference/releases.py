"""What the generators need of Paddle, under one name in every release from 1.7 on.

The oldest releases need Python 3.7, so every module that the Paddle generators import must run on it.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import paddle

VERSION = tuple(int(part) for part in paddle.__version__.split(".")[:2])
HAS_SCALARS = VERSION >= (2, 5)

if VERSION < (2, 5):
    from paddle import fluid as static
    from paddle.fluid import layers as basic
    from paddle.fluid import unique_name
    from paddle.fluid.initializer import NumpyArrayInitializer as Assign
else:
    import paddle as basic
    from paddle import static
    from paddle.nn.initializer import Assign
    from paddle.utils import unique_name

if VERSION < (2, 6):
    from paddle.fluid.proto import framework_pb2
else:
    from paddle.base.proto import framework_pb2

__all__ = ["basic", "framework_pb2", "static", "unique_name"]


def flavour() -> str:
    """What this Paddle writes: "pir", or "pd1", "pd2" and "pd3" for ProgramDesc from Paddle 1, 2 and 3."""
    return "pir" if VERSION >= (3, 0) and paddle.framework.in_pir_mode() else f"pd{VERSION[0]}"


def modules(**others: str) -> dict[str, Any]:
    """The modules that recipes name by a letter. One that this release lacks is None."""
    paths = {"F": "nn.functional", "V": "vision.ops", "S": "static.nn", "C": "_C_ops", "L": "fluid.layers"}
    found = {"P": paddle}
    for letter, path in {**paths, **others}.items():
        found[letter] = paddle
        for name in path.split("."):
            found[letter] = getattr(found[letter], name, None)
    return found


def enable_static() -> None:
    if VERSION >= (2, 0):
        paddle.enable_static()


def is_eager() -> bool:
    return VERSION >= (2, 0) and paddle.in_dynamic_mode()


def seed(number: int) -> None:
    if VERSION >= (2, 0):
        paddle.seed(number)
    else:
        static.default_startup_program().random_seed = static.default_main_program().random_seed = number


def cpu() -> Any:
    return static.CPUPlace() if VERSION < (2, 5) else paddle.CPUPlace()


def constant(array: np.ndarray) -> Any:
    if array.ndim or not HAS_SCALARS:
        return basic.assign(np.atleast_1d(array))
    return paddle.full([], array.item(), array.dtype.name)


def parameter(values: np.ndarray, name: str | None = None) -> Any:
    attributes = (paddle if VERSION >= (2, 0) else static).ParamAttr(name, Assign(values))
    return basic.create_parameter(list(values.shape), values.dtype.name, attr=attributes)


def as_array(tensor: Any, variable: Any) -> np.ndarray:
    """A fetched tensor. Before 2.5, converting an empty one loses its shape and dtype."""
    if VERSION < (2, 5) and 0 in tensor.shape():
        return np.zeros(tensor.shape(), static.data_feeder.convert_dtype(variable.dtype))
    return np.array(tensor)


def sum_of_sines(tensors: list) -> Any:
    if VERSION >= (2, 0):
        return paddle.add_n([paddle.sum(paddle.sin(x)) for x in tensors])
    return basic.sums([basic.reduce_sum(basic.sin(x)) for x in tensors])


def sgd(rate: float) -> Any:
    return (paddle if VERSION >= (2, 0) else static).optimizer.SGD(rate)


def save_model(folder: Path, feeds: list, outputs: list, executor: Any, program: Any) -> None:
    if VERSION >= (2, 5):
        static.save_inference_model(str(folder / "model"), feeds, outputs, executor, program=program)
    else:
        names = [feed.name for feed in feeds]
        static.io.save_inference_model(str(folder), names, outputs, executor, program, *_file_names())


def load_model(folder: Path, executor: Any) -> tuple[Any, list[str], list]:
    if VERSION >= (2, 5):
        return static.load_inference_model(str(folder / "model"), executor)
    return static.io.load_inference_model(str(folder), executor, *_file_names())


def _file_names() -> tuple[str, str]:
    return "model.pdmodel", "model.pdiparams"
