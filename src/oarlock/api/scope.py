"""Scopes: the variables that live on between runs."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any

import numpy as np

from oarlock.api.paths import as_path
from oarlock.api.program import Program
from oarlock.errors import InputError
from oarlock.importers.source import RANDOM_STATE, Declared, Source
from oarlock.ir.constants import Stored
from oarlock.runtime.feeds import conform
from oarlock.runtime.variables import Variables, frozen

_MISFITS_SHOWN = 5


class _UnknownVariable(InputError, KeyError):
    """Both what oarlock raises and what a mapping does."""

    __str__ = InputError.__str__


class Scope(MutableMapping[str, np.ndarray]):
    """Maps names to arrays. Reading gives a read-only array that later runs leave alone; assigning stores a copy.

    A child sees its parent's names. Assigning to one in the child hides the parent's; a program that runs in the
    child updates each variable in the scope that holds it.

    Once an executor uses the scope, what is assigned or loaded takes the dtype that its programs declare.
    """

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __init__(self) -> None:
        self._variables = Variables()

    def child(self) -> Scope:
        child = Scope()
        child._variables.parent = self._variables
        return child

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a checkpoint of every variable in sight, and the random state. A failure leaves the old file."""
        from oarlock.formats.checkpoint import write_checkpoint

        write_checkpoint(as_path(path), {name: entry.read() for name, entry in self._variables.visible().items()})

    def load(self, path: str | os.PathLike[str]) -> None:
        """Sets every variable of a checkpoint, or none. It must hold all that the scope has, in the same shapes."""
        from oarlock.formats.checkpoint import read_checkpoint

        arrays = read_checkpoint(as_path(path))
        try:
            loaded = {name: frozen(self._as_declared(name, array)) for name, array in arrays.items()}
        except InputError as error:
            raise InputError(f"{os.fsdecode(path)} does not fit this scope: {error}") from None
        if misfits := list(self._misfits(loaded)):
            more = f"; and {len(misfits) - _MISFITS_SHOWN} more" if misfits[_MISFITS_SHOWN:] else ""
            listing = "; ".join(misfits[:_MISFITS_SHOWN])
            raise InputError(f"{os.fsdecode(path)} does not fit this scope: {listing}{more}")
        self._variables.update(loaded)

    def save_pdiparams(self, path: str | os.PathLike[str], program: Program) -> None:
        """Writes the weights file with which Paddle, or oarlock, loads `program`: its persistable variables."""
        from oarlock.formats.paddle.writer import write_combined
        from oarlock.importers.paddle.source import PaddleSource

        if not isinstance(program, Program) or not isinstance(source := program._source, PaddleSource):
            raise InputError(f"a .pdiparams file is for a Paddle program from oarlock.load_program, not {program!r}")
        write_combined(as_path(path), source.stored, self._reader_for(source))

    def save_mindir(self, path: str | os.PathLike[str], program: Program) -> None:
        """Writes a copy of the MindIR file of `program`, with this scope's weights in place of its own."""
        from oarlock.formats.mindir.writer import write_copy
        from oarlock.importers.mindir.source import MindIRSource

        if not isinstance(program, Program) or not isinstance(source := program._source, MindIRSource):
            raise InputError(f"a .mindir file is for a MindIR program from oarlock.load_program, not {program!r}")
        write_copy(as_path(path), source._file, source._model.weights, self._reader_for(source))

    def save_onnx(self, path: str | os.PathLike[str], program: Program) -> None:
        """Writes a copy of the ONNX file of `program`, with this scope's weights in place of its own."""
        from oarlock.formats.onnx.writer import write_copy
        from oarlock.importers.onnx.source import OnnxSource

        if not isinstance(program, Program) or not isinstance(source := program._source, OnnxSource):
            raise InputError(f"an .onnx file is for an ONNX program from oarlock.load_program, not {program!r}")
        write_copy(as_path(path), source.file, source.weights, self._reader_for(source))

    def __getitem__(self, name: str) -> np.ndarray:
        if (entry := self._variables.find(name)) is None:
            raise _UnknownVariable(f"the scope has no variable named {name!r}")
        view = entry.read().view()
        view.flags.writeable = False
        return view

    def __setitem__(self, name: str, value: Any) -> None:
        if not isinstance(name, str):
            raise InputError(f"a variable's name must be a string, not {name!r}")
        try:
            array = np.array(value, order="C")
        except (ValueError, TypeError) as error:
            raise InputError(f"the value for {name!r} is not an array: {error}") from None
        except MemoryError:
            raise InputError(f"there is not enough memory to copy the value for {name!r}") from None
        if array.dtype.name == "bfloat16":  # From ml_dtypes.
            array = array.astype(np.float32)
        if array.dtype.kind not in "biufc":
            raise InputError(f"the value for {name!r} must hold numbers, but holds {array.dtype}")
        array = array.astype(array.dtype.newbyteorder("="), copy=False)
        self._variables.own[name] = frozen(self._as_declared(name, array))

    def __delitem__(self, name: str) -> None:
        if self._variables.own.pop(name, None) is None:
            raise _UnknownVariable(f"the scope has no variable of its own named {name!r}")

    def clear(self) -> None:
        """Deletes the scope's own variables. A parent's stay in sight, and the random generator goes on."""
        for name in self._variables.own.keys() - {RANDOM_STATE}:
            del self[name]

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self._variables.find(name) is not None

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._variables.visible() if name != RANDOM_STATE)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return f"<oarlock.Scope with {len(self)} variables>"

    def _reader_for(self, source: Source) -> Callable[[str], np.ndarray]:
        """Gives each of a program's persistable variables as that declares it."""
        if missing := sorted(name for name in source.persistables if name not in self):
            raise InputError(f"{source.label} needs variables that the scope lacks: {', '.join(map(repr, missing))}")
        return lambda name: conform(self[name], source.variables[name], "variable")

    def _as_declared(self, name: str, array: np.ndarray) -> np.ndarray:
        dtype = self._variables.declared_dtype(name)
        return array if dtype is None else conform(array, Declared(name, dtype, None), "variable")

    def _misfits(self, loaded: Mapping[str, Stored]) -> Iterator[str]:
        for name, old in self._variables.visible().items():
            if (new := loaded.get(name)) is None:
                if name != RANDOM_STATE:
                    yield f"it lacks {name!r}"
                continue
            are_scalars = {old.shape, new.shape} <= {(), (1,)}  # Such as a learning rate set to a Python float.
            dtype_fits = new.dtype == old.dtype or self._variables.declared_dtype(name) is not None
            if not (are_scalars or (dtype_fits and new.shape == old.shape)):
                yield f"its {name!r} is {new.dtype}{list(new.shape)}, not {old.dtype}{list(old.shape)}"
