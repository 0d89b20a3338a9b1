"""A script for new sizes, made from the recording of one for other sizes in a fraction of the time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from oarlock.backends.cpu.execution.script import Script
from oarlock.backends.lowering.tensor import Buffer
from oarlock.ir.recording import Recording, is_recorded, now


class Replay:
    """The launches, and which buffers they share, stay as they were. Arguments and sizes are worked out again."""

    def __init__(self, recording: Recording, script: Script) -> None:
        self._script, self._words = script, np.array(now(tuple(script.words)), np.int64)
        self._changing = np.flatnonzero([is_recorded(word) for word in script.words])
        indices = {buffer: n for n, buffer in enumerate(script.temporaries)}
        self._heirs = [(n, indices[buffer.heir_of]) for buffer, n in indices.items() if buffer.heir_of in indices]
        self._numbers = recording.finish([
            list(filter(is_recorded, script.words)),
            script.tasks,
            [buffer.nbytes for buffer in script.temporaries],
            [x.shape for x in script.outputs],
            script.scratch_bytes,
            script.tables,
        ])  # fmt: skip

    def __call__(self, arguments: Sequence[int]) -> Script | None:
        """What lowering would have given, or None if it would have gone another way."""
        if (numbers := self._numbers(*arguments)) is None:
            return None
        changed, tasks, sizes, shapes, scratch_bytes, tables = numbers
        old, words = self._script, self._words.copy()
        words[self._changing] = changed
        temporaries = [Buffer(size, first=x.first, last=x.last) for x, size in zip(old.temporaries, sizes)]
        for heir, ancestor in self._heirs:
            temporaries[heir].heir_of = temporaries[ancestor]
        return replace(
            old,
            tasks=tasks,
            words=words,
            temporaries=temporaries,
            scratch_bytes=scratch_bytes,
            outputs=[replace(x, shape=shape) for x, shape in zip(old.outputs, shapes)],
            tables=tables,
        )
