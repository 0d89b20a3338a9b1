"""NAME.check.npz holds a workload's inputs, i0, i1, ..., and its framework's outputs for them, o0, o1, ..."""

import numpy as np


def record(prefix, inputs, outputs):
    assert all(np.isfinite(array).all() and np.any(array) for array in outputs), "the answer would check nothing"
    arrays = {f"{side}{n}": x for side, group in (("i", inputs), ("o", outputs)) for n, x in enumerate(group)}
    np.savez(f"{prefix}.check.npz", **arrays)
