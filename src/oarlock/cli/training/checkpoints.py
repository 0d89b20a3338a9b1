"""The checkpoint of a training run, which takes the place of no work but the run's own."""

import itertools
import os
from pathlib import Path

import numpy as np

from oarlock import FormatError, InputError, Scope
from oarlock.cli.outputs import is_same_file
from oarlock.cli.terminal import warn
from oarlock.formats.atomic import check_writable
from oarlock.formats.checkpoint import read_checksum

_STEPS_DONE = "@steps"  # The variable in which a checkpoint says how far its run had come.


class CheckpointFile:
    def __init__(self, path: Path, resume: Path | None) -> None:
        check_writable(path)  # Now, and not after hours of work.
        self.path = path
        self._checksum = read_checksum(path)  # Of what this run last read or wrote there.
        if _holds_data(path) and not (resume and is_same_file(path, resume)):
            advice = f"continue it with --resume {path}, delete it," if self._checksum else "delete it"
            raise InputError(f"{path} exists, and this run would replace it; {advice} or give another --checkpoint")

    def save(self, scope: Scope, done: int) -> None:
        if _holds_data(self.path) and read_checksum(self.path) != self._checksum:
            self.step_aside("something else has written it meanwhile")
        scope[_STEPS_DONE] = np.int64(done)
        scope.save(self.path)
        self._checksum = read_checksum(self.path)

    def save_last(self, scope: Scope, done: int) -> None:
        """There is no later chance, and on Windows any program that has the old file open keeps it in place."""
        try:
            self.save(scope, done)
        except FormatError as error:
            if not _holds_data(self.path):
                raise
            self.step_aside(f"it cannot be replaced ({error})")
            self.save(scope, done)

    def step_aside(self, reason: str) -> None:
        """Leaves what the file holds, and saves under a new name from now on."""
        if _holds_data(old := self.path):
            self.path = free_name_beside(old)
            warn(f"{old} is left as it is, since {reason}; saving in {self.path}")


def free_name_beside(path: Path) -> Path:
    names = (path.with_name(f"{path.stem}-{n}{path.suffix}") for n in itertools.count(2))
    return next(name for name in names if not os.path.lexists(name))


def restore(scope: Scope, path: Path) -> int:
    """Gives how many steps are done. A checkpoint that was saved from Python does not say, and counts as none."""
    scope.load(path)
    done = np.asarray(scope.get(_STEPS_DONE, 0))
    if done.shape or done.dtype.kind != "i" or done < 0:
        raise FormatError(f"{path} has a variable {_STEPS_DONE!r} that is not a number of steps")
    return int(done)


def _holds_data(path: Path) -> bool:
    return os.path.isfile(path) and os.path.getsize(path) > 0
