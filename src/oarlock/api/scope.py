"""Scopes: the variables that live on between runs."""

from __future__ import annotations

from collections.abc import Iterator, MutableMapping
from typing import Any

import numpy as np

from oarlock.errors import InputError
from oarlock.importers.source import RANDOM_STATE
from oarlock.runtime.variables import Variables, frozen


class _UnknownVariable(InputError, KeyError):
    """Both what oarlock raises and what a mapping does."""

    __str__ = InputError.__str__


class Scope(MutableMapping[str, np.ndarray]):
    """Maps names to arrays. Reading gives a read-only array that later runs leave alone; assigning stores a copy.

    A child sees its parent's names. Assigning to one in the child hides the parent's; a program that runs in the
    child updates each variable in the scope that holds it.
    """

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __init__(self) -> None:
        self._variables = Variables()

    def child(self) -> Scope:
        child = Scope()
        child._variables.parent = self._variables
        return child

    def __getitem__(self, name: str) -> np.ndarray:
        if (entry := self._variables.find(name)) is None:
            raise _UnknownVariable(f"the scope has no variable named {name!r}")
        view = entry.read().view()
        view.flags.writeable = False
        return view

    def __setitem__(self, name: str, value: Any) -> None:
        if not isinstance(name, str):
            raise InputError(f"a variable's name must be a string, not {name!r}")
        try:
            array = np.array(value, order="C")
        except (ValueError, TypeError) as error:
            raise InputError(f"the value for {name!r} is not an array: {error}") from None
        if array.dtype.kind not in "biuf":
            raise InputError(f"the value for {name!r} must hold real numbers, but holds {array.dtype}")
        self._variables.own[name] = frozen(array.astype(array.dtype.newbyteorder("="), copy=False))

    def __delitem__(self, name: str) -> None:
        if self._variables.own.pop(name, None) is None:
            raise _UnknownVariable(f"the scope has no variable of its own named {name!r}")

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self._variables.find(name) is not None

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._variables.visible() if name != RANDOM_STATE)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return f"<oarlock.Scope with {len(self)} variables>"
