"""One rule for each of ONNX's operators, a family to a module. All the versions of an op are in the same one."""

from oarlock.importers.onnx.rules import (  # noqa: F401
    creation,
    elementwise,
    products,
    shaping,
)


def load_all() -> None:
    """Adds the families that most models do without, and start sooner for it."""
