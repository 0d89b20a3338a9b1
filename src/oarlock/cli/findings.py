"""Showing what a model found in an image: as a table, as JSON, or drawn."""

from functools import cache
from pathlib import Path
from typing import Any

from PIL.Image import Image

from oarlock import InputError, Model
from oarlock.cli.arrays import Feed
from oarlock.cli.terminal import say, say_table, typed, warn
from oarlock.images import Preparation, drawing
from oarlock.images.findings import Finding, Findings, Reader
from oarlock.images.labels import find_notes


class View:
    def __init__(self, findings: Findings) -> None:
        self._kind, self._items = findings

    def show(self) -> None:
        if not self._items:
            say(f"no {self._kind} above the threshold")
        elif self._kind == "text":
            say_table((">score", "text"), [(f"{x.score:.3f}", x.name or "") for x in self._items])
        else:
            edges = (">left", ">top", ">right", ">bottom") if self._kind == "boxes" else ()
            headings = [">score", *edges, ">class", *["name"] * any(x.name for x in self._items)]
            say_table(headings, [_row(x)[: len(headings)] for x in self._items])

    def as_json(self) -> dict[str, Any]:
        if self._kind == "text":
            return {"text": self._items[0].name, "score": self._items[0].score}
        return {self._kind: list(map(_item, self._items))}


class Viewer:
    """Takes the options of `run`."""

    def __init__(
        self,
        model: Model,
        preparation: Preparation,
        params: Path | None,
        labels: Path | None,
        top: int | None,
        threshold: float | None,
        draw: Path | None,
    ) -> None:
        if draw:
            drawing.format_of(draw)
        self._label, self._draw = model._program._source.label, draw
        notes = find_notes(Path(self._label), params, preparation.file, labels)
        self._reader = Reader(notes, bool(preparation.geometry), top, threshold, cache(warn))
        self.files = [str(notes.labels.file)] if notes.labels else []  # Those that it reads.

    def view(self, outputs: Feed, image: Image) -> View | None:
        """Also draws, if that was asked for. None if nothing shows what the outputs mean."""
        findings = self._reader.read(list(outputs.values()), (image.height, image.width))
        if self._draw:
            if not findings or findings.kind != "boxes":
                raise InputError(
                    f"--draw needs a detector that takes scale_factor or im_shape, and gives rows of a class, a score "
                    f"and a box; {self._label} gives {', '.join(map(typed, outputs.values()))}"
                )
            drawing.draw(image, findings.items, self._draw)
        return View(findings) if findings else None


def _row(x: Finding) -> list[str]:
    return [f"{x.score:.3f}", *(f"{edge:.0f}" for edge in x.box or ()), str(x.number), x.name or ""]


def _item(x: Finding) -> dict[str, Any]:
    return {"class": x.number, "name": x.name, "score": x.score} | ({"box": x.box} if x.box else {})
