"""A job on Ray Data. Import it once Ray is connected."""

from __future__ import annotations

import logging
import os
import tempfile
from collections.abc import Generator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import ray
import ray.data
from ray.exceptions import RayError

from oarlock.api.model import Model
from oarlock.api.program import Program
from oarlock.batch.job import Job, Outcome, failure
from oarlock.batch.worker import perform
from oarlock.errors import DeviceError

_MOST_PER_BLOCK = 16  # Files. A block is the unit of progress, and what is done again when an actor dies.
_BLOCKS_PER_ACTOR = 4
_ATTEMPTS = 3  # Ray would retry for ever, but a file may kill every actor that takes it.


class _Actor:
    def __init__(self, shipment: ray.ObjectRef, placement: Mapping[str, Any], tallies: Path) -> None:
        program, self._tasks = ray.get(shipment)
        self._model, self._tallies = Model(program, placement), tallies

    def __call__(self, block: Mapping[str, np.ndarray]) -> dict[str, Any]:
        problems = [self._attempt(n).encode(errors="backslashreplace").decode() for n in block["item"]]
        return {"item": block["item"], "problem": problems}

    def _attempt(self, number: int) -> str:
        tally = self._tallies / str(number)
        try:
            with tally.open("ab") as file:
                if file.tell() >= _ATTEMPTS:
                    problem = f"{_ATTEMPTS} actors died while working on it; it may need more memory than they have"
                    return failure(self._tasks[number], problem).problem
                file.write(b".")
        except OSError as error:  # Going on could leave outputs on a disk where nobody looks.
            return f"node {ray.util.get_node_ip_address()} cannot use the shared output folder: {error.strerror}"
        outcome = perform(self._model, self._tasks[number])
        tally.unlink(missing_ok=True)
        return outcome.problem


def perform_on_ray(program: Program, placement: Mapping[str, Any], job: Job) -> Generator[Outcome, None, None]:
    """The model goes to the cluster once. Actors read and write the files themselves."""
    placement = {**placement, "threads": placement["threads"] or 1}
    count, (needs, actors) = len(job.tasks), _actors_for(placement)
    actors = min(actors, count)
    per_block = min(max(count // (actors * _BLOCKS_PER_ACTOR), 1), _MOST_PER_BLOCK)
    shipment = ray.put((program, job.tasks))  # Held to the end, for the actors that restart.
    ray.data.DataContext.get_current().enable_progress_bars = False
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    with tempfile.TemporaryDirectory(dir=job.destination, prefix=".oarlock-", ignore_cleanup_errors=True) as tallies:
        os.chmod(tallies, job.destination.stat().st_mode)  # Actors may run as another user.
        outcomes = ray.data.from_items(list(range(count)), override_num_blocks=count // per_block).map_batches(
            _Actor,
            fn_constructor_args=(shipment, placement, Path(tallies)),
            compute=ray.data.ActorPoolStrategy(min_size=1, initial_size=actors, max_size=actors),
            batch_size=per_block,
            **needs,
        )
        try:
            for block in outcomes.iter_batches(batch_size=None, prefetch_batches=0):
                for n, problem in zip(block["item"], block["problem"]):
                    yield Outcome(job.tasks[n].input, str(problem))
        except RayError as error:
            cause = str(error).strip().splitlines()[-1]
            raise DeviceError(f"Ray gave up: {cause} (finished outputs are kept; run again to resume)") from None


def _actors_for(placement: Mapping[str, Any]) -> tuple[dict[str, Any], int]:
    """What each actor reserves, and how many such the cluster holds."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    needs = {"CPU": placement["threads"]}
    if "cuda" in str(placement["device"]) and any(node.get("GPU") for node in nodes):
        needs["GPU"] = 1
    count = sum(int(min(node.get(kind, 0) // amount for kind, amount in needs.items())) for node in nodes)
    if not count:
        raise DeviceError(f"no node of the Ray cluster has what one actor needs, {needs}")
    return {"num_cpus": needs["CPU"], "num_gpus": needs.get("GPU", 0)}, count
