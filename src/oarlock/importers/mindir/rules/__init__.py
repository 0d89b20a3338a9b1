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
    random,
    reductions,
    resize,
    signals,
    slicing,
    subscripts,
    training,
)
