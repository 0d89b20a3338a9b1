"""Padding. A negative amount crops."""

from oarlock.errors import ShapeError
from oarlock.importers.mindir.arguments import Dims, Option, option
from oarlock.importers.mindir.registry import mindir_op
from oarlock.ir import dims
from oarlock.ir.builder import GraphBuilder, Operand
from oarlock.ir.graph import Value


def _padded(g: GraphBuilder, x: Value, befores: Dims, afters: Dims, mode: str, fill: Operand = 0) -> Value:
    """Pads the last axes of `x`."""
    if len(befores) != len(afters) or len(befores) > x.rank:
        raise ShapeError(f"cannot pad {x.type} by {list(befores)} before and {list(afters)} after")
    pairs = [(0, 0)] * (x.rank - len(befores)) + list(zip(befores, afters))
    grown = g.pad(x, [(dims.maximum(a, 0), dims.maximum(b, 0)) for a, b in pairs], mode, fill)
    return g.slice(grown, {n: (dims.maximum(-a, 0), a + x.shape[n] + b, 1) for n, (a, b) in enumerate(pairs)})


@mindir_op("Pad")
def pad(g: GraphBuilder, x: Value, paddings: Dims) -> Value:
    return _padded(g, x, paddings[::2], paddings[1::2], "constant")


@mindir_op("MirrorPad")
def mirror_pad(g: GraphBuilder, x: Value, paddings: Dims, mode: Option = "reflect") -> Value:
    return _padded(g, x, paddings[::2], paddings[1::2], option(mode, "reflect", "symmetric"))


@mindir_op("PadV3 ConstantPadND", ignores="padding_switched")
def pad_last_axes(
    g: GraphBuilder,
    x: Value,
    paddings: Dims,
    value: Operand = 0,
    mode: Option = "constant",
    paddings_contiguous: bool = True,
) -> Value:
    """The last axis comes first, with its two amounts side by side, or else all befores and then all afters."""
    half = len(paddings) // 2
    befores, afters = (paddings[::2], paddings[1::2]) if paddings_contiguous else (paddings[:half], paddings[half:])
    name = option(mode, "constant", "reflect", "edge", "circular").replace("circular", "wrap")
    return _padded(g, x, befores[::-1], afters[::-1], name, value)


@mindir_op("ReflectionPad1D ReflectionPad2D ReflectionPad3D")
def reflection_pad(g: GraphBuilder, x: Value, padding: Dims) -> Value:
    return pad_last_axes(g, x, padding, mode="reflect")


@mindir_op("ReplicationPad1D ReplicationPad2D ReplicationPad3D")
def replication_pad(g: GraphBuilder, x: Value, padding: Dims) -> Value:
    return pad_last_axes(g, x, padding, mode="edge")
