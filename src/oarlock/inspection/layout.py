"""Placing boxes and routing arrows, with Graphviz. It is given only numbers, never a name from a model."""

from __future__ import annotations

import importlib.util
from collections.abc import Sequence
from dataclasses import dataclass

from oarlock.errors import UnsupportedError

Point = tuple[float, float]
Arrow = tuple[int, int]

_POINTS_PER_INCH = 72
_LONGEST_ROUTED = 48  # Rows. Routing costs a node in each row crossed, and a transformer's mask crosses them all.
_SETTINGS = "nodesep=0.3; ranksep=0.36; nslimit=4; nslimit1=20; mclimit=0.5"  # The limits keep large graphs quick.


@dataclass(frozen=True)
class Layout:
    centres: list[Point]  # y grows downwards.
    routes: dict[Arrow, list[Point]]  # Cubic splines. The longest arrows have none.


def check_installed() -> None:
    if not importlib.util.find_spec("pygraphviz"):
        raise UnsupportedError("drawing a graph needs pygraphviz; install oarlock with its `html` extra")


def lay_out(sizes: Sequence[Point], arrows: Sequence[Arrow]) -> Layout:
    """Each arrow leads from a box to a later one."""
    import pygraphviz

    rows = _rows(len(sizes), arrows)
    lines = [f"{n} [width={w / _POINTS_PER_INCH:f}, height={h / _POINTS_PER_INCH:f}]" for n, (w, h) in enumerate(sizes)]
    lines += [f"{a} -> {b}" for a, b in arrows if rows[b] - rows[a] <= _LONGEST_ROUTED]
    styles = 'node [shape=box, fixedsize=true, label=""]; edge [arrowhead=none]'
    graph = pygraphviz.AGraph(string=f"digraph {{ {_SETTINGS}; {styles}; {'; '.join(lines)} }}")
    graph.layout("dot")
    centres = [_points(graph.get_node(n).attr["pos"])[0] for n in range(len(sizes))]
    return Layout(centres, {(int(e[0]), int(e[1])): _points(e.attr["pos"]) for e in graph.edges() if e.attr["pos"]})


def _rows(count: int, arrows: Sequence[Arrow]) -> list[int]:
    """Roughly where Graphviz will put each box: as late as the longest path to it, or just above its first reader."""
    rows = [0] * count
    for a, b in sorted(arrows):
        rows[b] = max(rows[b], rows[a] + 1)
    readers: dict[int, list[int]] = {}
    for a, b in arrows:
        readers.setdefault(a, []).append(b)
    for a in sorted(readers, reverse=True):
        rows[a] = min(rows[b] for b in readers[a]) - 1
    return rows


def _points(text: str) -> list[Point]:
    return [(round(float(x), 1), -round(float(y), 1)) for x, y in (pair.split(",") for pair in text.split())]
