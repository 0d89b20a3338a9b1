"""Executors: running any program, over and over, against a scope."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from oarlock.api.program import Program
from oarlock.api.recipe import PrecisionLike, Recipe, check_is_for, read_precision, resolve_precision
from oarlock.api.scope import Scope
from oarlock.errors import InputError
from oarlock.importers.source import RANDOM_STATE
from oarlock.runtime.cost import Cost
from oarlock.runtime.devices import open_devices
from oarlock.runtime.session import Session
from oarlock.runtime.variables import Variables, frozen

if TYPE_CHECKING:
    from oarlock.api.learning_rates import LearningRates


class Executor:
    """Runs `startup` once, now, and `main` on each call to `run`. Persistable variables live in `scope`.

    `seed` restarts the scope's random generator. Without one, a scope that has none yet is seeded by the system.
    An executor pickles with its main program and its scope, so the copy takes the step that it would have taken.
    """

    def __init__(
        self,
        main: Program,
        startup: Program | None = None,
        scope: Scope | None = None,
        device: str | Sequence[str] = "cpu",
        precision: PrecisionLike = "fp32",
        threads: int | None = None,
        seed: int | None = None,
    ) -> None:
        if not isinstance(main, Program) or not isinstance(startup, Program | None):
            raise InputError("an Executor takes programs from oarlock.load_program, not paths")
        if not isinstance(scope, Scope | None):
            raise InputError(f"scope must be an oarlock.Scope, not {type(scope).__name__}")
        if not isinstance(seed, int | np.integer | None):
            raise InputError(f"seed must be a whole number or None, not {seed!r}")
        self._scope = Scope() if scope is None else scope
        variables = self._scope._variables
        precision = read_precision(precision)  # A pickle carries a recipe itself, as the receiver may lack its file.
        self._main = main
        self._placement: dict[str, Any] = {"device": device, "precision": precision, "threads": threads}
        precision = resolve_precision(precision, main._source, variables)
        devices = open_devices(device, precision, threads)
        trial = Variables()  # The scope changes only once the startup program has run through.
        before = variables.visible()
        trial.own = before.copy()
        if seed is not None or RANDOM_STATE not in trial.own:
            trial.own[RANDOM_STATE] = frozen(_random_state(seed))
        if startup is not None:
            Session(startup._source, trial, devices).run({}, ())
        variables.update({name: entry for name, entry in trial.own.items() if entry is not before.get(name)})
        self._session = Session(main._source, variables, devices, precision)
        for source in (program._source for program in (main, startup) if program):
            variables.declare({name: source.variables[name].dtype for name in source.persistables})

    @property
    def scope(self) -> Scope:
        return self._scope

    @property
    def learning_rate(self) -> float:
        """The rate that the next step uses. Several optimizers must have the same, and are set together."""
        return self._learning_rates.get()

    @learning_rate.setter
    def learning_rate(self, value: float) -> None:
        self._learning_rates.set(value)

    @cached_property
    def _learning_rates(self) -> LearningRates:
        from oarlock.api.learning_rates import LearningRates  # Late, since inference needs none.

        return LearningRates(self._session.source, self._scope)

    def run(self, feed: Mapping[str, Any] | None = None, fetch: str | Sequence[str] | None = None) -> list[np.ndarray]:
        """One step. Gives the variables named in `fetch`, which are the caller's to keep."""
        return self._session.run(_checked_feed(feed), _checked_fetch(fetch))

    def dry_run(self, feed: Mapping[str, Any] | None = None, fetch: str | Sequence[str] | None = None) -> Cost:
        """Measures a step, and changes no variable. Without `fetch`, it computes the program's own outputs."""
        return self._session.dry_run(_checked_feed(feed), None if fetch is None else _checked_fetch(fetch))

    def _placement_to_send(self) -> dict[str, Any]:
        """If the weights have changed since a recipe was checked, the sender gets the error, and not a worker."""
        if isinstance(recipe := self._placement["precision"], Recipe):
            check_is_for(recipe, self._main._source, self._scope._variables)
        return self._placement

    def __reduce__(self) -> tuple[Callable[..., Executor], tuple[Program, None, Scope]]:
        return partial(Executor, **self._placement_to_send()), (self._main, None, self._scope)


def _random_state(seed: int | None) -> np.ndarray:
    bits = int.from_bytes(os.urandom(8)) if seed is None else int(seed)
    return np.array([bits % 2**64, 0], np.uint64).view(np.int64)


def _checked_feed(feed: Mapping[str, Any] | None) -> Mapping[str, Any]:
    if not isinstance(feed, Mapping | None):
        raise InputError(f"feed must map names to arrays, but is a {type(feed).__name__}")
    return feed or {}


def _checked_fetch(fetch: str | Sequence[str] | None) -> tuple[str, ...]:
    names = () if fetch is None else (fetch,) if isinstance(fetch, str) else fetch
    if not isinstance(names, Sequence) or not all(isinstance(name, str) for name in names):
        raise InputError(f"fetch must be a list of names, not {fetch!r}")
    return tuple(names)
