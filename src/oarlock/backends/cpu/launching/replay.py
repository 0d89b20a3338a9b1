"""An executable for new shapes, made from the recording of a launch list for others in a fraction of the time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

import numpy as np

from oarlock.backends.cpu.launching.launch_list import ARENA_BASE, LaunchList
from oarlock.backends.lowering.extents import Extent
from oarlock.backends.lowering.lifetimes import lay_out_for_any_size
from oarlock.engine.executable import Executable
from oarlock.engine.threads import ThreadPool
from oarlock.ir.recording import Recorded, Recording, current


class Replay:
    """The launches, and which buffers they share, stay as they were. Arguments and places are worked out again."""

    def __init__(self, recording: Recording, recorded: LaunchList) -> None:
        self._recorded, self._word_count = recorded, len(recorded.words)
        temporary_bytes = lay_out_for_any_size(recorded.temporaries, ARENA_BASE)
        numbers = [*recorded.words, *recorded.tasks]
        for word, owner in recorded.relocations.T.tolist():
            numbers[word] += cast(Extent, recorded.temporaries[owner].base)
        self._numbers = np.array(current(tuple(numbers)), np.int64)
        # Layers are alike, so many words are the same few numbers.
        changing = {at: x for at, x in enumerate(numbers) if isinstance(x, Recorded)}
        distinct = {x.name: x for x in changing.values()}
        places = {name: n for n, name in enumerate(distinct)}
        self._changing = np.array(list(changing), np.intp)
        self._sources = np.array([places[x.name] for x in changing.values()], np.intp)
        sizes = [x.shape for x in recorded.outputs], temporary_bytes, recorded.scratch_bytes, recorded.cycles
        self._evaluate = recording.finish([list(distinct.values()), *sizes, recorded.tables])

    def __call__(self, arguments: Sequence[int], pool: ThreadPool, threads: int) -> Executable | None:
        """What lowering would have given, or None if it would have gone another way."""
        if (evaluated := self._evaluate(*arguments)) is None:
            return None
        (distinct, *rest), numbers = evaluated, self._numbers.copy()
        numbers[self._changing] = np.array(distinct, np.int64)[self._sources]
        return self._recorded.executable(pool, threads, numbers, numbers[self._word_count :], *rest)
