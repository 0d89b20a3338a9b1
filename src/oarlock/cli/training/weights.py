"""The file for a fine-tuned model's weights, in the model's own format."""

import os
from collections.abc import Iterable
from pathlib import Path

from oarlock import InputError, Program, Scope
from oarlock.cli.outputs import check_output
from oarlock.cli.training.checkpoints import free_name_beside
from oarlock.importers.source import Source


class WeightsFile:
    """`others` are the files of the run that it must not replace. Some may not exist yet."""

    def __init__(self, path: Path, model: Source, others: Iterable[Path]) -> None:
        check_output(path, model, [])  # Now, and not after hours of work.
        for other in others:
            if os.path.realpath(other) == os.path.realpath(path):
                raise InputError(f"writing {path} would replace {other}, which this command uses; give another name")
        if model.format == "MindIR":
            from oarlock.formats.mindir.writer import parse_for_copying
            from oarlock.importers.mindir.source import MindIRSource

            assert isinstance(model, MindIRSource)
            parse_for_copying(model._file, model._model.weights)
        elif model.format == "ONNX":
            from oarlock.formats.onnx import writer
            from oarlock.importers.onnx.source import OnnxSource

            assert isinstance(model, OnnxSource)
            writer.parse_for_copying(model.file)
        self._path, self._model = path, model

    def save(self, scope: Scope) -> None:
        write = {"MindIR": scope.save_mindir, "ONNX": scope.save_onnx}.get(self._model.format, scope.save_pdiparams)
        write(self._path, Program(self._model))

    def save_unfinished(self, scope: Scope) -> Path:
        """A file that is there may be a finished run's, so it stays."""
        if os.path.lexists(self._path):
            self._path = free_name_beside(self._path)
        self.save(scope)
        return self._path
