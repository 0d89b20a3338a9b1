"""The steps of a training run, which can always go back to the last one that left sound variables."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from oarlock import Executor, InputError, OarlockError
from oarlock.cli.arrays import Feed
from oarlock.cli.training.batches import Batches
from oarlock.cli.training.held_out import Run
from oarlock.cli.training.rates import changing_rates
from oarlock.cli.training.samples import Samples
from oarlock.ir.constants import Stored

# Looking for NaN reads every weight, which would slow each step. Steps repeat exactly, so a replay finds the bad one.
_STEPS_BETWEEN_CHECKS = 16


class Diverged(InputError):
    """Variables became NaN or infinite on finite data, so the steps before may have ruined them already."""


class _State(NamedTuple):
    done: int
    variables: dict[str, Stored]  # Entries never change, so none is copied.


class Trainer:
    """`run` takes one of the executor's steps, here or on workers. `schedule` gives the rates to feed it."""

    def __init__(
        self,
        executor: Executor,
        run: Run,
        data: Batches | Samples | Feed,
        schedule: Callable[[int], Feed],
        fetch: Sequence[str],
        done: int,
    ) -> None:
        self.scope = executor.scope
        self._take_step, self._data, self._schedule, self._fetch = run, data, schedule, list(fetch)
        self._rates = changing_rates(executor)
        self._has_had_a_rate = not self._rates
        self._first = done
        self._state = self._checked = _State(done, self.scope._variables.own.copy())

    @property
    def done(self) -> int:
        return self._state.done

    def batch(self, done: int) -> Feed:
        """That of the step after `done`."""
        return (self._data if isinstance(self._data, dict) else self._data[done]) | self._schedule(done)

    def step(self) -> Feed:
        """Gives the fetched values, and any scheduled rates."""
        values = {name: rate.reshape(()) for name, rate in self._schedule(self.done).items()}
        values = self._run() | values
        if self.done - self._checked.done >= _STEPS_BETWEEN_CHECKS:
            self.check()
        return values

    def check(self) -> None:
        """If a step has left NaN or infinity in a variable, goes back to just before it and raises."""
        self._return_to(self._state)  # A step may have been interrupted while it stored its results.
        if self._spoiled_variable() is None:
            self._checked = self._state
            return
        last = self.done
        self._return_to(self._checked)
        while self.done < last:
            self._run()
            if (name := self._spoiled_variable()) is not None:
                self._return_to(self._checked)
                raise self._not_finite(name)
            self._checked = self._state

    def check_rate_rose(self) -> None:
        """One step says nothing, since a warm-up starts at 0."""
        if not self._has_had_a_rate and self.done - self._first > 1:
            raise InputError(f"the program kept its learning rate {self._rates[0]!r} at 0, so it learnt nothing")

    def _run(self) -> Feed:
        try:
            arrays = self._take_step(self.batch(self.done), self._fetch + self._rates)
        except InputError as error:
            raise InputError(f"{self._next_step()}: {error}") from None
        self._state = _State(self.done + 1, self.scope._variables.own.copy())
        self._has_had_a_rate = self._has_had_a_rate or any(x.any() for x in arrays[len(self._fetch) :])
        return dict(zip(self._fetch, arrays))

    def _return_to(self, state: _State) -> None:
        self._state = state
        self.scope._variables.own = state.variables.copy()

    def _spoiled_variable(self) -> str | None:
        for name, entry in self._state.variables.items():
            before = self._checked.variables.get(name)
            if entry is before or entry.dtype.kind != "f" or np.isfinite(array := entry.read()).all():
                continue
            # A variable such as a running maximum may start infinite, and stay so.
            if before is None or before.shape != array.shape or (~np.isfinite(array) & (array != before.read())).any():
                return name
        return None

    def _not_finite(self, name: str) -> OarlockError:
        problem = f"{self._next_step()}: it leaves NaN or infinity in {name!r}"
        if fed := [key for key, array in self.batch(self.done).items() if not np.isfinite(array).all()]:
            place = f" in {self._data.origins_of_nan(self.done)}" if isinstance(self._data, Samples) else ""
            return InputError(f"{problem}, because its input {fed[0]!r} is not finite{place}")
        if held := [key for key, array in self.scope.items() if np.isnan(array).any()]:
            return InputError(f"{problem}, because {held[0]!r} held NaN before this run began")
        return Diverged(f"{problem}; the learning rate may be too high")

    def _next_step(self) -> str:
        origin = "" if isinstance(self._data, dict) else f", on {self._data.origin(self.done)}"
        return f"step {self.done + 1}{origin}"
