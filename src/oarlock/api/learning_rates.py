"""Reading and setting a program's learning rates, whatever its file calls them."""

from __future__ import annotations

import numpy as np

from oarlock.api.scope import Scope
from oarlock.errors import InputError
from oarlock.importers.source import Source


class LearningRates:
    """There is one for each optimizer. Where a method is given no name, they must all be the same."""

    def __init__(self, source: Source, scope: Scope) -> None:
        self._source, self._scope = source, scope
        self.found = source.learning_rates()

    def get(self, name: str | None = None) -> float:
        names = self.names(name)
        if unset := [name for name in names if name not in self._scope]:
            raise InputError(
                f"the learning rate {unset[0]!r} of {self._source.label} has no value: "
                "set it, feed it or run a startup program"
            )
        self._check_equal(names)
        return self._value(names[0])

    def set(self, value: float, name: str | None = None) -> None:
        names = self.names(name)
        self._check_equal([name for name in names if name in self._scope])
        self._scope.update({name: self._as_stored(value, name) for name in names})

    def names(self, name: str | None = None) -> list[str]:
        """The variables that hold the rate `name`, or all the rates."""
        label, chosen = self._source.label, [rate for rate in self.found if name in (None, rate.name)]
        if not self.found:
            raise InputError(f"{label} has no learning rate: it holds no optimizer op that takes one")
        if not chosen:
            listing = ", ".join(repr(rate.name) for rate in self.found)
            raise InputError(f"{label} has no learning rate named {name!r}; it has {listing}")
        for rate in chosen:
            if not rate.is_settable:
                advice = f"; fetch {rate.name!r} to see it" if rate.is_fetchable else ""
                raise InputError(f"{label} computes its own learning rate in each step{advice}")
        return [rate.name for rate in chosen]

    def _value(self, name: str) -> float:
        array = self._scope[name]
        if array.size != 1:
            raise InputError(f"the learning rate {name!r} must be one number, but has the shape {list(array.shape)}")
        return float(str(array.flat[0]))  # By its shortest digits, so that a float32 0.1 is not 0.10000000149.

    def _check_equal(self, names: list[str]) -> None:
        """Setting rates that differ to one value would lose their ratio, which someone chose."""
        if len(names) > 1 and len({self._value(name) for name in names}) > 1:
            listing = ", ".join(f"{name!r} is {self._value(name)}" for name in names)
            raise InputError(
                f"{self._source.label} has several learning rates that differ ({listing}); use each by its name"
            )

    def _as_stored(self, value: float, name: str) -> np.ndarray:
        declared = self._source.variables[name]
        if isinstance(value, int | float | np.number | np.ndarray):
            given = np.asarray(value)
            if given.size == 1 and given.dtype.kind in "iuf" and 0 <= given.item() <= _largest(declared.dtype):
                return given.astype(declared.dtype).reshape((1,) * len(declared.shape or ()))
        raise InputError(f"a learning rate is a finite {declared.dtype} number from 0 up, not {value!r}")


def _largest(dtype: np.dtype) -> float:
    return float(np.finfo(dtype).max if dtype.kind == "f" else np.iinfo(dtype).max)
