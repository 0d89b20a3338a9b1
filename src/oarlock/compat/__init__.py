"""Stand-ins for Paddle Inference and ONNX Runtime, on which applications that were written for them run unchanged.

`install` and the names in `inference` and `onnxruntime` are public. The rest is private.
"""

from oarlock.compat import inference
from oarlock.compat.hook import install

__all__ = ["inference", "install"]
