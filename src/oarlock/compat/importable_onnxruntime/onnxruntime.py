"""oarlock's stand-in for ONNX Runtime. This folder is on the path only after `install(onnxruntime=True)`."""

import sys

from oarlock.compat import install
from oarlock.compat.onnxruntime import namespace

install(onnxruntime=True)  # A child process gets here by its path alone.
namespace.populate(sys.modules[__name__])
