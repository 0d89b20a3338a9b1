"""Opening the devices that a caller names."""

from __future__ import annotations

import re
from collections.abc import Sequence

from oarlock.backends.device import Device
from oarlock.errors import DeviceError, InputError
from oarlock.limits import MOST_THREADS
from oarlock.runtime.steps import REFERENCE


def open_devices(names: str | Sequence[str], precision: str, threads: int | None) -> list[Device]:
    """The devices to try, in order. The reference is not among them: it takes whatever they leave."""
    if precision not in ("fp32", "fp16"):
        raise InputError(f"precision must be 'fp32' or 'fp16', not {precision!r}")
    if threads is not None and (type(threads) is not int or not 1 <= threads <= MOST_THREADS):
        raise InputError(f"threads must be a whole number from 1 to {MOST_THREADS}, or None, not {threads!r}")
    wanted = list(names) if isinstance(names, list | tuple) else [names]
    for name in wanted:
        if not isinstance(name, str) or not re.fullmatch(rf"cpu|cuda(:\d+)?|{REFERENCE}", name):
            raise DeviceError(f"there is no device {name!r}: use 'cpu', 'cuda', 'cuda:N' or '{REFERENCE}'")
    devices = []
    for name in wanted:
        if name == REFERENCE:
            break
        try:
            devices.append(_open(str(name), threads))
        except DeviceError:
            if isinstance(names, str):
                raise
    return devices


def _open(name: str, threads: int | None) -> Device:
    if name != "cpu":
        raise DeviceError(f"device {name!r} is absent: this release has no CUDA back end; use 'cpu'")
    from oarlock.backends.cpu import CpuDevice  # Loaded on demand, like every back end.

    return CpuDevice(threads)
