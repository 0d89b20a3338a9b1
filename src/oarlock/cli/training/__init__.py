"""The parts of `oarlock train`."""
