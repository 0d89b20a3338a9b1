"""How far an engine's outputs are from the recorded ones."""

import numpy as np

TOLERANCE = 1e-3  # In float32.
ROUGH_TOLERANCE = 0.5  # In bf16 and int8. Beyond it, an answer is unrelated to the right one.
MOST_ERROR_OVER_PEER = 1.5


def error_of(outputs, expected, is_rough=False):
    """That of the worst output."""
    if [np.shape(array) for array in outputs] != [array.shape for array in expected]:
        return np.inf
    return float(np.max([_error(got, want, is_rough) for got, want in zip(outputs, expected)]))


def _error(got, want, is_rough):
    if want.dtype.kind != "f":  # Tokens and masks: one is right or wrong, so the share that is wrong counts.
        return np.mean(got != want)
    if is_rough:  # The largest of many coarse roundings is mostly luck.
        return np.linalg.norm(got - want) / np.linalg.norm(want)
    return np.abs(got - want).max() / np.abs(want).max()


def in_order(outputs):
    """Sorts the detections by label and by box, masks and all. Their scores can be too close to sort by."""
    labels, _, left, top, *_ = outputs[0].T
    order = np.lexsort((top, left, labels))
    return [array[order] if len(array) == len(order) else array for array in outputs]


def training_error(step, outputs, losses):
    """The first losses are Paddle's. Rounding makes runs drift apart later, so then the loss need only be finite."""
    if step < len(losses):
        return error_of(outputs, [losses[step]])
    return 0.0 if np.isfinite(outputs[0]) else np.inf
