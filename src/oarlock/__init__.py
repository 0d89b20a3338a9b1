"""Runs saved PaddlePaddle and MindSpore programs with neither framework installed.

The names here and in `oarlock.compat` are the whole public API. Everything in the other sub-packages is private.
"""

from oarlock.api.custom import register_op
from oarlock.api.executor import Executor
from oarlock.api.model import Model, load
from oarlock.api.program import Program, TensorSpec, load_program
from oarlock.api.scope import Scope
from oarlock.errors import DeviceError, FormatError, InputError, OarlockError, UnsupportedError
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
    "Program",
    "Scope",
    "TensorSpec",
    "UnsupportedError",
    "load",
    "load_program",
    "register_op",
]
