"""Measuring a run on data that it does not learn from."""

from collections.abc import Callable, Sequence

import numpy as np

from oarlock import Executor, InputError, Program
from oarlock.cli.arrays import Feed
from oarlock.cli.terminal import warn
from oarlock.cli.training.batches import Batches
from oarlock.cli.training.log import mean
from oarlock.cli.training.samples import Samples
from oarlock.training.batches import count_rows
from oarlock.training.evaluation import Evaluation

Run = Callable[[Feed, Sequence[str]], list[np.ndarray]]


def tester(executor: Executor) -> Run:
    """Runs the executor's step in test mode, and changes no variable."""
    return Executor(Program(Evaluation(executor._main._source)), scope=executor.scope, **executor._placement).run


class HeldOut:
    def __init__(self, data: Batches | Samples, fetch: Sequence[str]) -> None:
        if not fetch:
            raise InputError("the program has no outputs to evaluate; name its loss with --fetch")
        if isinstance(data, Samples) and data.left_out:
            problem = f"{data.left_out} of the {data.count} held-out samples fill no batch of the program's fixed size"
            if data.left_out == data.count:
                raise InputError(problem)
            warn(f"{problem}, and are left out")
        self._data, self._fetch = data, fetch

    def measure(self, run: Run, is_cut_short: Callable[[], bool]) -> Feed | None:
        """Each value's mean over the batches, which count by their rows."""
        totals, count = np.zeros(len(self._fetch)), 0
        for origin, batch in self._data.each_once():
            if is_cut_short():
                return None
            try:
                values, rows = run(batch, self._fetch), count_rows(batch)
            except InputError as error:
                raise InputError(f"evaluating {origin}: {error}") from None
            totals += np.multiply(list(map(mean, values)), rows)
            count += rows
        return {name: np.array(total / count) for name, total in zip(self._fetch, totals)}
