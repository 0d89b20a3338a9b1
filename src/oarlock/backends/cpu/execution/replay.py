"""A binding for new sizes, made from the recording of one for other sizes in a fraction of the time."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from oarlock.backends.cpu.execution.binder import Binder
from oarlock.backends.lowering.tensor import Buffer, Tensor
from oarlock.ir.recording import Recording, is_recorded


class Replay:
    """The launches, and which buffers they share, stay as they were. Arguments and sizes are worked out again."""

    def __init__(self, recording: Recording, b: Binder, outputs: Sequence[Tensor]) -> None:
        self._b, self._outputs = b, outputs
        self._changing = [at for at, word in enumerate(b.words) if is_recorded(word)]
        buffers = dict.fromkeys([b.blocks, *(buffer for _, buffer in b.pointers)])
        self._buffers = [buffer for buffer in buffers if buffer.base is None and not buffer.constant]
        self._numbers = recording.finish([
            [b.words[at] for at in self._changing],
            b.tasks,
            [buffer.nbytes for buffer in self._buffers],
            [x.shape for x in outputs],
            b.scratch_bytes,
            b.tables,
        ])  # fmt: skip

    def __call__(self, arguments: Sequence[int]) -> tuple[Binder, list[Tensor]] | None:
        """What lowering would have given, or None if it would have gone another way."""
        if (numbers := self._numbers(*arguments)) is None:
            return None
        b = copy.copy(self._b)
        words, b.tasks, sizes, shapes, b.scratch_bytes, b.tables = numbers
        b.words = b.words.copy()
        for at, word in zip(self._changing, words):
            b.words[at] = word
        new: dict[Any, Buffer] = {
            old: Buffer(size, first=old.first, last=old.last) for old, size in zip(self._buffers, sizes)
        }
        for old, buffer in new.items():
            buffer.heir_of = new.get(old.heir_of)
        b.blocks, b.pointers = new[b.blocks], [(at, new.get(buffer, buffer)) for at, buffer in b.pointers]
        return b, [replace(x, shape=shape) for x, shape in zip(self._outputs, shapes)]
