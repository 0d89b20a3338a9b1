"""Random layers, with the answers that `tools/differential/onnx_layers` recorded from ONNX Runtime."""

import numpy as np
import pytest

from tests.onnx.layers import RECORD, difference

with np.load(RECORD) as archive:
    ARRAYS = dict(archive)


@pytest.mark.parametrize("device", ["reference", "cpu"])
@pytest.mark.parametrize("name", [key.removesuffix(".model") for key in ARRAYS if key.endswith(".model")])
def test_a_layer_gives_onnx_runtimes_answer(name, device):
    inputs, outputs = ([x for key, x in ARRAYS.items() if key.startswith(f"{name}.{side}")] for side in "io")
    assert difference(ARRAYS[f"{name}.model"].tobytes(), inputs, outputs, device) is None
