"""Where a predictor runs: what its client asks for, unless `oarlock exec` was told otherwise."""

from __future__ import annotations

import json
import os
from typing import TYPE_CHECKING, Any

from oarlock.engine.cores import usable_cores
from oarlock.errors import DeviceError
from oarlock.passes.precision import FULL
from oarlock.runtime.devices import open_devices, open_tested_gpu

if TYPE_CHECKING:
    from oarlock.backends.cuda.execution.gpu import Gpu

_OVERRIDES = "_OARLOCK_EXEC_PLACEMENT"  # In the environment, where the application's child processes find it too.


def override(**settings: Any) -> None:
    """Takes `oarlock.load`'s device, precision and threads. Those that are None stay the client's choice."""
    chosen = {name: value for name, value in settings.items() if value is not None}
    if "device" in chosen:
        open_devices(chosen["device"], FULL, settings.get("threads"))  # Fails now, where no client can swallow it.
    os.environ[_OVERRIDES] = json.dumps(chosen)


def place(gpu: int | None, half: bool, threads: int | None) -> dict[str, Any]:
    """Keyword arguments for `oarlock.Executor`. Some clients ask for ten threads whatever the machine has."""
    asked = {
        "device": "cpu" if gpu is None else [f"cuda:{gpu}", "cpu"],
        "precision": "fp16" if half else "fp32",
        "threads": min(threads or usable_cores(), usable_cores()),
    }
    return asked | _overrides()


def find_gpu(ordinal: int = 0) -> Gpu | None:
    """With `--device cpu`, clients are told of no GPU, and none is touched."""
    if ordinal < 0 or "cuda" not in str(_overrides().get("device", "cuda")):
        return None
    try:
        return open_tested_gpu(ordinal)
    except DeviceError:
        return None


def _overrides() -> dict[str, Any]:
    return json.loads(os.environ.get(_OVERRIDES, "{}"))
