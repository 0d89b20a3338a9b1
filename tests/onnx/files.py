"""Small ONNX models, written in the `onnx` package's text format."""

import numpy as np
import onnx

import oarlock


def parsed(text, opset=18, **initializers):
    """`text` is the graph, and any functions of the domain `local`."""
    imports = f'["": {opset}, "local": 1, "com.example": 1]'
    text = text.replace("function ", f'<domain: "local", opset_import: {imports}> ')
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: {imports}> {text}")
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in initializers.items()
    )
    return model


def saved(text, opset=18, **initializers):
    return parsed(text, opset, **initializers).SerializeToString()


def loaded(text, opset=18, device="reference", **initializers):
    return oarlock.load(saved(text, opset, **initializers), device=device, seed=0)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def assert_same(results, expected, tolerance=1e-5):
    for result, wanted in zip(results, expected, strict=True):
        assert result.shape == np.shape(wanted)
        np.testing.assert_allclose(result, wanted, rtol=tolerance, atol=tolerance)
