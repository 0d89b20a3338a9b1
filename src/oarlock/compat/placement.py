"""Where a predictor runs: what its client asks for, unless `oarlock exec` was told otherwise."""

from __future__ import annotations

import json
import os
from functools import cache
from typing import Any

from oarlock.backends.cpu.execution.cores import usable_cores
from oarlock.runtime.devices import open_devices

_OVERRIDES = "_OARLOCK_EXEC_PLACEMENT"  # In the environment, where the application's child processes find it too.


def override(**settings: Any) -> None:
    """Takes `oarlock.load`'s device, precision and threads. Those that are None stay the client's choice."""
    chosen = {name: value for name, value in settings.items() if value is not None}
    if "device" in chosen:
        open_devices(chosen["device"], "fp32", settings.get("threads"))  # Fails now, where no client can swallow it.
    os.environ[_OVERRIDES] = json.dumps(chosen)


def place(gpu: int | None, half: bool, threads: int | None) -> dict[str, Any]:
    """Keyword arguments for `oarlock.Executor`. Some clients ask for ten threads whatever the machine has."""
    asked = {
        "device": "cpu" if gpu is None else [f"cuda:{gpu}", "cpu"],
        "precision": "fp16" if half else "fp32",
        "threads": min(threads or usable_cores(), usable_cores()),
    }
    return asked | json.loads(os.environ.get(_OVERRIDES, "{}"))


def runs_at_once(threads: int) -> int:
    return max(1, usable_cores() // threads)


@cache
def has_gpu(index: int = 0) -> bool:
    return bool(open_devices([f"cuda:{index}"], "fp32", None))
