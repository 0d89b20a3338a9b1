"""Where a predictor runs: what its client asks for, unless `oarlock exec` was told otherwise."""

from __future__ import annotations

import itertools
import json
import os
from typing import TYPE_CHECKING, Any

from oarlock.api.recipe import FLOAT_TYPES
from oarlock.compat.carried_recipe import carry, recipe_for
from oarlock.engine.cores import usable_cores
from oarlock.errors import DeviceError
from oarlock.passes.precision import FULL, FloatType
from oarlock.runtime.devices import open_devices, open_tested_gpu

if TYPE_CHECKING:
    from oarlock.backends.cuda.execution.gpu import Gpu
    from oarlock.importers.source import Source

_OVERRIDES = "_OARLOCK_EXEC_PLACEMENT"  # In the environment, where the application's child processes find it too.


def override(**settings: Any) -> None:
    """Takes `oarlock.load`'s device, precision and threads. Those that are None stay the client's choice."""
    chosen = {name: value for name, value in settings.items() if value is not None}
    if "device" in chosen:
        open_devices(chosen["device"], FULL, settings.get("threads"))  # Fails now, where no client can swallow it.
    if chosen.get("precision", "fp32") not in FLOAT_TYPES:
        chosen["recipe"] = carry(chosen.pop("precision"))
    os.environ[_OVERRIDES] = json.dumps(chosen)


def place(
    gpu: int | None, on_gpu: FloatType, on_cpu: FloatType, threads: int | None, source: Source | None
) -> dict[str, Any]:
    """Keyword arguments for `oarlock.Executor`. Without a `source` to check it against, a recipe is shown by its path.

    A client's precision for the GPU is for that alone, so a model that falls to the CPU gives the CPU's usual results.
    """
    overrides = _overrides()
    device = overrides.get("device", "cpu" if gpu is None else [f"cuda:{gpu}", "cpu"])
    precision = overrides.get("precision") or (on_gpu if _opens_a_gpu(device, on_gpu) else on_cpu)
    if places := overrides.get("recipe"):
        precision = (recipe_for(source, *places) or precision) if source else places[-1]
    # Some clients ask for ten threads whatever the machine has.
    threads = overrides.get("threads", min(threads or usable_cores(), usable_cores()))
    return {"device": device, "precision": precision, "threads": threads}


def find_gpu(ordinal: int = 0, precision: FloatType = "fp32") -> Gpu | None:
    """With `--device cpu`, clients are told of no GPU, and none is touched."""
    if ordinal < 0 or "cuda" not in str(_overrides().get("device", "cuda")):
        return None
    try:
        return open_tested_gpu(ordinal, precision)
    except DeviceError:
        return None


def _opens_a_gpu(device: str | list[str], precision: FloatType) -> bool:
    """Whether the first of the devices that works in this precision is a GPU."""
    gpus = itertools.takewhile(lambda name: name.startswith("cuda"), [device] if isinstance(device, str) else device)
    return any(find_gpu(int(name.partition(":")[2] or 0), precision) for name in gpus)


def _overrides() -> dict[str, Any]:
    return json.loads(os.environ.get(_OVERRIDES, "{}"))
