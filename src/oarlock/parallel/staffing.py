"""How many workers a run has, and what each takes of the cluster."""

from __future__ import annotations

import importlib.util
from collections.abc import Mapping, Sequence

from oarlock.errors import DeviceError
from oarlock.immutable import immutable


@immutable
class Staffing:
    workers: int
    device: str | Sequence[str]
    threads: int | None

    def check(self) -> None:
        if any(name.startswith("cuda:") for name in self._devices):
            raise DeviceError("Ray chooses each worker's GPU; give the device as cuda, without a number")
        if missing := [name for name in ("ray", "xoscar") if importlib.util.find_spec(name) is None]:
            raise DeviceError(f"{missing[0]} is not installed; install oarlock with its `ray` extra")

    def reservation(self, nodes: Sequence[Mapping[str, float]]) -> tuple[int, dict[str, int]]:
        """Each worker's threads, and what it asks of Ray. Workers that outnumber the CPUs share them."""
        has_gpus = sum(int(node.get("GPU", 0)) for node in nodes)
        gpus = int("cuda" in self._devices and (has_gpus > 0 or isinstance(self.device, str)))
        if gpus and has_gpus < self.workers:
            raise DeviceError(f"each of the {self.workers} workers needs a GPU, but the Ray cluster has {has_gpus}")

        def fits(cpus: int) -> bool:
            room = ((node.get("CPU", 0) // cpus, node.get("GPU", 0) if gpus else self.workers) for node in nodes)
            return sum(map(min, room)) >= self.workers

        most = int(max((node.get("CPU", 0) for node in nodes), default=0))
        cpus = next(filter(fits, [self.threads] if self.threads else range(most, 0, -1)), 0)
        return self.threads or cpus or 1, {"num_cpus": cpus, "num_gpus": gpus}

    @property
    def _devices(self) -> Sequence[str]:
        return [self.device] if isinstance(self.device, str) else self.device
