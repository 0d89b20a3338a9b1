"""One HTML file that shows a model. Names reach it only as JSON, and its script sets them only as text."""

from __future__ import annotations

import base64
import hashlib
import json
import unicodedata
from collections.abc import Mapping
from dataclasses import asdict
from importlib import resources
from pathlib import PurePath
from string import Template
from typing import Any

from oarlock.inspection.diagrams import Box, file_diagram, plan_diagram
from oarlock.inspection.layout import lay_out
from oarlock.inspection.plans import PlanView
from oarlock.inspection.summary import Summary

_TITLE_WIDTH, _CAPTION_WIDTH = 7.9, 6.1  # Pixels for a character of the monospaced fonts in page.css.
_PADDING, _HEIGHT, _LOW_HEIGHT = 26, 42, 28
_MOST_CHARACTERS = 34


def render_page(summary: Summary, facts: Mapping[str, str], view: PlanView | None, why_no_plan: str) -> bytes:
    data = {
        "name": PurePath(summary.source.label).name,
        "facts": facts,
        "file": _drawn(file_diagram(summary)),
        "plan": view and _drawn(plan_diagram(view, summary)),
        "arena": _arena(view) if view else [],
        "notice": why_no_plan,
    }
    html, style, script = (
        resources.files(__package__).joinpath("assets", f"page.{suffix}").read_text("utf-8")
        for suffix in ("html", "css", "js")
    )
    policy = f"default-src 'none'; img-src data:; style-src {_hashed(style)}; script-src {_hashed(script)}"
    embedded = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")  # So that nothing can end its element.
    return Template(html).substitute(policy=policy, style=style, script=script, data=embedded).encode()


def _drawn(boxes: list[Box]) -> dict[str, Any]:
    labels = [(_cut(box.title), _cut(_caption(box))) for box in boxes]
    sizes = [_size(*label) for label in labels]
    arrows = sorted({(x.box, n) for n, box in enumerate(boxes) for x in box.inputs if x.box is not None})
    layout = lay_out(sizes, arrows)
    return {
        "boxes": [
            {**asdict(box), "label": label, "size": size, "centre": centre}
            for box, label, size, centre in zip(boxes, labels, sizes, layout.centres)
        ],
        "arrows": [{"from": a, "to": b, "route": layout.routes.get((a, b))} for a, b in arrows],
    }


def _arena(view: PlanView) -> list[dict[str, int]]:
    numbers = {node: n for n, node in enumerate(view.instructions)}
    return [
        {"offset": item.offset, "bytes": item.nbytes, "first": numbers[item.first], "last": numbers[item.last]}
        for item in view.temporaries
        if item.nbytes
    ]


def _caption(box: Box) -> str:
    tensors = box.inputs if box.kind == "output" else box.outputs
    type_ = tensors[0].type if tensors else ""
    return type_.replace("float32[", "[").replace(", ", "\N{MULTIPLICATION SIGN}").replace("[]", "[ ]")


def _cut(text: str) -> str:
    return text if len(text) <= _MOST_CHARACTERS else text[: _MOST_CHARACTERS - 1] + "…"


def _size(title: str, caption: str) -> tuple[int, int]:
    cells = sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in title)
    width = round(max(cells * _TITLE_WIDTH, len(caption) * _CAPTION_WIDTH)) + _PADDING
    return width, _HEIGHT if caption else _LOW_HEIGHT


def _hashed(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
