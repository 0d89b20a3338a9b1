"""Proves that a binding's buffers never share bytes while they are live, and that no view leaves its buffer.

It shares no code with the planner and trusts none of its lifetimes: it works them out again from the tensors that each
launch is given. `tests/conftest.py` applies it to every binding that any test makes.
"""

from collections import defaultdict
from dataclasses import dataclass, fields

from oarlock.backends.cpu import segment
from oarlock.backends.cpu.codegen.kernel import ARENA, SLOT_SHIFT
from oarlock.backends.cpu.execution.binder import Binder
from oarlock.backends.cpu.execution.binding import CpuBinding
from oarlock.backends.cpu.execution.script import Script
from oarlock.backends.lowering.tensor import Buffer, Tensor
from oarlock.ir.recording import now

ARENA_BASE = ARENA << SLOT_SHIFT


@dataclass
class Life:
    start: int
    end: int
    uses: dict  # The views of the buffer, by the number of the launch that is given them.

    def __post_init__(self):
        self.first, self.last = min(self.uses), max(self.uses)

    def __str__(self):
        return f"bytes {self.start} to {self.end} in launches {self.first} to {self.last}"


def verify(launches, room):
    """`launches` lists the tensors of each launch. The arena has `room` bytes for them."""
    uses = defaultdict(lambda: defaultdict(list))
    for number, tensors in enumerate(launches):
        for x in tensors:
            assert _is_inside_its_buffer(x), f"launch {number} has a view that leaves its buffer: {x}"
            if x.buffer.base >> SLOT_SHIFT >= ARENA and x.buffer.nbytes:
                uses[x.buffer][number].append(x)
    live = []
    for buffer, views in uses.items():  # In the order of their first launches.
        life = Life(buffer.base - ARENA_BASE, buffer.base - ARENA_BASE + buffer.nbytes, views)
        assert life.end <= room or buffer.base >> SLOT_SHIFT > ARENA, f"{life} pass the arena's end, at {room}"
        live = [other for other in live if other.last >= life.first]
        for other in live:
            is_apart = life.end <= other.start or other.end <= life.start
            assert is_apart or _is_in_place(other, life) or _is_in_place(life, other), f"{life} overlap {other}"
        live.append(life)


def _is_inside_its_buffer(x):
    reaches = [(size - 1) * stride for size, stride in zip(x.shape, x.strides)]
    low, high = x.offset + sum(min(r, 0) for r in reaches), x.offset + sum(max(r, 0) for r in reaches)
    return 0 in x.shape or (low >= 0 and (high + 1) * x.dtype.itemsize <= x.buffer.nbytes)


def _is_in_place(old, new):
    """One launch reads `old` for the last time, as one operand only, and makes each element of `new` in its place."""
    if old.last != new.first or old.first == new.first or (old.start, old.end) != (new.start, new.end):
        return False
    views = [*old.uses[old.last], *new.uses[new.first]]
    return len(views) == 2 and all(x.fills_buffer for x in views) and views[0].size == views[1].size


@dataclass
class WatchedScript(Script):
    given: list
    recorded_temporaries: list  # A replay's copy of this script has others.


class RecordingBinder(Binder):
    def __init__(self, compiler, *others):
        super().__init__(compiler, *others)
        self.given, self._names_of, self._closures = [], lambda kernel: compiler[kernel].names, {}

    def launch(self, kernel, tasks, /, *others, **arguments):
        super().launch(kernel, tasks, *others, **arguments)
        if tasks > 0:
            self.given.append(self._tensors(kernel, arguments))

    def closure(self, kernel, /, **arguments):
        closure = super().closure(kernel, **arguments)
        self._closures[closure.offset] = self._tensors(kernel, arguments)
        return closure

    def finish(self, outputs):
        script = super().finish(outputs)
        return WatchedScript(*[getattr(script, field.name) for field in fields(script)], self.given, script.temporaries)

    def _tensors(self, kernel, arguments):
        tensors = [arguments[name] for name in self._names_of(kernel) if isinstance(arguments[name], Tensor)]
        return [y for x in tensors for y in (self._closures[x.offset] if x.buffer is self.blocks else [x])]


class VerifiedBinding(CpuBinding):
    def __init__(self, script, *others):
        super().__init__(script, *others)
        is_replayed = script.temporaries is not script.recorded_temporaries
        verify(_replayed(script) if is_replayed else script.given, self._scratch_start)


def _replayed(script):
    """The views are known only at the recorded sizes, so of a replay only the buffers' places are checked."""
    new = dict(zip(script.recorded_temporaries, script.temporaries))

    def view(x):
        was = Tensor(Buffer(now(x.buffer.nbytes)), x.dtype, *now((x.shape, x.strides, x.offset)))
        return Tensor.over(new[x.buffer], x.dtype, (new[x.buffer].nbytes // x.dtype.itemsize * was.fills_buffer,))

    return [[view(x) for x in tensors if x.buffer in new] for tensors in script.given]


def install(monkeypatch):
    monkeypatch.setattr(segment, "Binder", RecordingBinder)
    monkeypatch.setattr(segment, "CpuBinding", VerifiedBinding)
