"""Runs saved PaddlePaddle, MindSpore and ONNX models with no framework installed.

The names here, in `oarlock.compat` and in `oarlock.ray` are the whole public API. The other sub-packages are private.
"""

from oarlock.api.custom import register_op
from oarlock.api.executor import Executor
from oarlock.api.finetuning import trainable
from oarlock.api.model import Model, load
from oarlock.api.program import Program, TensorSpec, load_program
from oarlock.api.quantizing import quantize
from oarlock.api.recipe import Recipe
from oarlock.api.scope import Scope
from oarlock.errors import DeviceError, FormatError, InputError, OarlockError, UnsupportedError
from oarlock.packed import Packed
from oarlock.runtime.cost import Cost, OpCost

__version__ = "0.1.0"

__all__ = [
    "Cost",
    "DeviceError",
    "Executor",
    "FormatError",
    "InputError",
    "Model",
    "OarlockError",
    "OpCost",
    "Packed",
    "Program",
    "Recipe",
    "Scope",
    "TensorSpec",
    "UnsupportedError",
    "load",
    "load_program",
    "quantize",
    "register_op",
    "trainable",
]
