"""Every error that oarlock raises on purpose."""


class OarlockError(Exception):
    """The base of all of oarlock's errors."""


class FormatError(OarlockError):
    """A file is missing, damaged, or not what it should be."""


class UnsupportedError(OarlockError):
    """A file is sound, but uses something that oarlock cannot run."""


class InputError(OarlockError):
    """An argument, a fed array or a variable does not fit the program."""


class DeviceError(OarlockError):
    """A device is absent or cannot do the work."""


class ShapeError(OarlockError):
    """An op's operands do not fit together. Callers say where, and blame the file or the input."""
