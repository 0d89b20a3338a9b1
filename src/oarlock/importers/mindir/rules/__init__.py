"""One rule for each of MindSpore's operators, a family to a module. Parameters have MindSpore's attribute names."""

from oarlock.importers.mindir.rules import (  # noqa: F401
    activations,
    arithmetic,
    blocks,
    convolution,
    creation,
    detection,
    indexing,
    linear,
    movement,
    normalization,
    padding,
    pooling,
    python,
    reductions,
    resize,
    signals,
    slicing,
    subscripts,
)


def load_all() -> None:
    """Adds the families that most models do without, and start sooner for it."""
    from oarlock.importers.mindir.rules import decoding, matrices, random, special, training  # noqa: F401
