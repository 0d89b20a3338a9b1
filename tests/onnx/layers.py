"""Where the recorded layers are, and how an answer is compared."""

from pathlib import Path

import numpy as np

import oarlock

RECORD = Path(__file__).with_name("fixtures") / "layers.npz"


def difference(model, inputs, outputs, device):
    try:
        for got, want in zip(oarlock.load(model, device=device, threads=1).predict(inputs), outputs, strict=True):
            tolerance = 2e-5 * np.abs(want).max(initial=0) if want.dtype.kind == "f" else 0
            np.testing.assert_allclose(got, want, rtol=0, atol=tolerance, strict=True)
    except (AssertionError, oarlock.OarlockError) as error:
        return " ".join(str(error).split())[:300]
    return None
