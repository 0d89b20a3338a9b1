"""Ops on packed sequences (LoD). Padded forms of the same ops pack their operands first."""

from oarlock.importers.paddle.rules.sequences import (  # noqa: F401
    beams,
    dynamic_rnn,
    packing,
    pooling,
    rearranging,
    recurrent,
    regions,
    tagging,
    tokens,
    windows,
)
