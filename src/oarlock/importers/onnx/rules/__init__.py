"""One rule for each of ONNX's operators, a family to a module. All the versions of an op are in the same one."""

from oarlock.importers.onnx.rules import (  # noqa: F401
    activations,
    convolution,
    creation,
    elementwise,
    indexing,
    normalization,
    pooling,
    products,
    reductions,
    resizing,
    shaping,
    slicing,
)


def load_all() -> None:
    """Adds the families that most models do without, and start sooner for it."""
    from oarlock.importers.onnx.rules import (  # noqa: F401
        attention,
        bits,
        control,
        detection,
        losses,
        matrices,
        quantization,
        quantized_layers,
        random,
        recurrent,
        sampling,
        sequences,
        signals,
    )
