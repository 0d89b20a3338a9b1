"""The learning rates of a training run: setting them, and refusing to train at 0."""

from collections.abc import Collection, Mapping

import typer

from oarlock import Executor, InputError

Rates = dict[str | None, float]  # By variable. The name None stands for all of a program's.


def parse_rates(texts: list[str] | None) -> Rates:
    rates: Rates = {}
    for text in texts or ():
        name, _, number = text.rpartition("=")
        if rates and (not name or None in rates or name in rates):
            raise typer.BadParameter("give it once, or once for each NAME", param_hint="--learning-rate")
        try:
            rates[name or None] = float(number)
        except ValueError:
            raise typer.BadParameter(
                f"{text!r} is not a number, or NAME=number", param_hint="--learning-rate"
            ) from None
    return rates


def set_rates(executor: Executor, rates: Mapping[str | None, float], fed: Collection[str]) -> list[str]:
    """Gives the variables that it set."""
    names = []
    for name, value in rates.items():
        names += executor._learning_rates.names(name)
        executor._learning_rates.set(value, name)
    if twice := [name for name in names if name in fed]:
        raise InputError(f"the learning rate {twice[0]!r} is given twice, by --learning-rate and in --feed")
    return names


def check_rates(executor: Executor, given: Rates, fed: Collection[str], fed_nonzero: Collection[str]) -> None:
    """Refuses a rate that is 0 and that nothing will change. One of several may be set to 0 by name, on purpose."""
    rates = executor._learning_rates
    constant = [rate.name for rate in rates.found if not rate.is_written]
    zero = [x for x in constant if (x not in fed_nonzero if x in fed else x in executor.scope and rates.get(x) == 0)]
    if len(zero) < len(rates.found):
        zero = [name for name in zero if name not in given]
    if not zero:
        return
    problem = f"the learning rate {zero[0]!r} is 0 and would stay so, which trains nothing"
    if zero[0] in fed:
        raise InputError(f"{problem}: every batch that holds it has 0")
    cause = "" if given else " (Paddle saves only a schedule's first value)"
    option = "--learning-rate" if len(rates.found) == 1 else f"--learning-rate {zero[0]}=RATE"
    raise InputError(f"{problem}{cause}; give one above 0 with {option}")


def changing_rates(executor: Executor) -> list[str]:
    """The rates to watch while training, if the program writes them all: no check beforehand can tell what they are."""
    found = executor._learning_rates.found
    return [rate.name for rate in found] if all(rate.is_written and rate.is_fetchable for rate in found) else []
