"""How many threads this process can really run at once."""

from __future__ import annotations

import ctypes
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path


def usable_cores(root: Path = Path("/")) -> int:
    """The least of the physical cores that we may run on, and of every CPU quota above us."""
    if not hasattr(os, "sched_getaffinity"):
        return _physical_cores() or os.cpu_count() or 1
    allowed = os.sched_getaffinity(0)
    topology = root / "sys/devices/system/cpu"
    cores = {_read(topology / f"cpu{n}/topology/thread_siblings_list") or n for n in allowed}
    return max(1, min([len(cores), *(math.ceil(quota) for quota in _quotas(root))]))


def _physical_cores() -> int:
    """As macOS or Windows counts them, or 0."""
    if sys.platform == "darwin":
        count, size, nothing = ctypes.c_int(0), ctypes.c_size_t(4), ctypes.c_size_t(0)
        ctypes.CDLL(None).sysctlbyname(b"hw.physicalcpu", ctypes.byref(count), ctypes.byref(size), None, nothing)
        return count.value
    if sys.platform == "win32":
        # Records of four words, of which the second holds the kind. Kind 0 is a core.
        records, size = (ctypes.c_uint64 * 4 * 4096)(), ctypes.c_uint32(32 * 4096)
        if ctypes.windll.kernel32.GetLogicalProcessorInformation(records, ctypes.byref(size)):
            return sum(record[1] & 0xFFFFFFFF == 0 for record in records[: size.value // 32])
    return 0


def _quotas(root: Path) -> Iterator[float]:
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        group = Path(path.lstrip("/"))
        for level in (group, *group.parents):
            folder = root / "sys/fs/cgroup" / controllers / level
            text = (
                _read(folder / "cpu.max")
                or f"{_read(folder / 'cpu.cfs_quota_us')} {_read(folder / 'cpu.cfs_period_us')}"
            )
            quota, _, period = text.partition(" ")
            if quota.isdigit() and period.isdigit():
                yield int(quota) / int(period)


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except (OSError, ValueError):
        return ""
