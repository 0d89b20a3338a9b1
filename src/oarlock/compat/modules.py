"""Builds a stand-in's modules from a table of their names."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from functools import partial
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import ModuleType
from typing import Any, NoReturn

from oarlock.compat.errors import UnsupportedAttributeError, outside_the_stand_in


def fill(package: ModuleType, modules: Mapping[str, Mapping[str, Any]]) -> None:
    """Parents must come before their children."""
    for name, members in modules.items():
        parent, _, child = name.rpartition(".")
        module = package
        if parent:
            module = sys.modules[name] = module_from_spec(ModuleSpec(name, None, is_package=True))
            setattr(sys.modules[parent], child, module)
        vars(module).update(members, __path__=[], __getattr__=partial(_refuse, name))


def _refuse(module: str, name: str) -> NoReturn:
    raise UnsupportedAttributeError(outside_the_stand_in(f"{module}.{name}"))
