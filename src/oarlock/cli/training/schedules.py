"""Learning rates that change with the step. They are fed, so the scope and its checkpoints keep the peak."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
import typer

from oarlock import Executor, InputError
from oarlock.cli.arrays import Feed

_DECAY_FACTOR = 0.1


class Decay(StrEnum):
    constant = "constant"
    cosine = "cosine"
    step = "step"


@dataclass(frozen=True)
class Schedule:
    decay: Decay
    warmup: int
    decay_steps: int  # After which a cosine reaches 0, or between a step schedule's drops.
    decay_factor: float

    def factor(self, done: int) -> float:
        """Of the peak rate, for the step after `done`. It is never 0 within a run."""
        if done < self.warmup:
            return (done + 1) / self.warmup
        if self.decay == Decay.cosine:
            return (1 + math.cos(math.pi * (done - self.warmup) / (self.decay_steps - self.warmup))) / 2
        return self.decay_factor ** (done // self.decay_steps) if self.decay == Decay.step else 1.0

    def rates(self, executor: Executor, fed: Collection[str]) -> Callable[[int], Feed]:
        """A function from the number of steps done to the next step's rates."""
        rates = executor._learning_rates
        peaks = {name: rates.get(name) for name in rates.names() if name not in fed}
        for rate in rates.found:
            if rate.is_written or rate.name in fed:
                cause = "the program changes it" if rate.is_written else "it is in --feed"
                raise InputError(f"the learning rate {rate.name!r} cannot follow a schedule, since {cause}")
        shapes = {name: executor.scope[name].shape for name in peaks}
        return lambda done: {name: np.full(shapes[name], peak * self.factor(done)) for name, peak in peaks.items()}


def parse_schedule(decay: Decay, warmup: int, period: int | None, factor: float | None, steps: int) -> Schedule | None:
    """None if the rate stays as it is."""
    if factor is not None and decay != Decay.step:
        raise typer.BadParameter("it needs --schedule step", param_hint="--decay-factor")
    if factor is not None and not 0 < factor <= 1:
        raise typer.BadParameter("it must be above 0, and at most 1", param_hint="--decay-factor")
    if period and decay == Decay.constant:
        raise typer.BadParameter("it needs --schedule cosine or step", param_hint="--decay-steps")
    if not period and decay == Decay.step:
        raise typer.BadParameter("step needs --decay-steps", param_hint="--schedule")
    if period and period < steps and decay == Decay.cosine:
        raise typer.BadParameter("the rate would be 0 before the run ends at --steps", param_hint="--decay-steps")
    is_constant = decay == Decay.constant and not warmup
    return None if is_constant else Schedule(decay, warmup, period or steps, factor or _DECAY_FACTOR)
