"""A launch list for new shapes, made from the recording of one for other shapes in a fraction of the time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from oarlock.backends.cpu.launching.launch_list import LaunchList
from oarlock.backends.lowering.tensor import Buffer
from oarlock.ir.recording import Recording, current, is_recorded


class Replay:
    """The launches, and which buffers they share, stay as they were. Arguments and sizes are worked out again."""

    def __init__(self, recording: Recording, recorded: LaunchList) -> None:
        self._recorded, self._words = recorded, np.array(current(tuple(recorded.words)), np.int64)
        self._changing = np.flatnonzero([is_recorded(word) for word in recorded.words])
        indices = {buffer: n for n, buffer in enumerate(recorded.temporaries)}
        self._in_place = [(n, indices[x.overwrites]) for x, n in indices.items() if x.overwrites in indices]
        self._numbers = recording.finish([
            list(filter(is_recorded, recorded.words)),
            recorded.tasks,
            [buffer.nbytes for buffer in recorded.temporaries],
            [x.shape for x in recorded.outputs],
            recorded.scratch_bytes,
            recorded.cycles,
            recorded.tables,
        ])  # fmt: skip

    def __call__(self, arguments: Sequence[int]) -> LaunchList | None:
        """What lowering would have given, or None if it would have gone another way."""
        if (numbers := self._numbers(*arguments)) is None:
            return None
        changed, tasks, sizes, shapes, scratch_bytes, cycles, tables = numbers
        old, words = self._recorded, self._words.copy()
        words[self._changing] = changed
        temporaries = [Buffer(size, first=x.first, last=x.last) for x, size in zip(old.temporaries, sizes)]
        for new, overwritten in self._in_place:
            temporaries[new].overwrites = temporaries[overwritten]
        return replace(
            old,
            tasks=tasks,
            words=words,
            temporaries=temporaries,
            scratch_bytes=scratch_bytes,
            cycles=cycles,
            outputs=[replace(x, shape=shape) for x, shape in zip(old.outputs, shapes)],
            tables=tables,
        )
