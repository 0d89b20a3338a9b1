"""Importers turn a model file into the IR, and end every quirk of its format."""

from oarlock.importers.opening import open_source

__all__ = ["open_source"]
