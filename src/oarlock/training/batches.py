"""What can be told of a batch from its arrays."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from oarlock.packed import OFFSETS


def count_rows(feed: Mapping[str, np.ndarray]) -> int:
    """Of the arrays' first sizes above 1, the one that most of them have.

    It counts along any axis, since an input such as a recurrent layer's first state has its batch second.
    """
    shapes = [x.shape for name, x in feed.items() if x.ndim and OFFSETS not in name]

    def votes(size: int) -> tuple[int, ...]:
        return sum(size in shape for shape in shapes), sum(size == shape[0] for shape in shapes), size

    return max((shape[0] for shape in shapes if shape[0] > 1), key=votes, default=1)
