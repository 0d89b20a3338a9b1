"""Sampling grids, which both frameworks define alike."""

from __future__ import annotations

from oarlock.ir.builder import GraphBuilder
from oarlock.ir.dims import Shape
from oarlock.ir.graph import Value


def grid_in_pixels(g: GraphBuilder, grid: Value, image: Shape, padding_mode: str, align_corners: bool) -> Value:
    """A grid that spans an image from -1 to 1, as pixels. "border" and "reflection" bring outside places back in."""
    sizes = g.cast(g.size_tensor(image[::-1]), grid.dtype)
    span, margin = (g.sub(sizes, 1), 0) if align_corners else (sizes, 0.5)
    places = g.sub(g.mul(g.add(grid, 1), g.mul(span, 0.5)), margin)
    if padding_mode == "reflection":
        period = g.maximum(g.mul(span, 2), 1)
        phase = g.elementwise("mod", g.elementwise("abs", g.add(places, margin)), period)
        places = g.sub(g.minimum(phase, g.sub(period, phase)), margin)
    return places if padding_mode == "zeros" else g.clip(places, 0, g.sub(sizes, 1))
