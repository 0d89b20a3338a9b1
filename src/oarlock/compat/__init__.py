"""A stand-in for Paddle Inference, on which applications that were written for it run unchanged.

`install` and the names in `inference` are public. The rest is private.
"""

from oarlock.compat import inference
from oarlock.compat.hook import install

__all__ = ["inference", "install"]
