"""oarlock's stand-in for Paddle. This folder is on the path only after `oarlock.compat.install()`."""

import sys

from oarlock.compat import install, namespace

install()  # A child process gets here by its path alone.
namespace.populate(sys.modules[__name__])
