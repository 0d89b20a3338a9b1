"""The `oarlock` command. Each module in `commands` is one of its commands, and the rest is what they share."""

from oarlock.cli.app import main

__all__ = ["main"]
