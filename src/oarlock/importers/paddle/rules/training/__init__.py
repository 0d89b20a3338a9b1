"""The rules that training needs: losses, gradients and optimizers."""

from oarlock.importers.paddle.rules.training import (  # noqa: F401
    activation_gradients,
    control_gradients,
    cross_entropy,
    ctc,
    derived_gradients,
    graph_gradients,
    higher_gradients,
    layer_gradients,
    loss_scaling,
    losses,
    matrix_gradients,
    metrics,
    optimizers,
    rarer_optimizers,
    tensor_gradients,
    yolo,
)
