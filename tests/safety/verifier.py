"""Proves that an executable's buffers never share bytes while they are live, and that no view leaves its buffer.

It shares no code with the planner and trusts none of its lifetimes: it works them out again from the tensors that each
launch is given. `tests/conftest.py` applies it to every executable that any test makes.
"""

from collections import defaultdict
from dataclasses import dataclass

from oarlock.backends.cpu.launching.launch_list import ARENA_BASE, LaunchList
from oarlock.backends.cpu.launching.replay import Replay
from oarlock.backends.lowering.tensor import Buffer, Tensor
from oarlock.engine.abi import ADDRESS_BITS, ARENA
from oarlock.ir.recording import current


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
            if x.buffer.base >> ADDRESS_BITS >= ARENA and x.buffer.nbytes:
                uses[x.buffer][number].append(x)
    live = []
    for buffer, views in uses.items():  # In the order of their first launches.
        life = Life(buffer.base - ARENA_BASE, buffer.base - ARENA_BASE + buffer.nbytes, views)
        assert life.end <= room or buffer.base >> ADDRESS_BITS > ARENA, f"{life} pass the arena's end, at {room}"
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


def install(monkeypatch):
    link, record, replay = LaunchList.link, Replay.__init__, Replay.__call__

    def verified_link(launch_list, *others):
        executable = link(launch_list, *others)
        verify([launch.tensors for launch in launch_list.launches], executable.temporary_bytes)
        return executable

    def watched_record(self, recording, recorded):
        record(self, recording, recorded)
        self.places = recording.finish([(x.nbytes, x.base) for x in recorded.temporaries])

    def verified_replay(self, numbers, *others):
        if executable := replay(self, numbers, *others):
            verify(_at_places(self._recorded, self.places(*numbers)), executable.temporary_bytes)
        return executable

    monkeypatch.setattr(LaunchList, "link", verified_link)
    monkeypatch.setattr(Replay, "__init__", watched_record)
    monkeypatch.setattr(Replay, "__call__", verified_replay)


def _at_places(recorded, places):
    """The views are known only at the recorded sizes, so of a replay only the buffers' places are checked."""
    new = {old: Buffer(*place) for old, place in zip(recorded.temporaries, places)}

    def view(x):
        was = Tensor(Buffer(current(x.buffer.nbytes)), x.dtype, *current((x.shape, x.strides, x.offset)))
        return Tensor.over(new[x.buffer], x.dtype, (new[x.buffer].nbytes // x.dtype.itemsize * was.fills_buffer,))

    return [[view(x) for x in launch.tensors if x.buffer in new] for launch in recorded.launches]
