"""What training cells hold: losses, dropout, gradient operators and optimizers."""

from oarlock.importers.mindir.rules.training import (  # noqa: F401
    activation_gradients,
    dropout,
    layer_gradients,
    losses,
    optimizers,
    tensor_gradients,
)
