"""Writing what `compare` reads, for all the generators. It must import under Paddle 1's Python 3.7."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    Runs = Iterable[Iterable[np.ndarray]]


def save_case(folder: Path, feeds: Runs, expected: Runs, labels: Sequence[str], **settings: Any) -> None:
    """`labels` say where each result comes from. The settings go last, since their file marks a whole case."""
    for file, letter, runs in (("inputs.npz", "i", feeds), ("expected.npz", "o", expected)):
        np.savez(folder / file, **{f"r{r}_{letter}{n}": x for r, run in enumerate(runs) for n, x in enumerate(run)})
    (folder / "outputs.txt").write_text("".join(f"o{n}  {label}\n" for n, label in enumerate(labels)))
    (folder / "case.json").write_text(json.dumps(settings))


def note_rejected(out: Path, name: str, tried: Sequence[str], reasons: Sequence[str]) -> None:
    """Lists each of `tried` whose reason is not empty."""
    with (out / "rejected.txt").open("a") as log:
        log.writelines(f"{name} {what}\n    {reason}\n" for what, reason in zip(tried, reasons) if reason)
