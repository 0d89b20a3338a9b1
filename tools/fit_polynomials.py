"""Fits the coefficients in `oarlock/backends/cpu/codegen/maths.py`, and prints each fit's largest relative error."""

import math

import numpy as np


def fit(name, function, low, high, above, below=0, squared=False):
    """function(x) ~ P(t) / Q(t) with Q(0) = 1, where t is x or its square: least squares, reweighted to minimax."""
    x = (low + high) / 2 + (high - low) / 2 * np.cos(np.pi * (np.arange(4000) + 0.5) / 4000)
    y, t = np.array([function(point) for point in x]), x * x if squared else x
    powers = t[:, None] ** np.arange(max(above, below) + 1)
    columns = np.hstack([powers[:, : above + 1], -y[:, None] * powers[:, 1 : below + 1]])
    scale, weights, q = np.abs(columns).max(0), np.ones_like(x), np.ones_like(x)
    for _ in range(300):
        rows = np.sqrt(weights) / np.abs(y * q)
        solution = np.linalg.lstsq(columns / scale * rows[:, None], y * rows, rcond=None)[0] / scale
        top, bottom = solution[: above + 1], np.r_[1, solution[above + 1 :]]
        q = powers[:, : below + 1] @ bottom
        error = np.abs(powers[:, : above + 1] @ top / q / y - 1)
        weights *= error / (weights @ error)
    print(f"{name}: error {error.max():.1e}")
    for part in (top, bottom)[: 1 + bool(below)]:
        print("   ", tuple(float(f"{c:.9g}") for c in part))


if __name__ == "__main__":
    half = math.log(2) / 2
    fit("expm1(x) / x", lambda x: math.expm1(x) / x, -half, half, 5)
    fit("atanh(x) / x", lambda x: math.atanh(x) / x, 0, 0.1716, 3, squared=True)
    fit("sin(x) / x", lambda x: math.sin(x) / x, 0, math.pi / 2, 4, squared=True)
    fit("tanh(x) / x", lambda x: math.tanh(x) / x, 0, 9, 4, 4, squared=True)
    fit("erf(x) / x", lambda x: math.erf(x) / x, 0, 3.9, 5, 5, squared=True)
