"""Opening the devices that a caller names."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from oarlock.backends.device import REFERENCE, Device
from oarlock.errors import DeviceError, InputError
from oarlock.limits import MOST_THREADS
from oarlock.passes.precision import Precision

if TYPE_CHECKING:
    from oarlock.backends.cuda.execution.gpu import Gpu


def open_devices(names: str | Sequence[str], precision: Precision, threads: int | None) -> list[Device]:
    """The devices to try, in order. The reference is not among them: it takes whatever they leave."""
    if threads is not None and (type(threads) is not int or not 1 <= threads <= MOST_THREADS):
        raise InputError(f"threads must be a whole number from 1 to {MOST_THREADS}, or None, not {threads!r}")
    wanted = list(names) if isinstance(names, list | tuple) else [names]
    for name in wanted:
        if not isinstance(name, str) or not re.fullmatch(rf"cpu|cuda(:[0-9]{{1,9}})?|{REFERENCE}", name):
            raise DeviceError(f"there is no device {name!r}: use 'cpu', 'cuda', 'cuda:N' or '{REFERENCE}'")
    devices = []
    for name in wanted:
        if name == REFERENCE:
            break
        try:
            devices.append(_open(str(name), precision, threads))
        except DeviceError:
            if isinstance(names, str):
                raise
    return devices


def _open(name: str, precision: Precision, threads: int | None) -> Device:
    """Each back end is loaded on demand."""
    if name == "cpu":
        from oarlock.backends.cpu import CpuDevice

        return CpuDevice(threads, precision=precision)
    from oarlock.backends.cuda import CudaDevice

    return CudaDevice(open_tested_gpu(int(name.partition(":")[2] or 0), precision.floats), precision)


def open_tested_gpu(ordinal: int, precision: str = "fp32") -> Gpu:
    """A GPU that fails the self-test raises `DeviceError`, as an absent one does."""
    from oarlock.backends.cuda import open_gpu
    from oarlock.runtime.gpu_self_test import check_gpu

    gpu = open_gpu(ordinal)
    check_gpu(gpu, precision)
    return gpu
