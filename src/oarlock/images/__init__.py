"""From encoded images to a model's inputs, and from its outputs to classes, boxes or text.

Import it only once there is an image, since it needs the `images` extra.
"""

from importlib.util import find_spec

from oarlock.errors import UnsupportedError

if not (find_spec("PIL") and find_spec("yaml")):
    raise UnsupportedError("images need Pillow and PyYAML; install oarlock with its `images` extra")

from oarlock.images.preparation import Preparation

__all__ = ["Preparation"]
