"""What test_ray.py does on one local Ray, in a folder that holds `in`."""

import ipaddress
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import oarlock
from oarlock.batch.connection import connected
from oarlock.batch.job import survey
from oarlock.cli import options
from oarlock.ray import Predictor
from tests.api import sampling
from tests.api.classifier import MODEL
from tests.api.quantizable import STORED_MODEL, STORED_RECIPE, samples, write_samples
from tests.images import pictures

PROGRAM = oarlock.load_program(MODEL)
PLACEMENT = {"device": "cpu", "precision": "fp32", "threads": None}


def job_for(outputs):
    return survey(PROGRAM._source, "fp32", Path("in"), Path(outputs))


def an_actor_dies_midway(ray):
    from oarlock.batch.cluster import perform_on_ray

    job = job_for("killed")

    def workers():
        actors = ray._private.state.actors().values()
        return [actor for actor in actors if "MapWorker" in actor["ActorClassName"] and actor["State"] == "ALIVE"]

    def kill():
        for _ in range(30_000):
            if any(Path("killed").glob("*.npz")):
                os.kill(workers()[0]["Pid"], signal.SIGKILL)
                return sum(not task.output.exists() for task in job.tasks)
            time.sleep(0.01)
        raise TimeoutError

    with ThreadPoolExecutor() as pool:
        left = pool.submit(kill)
        outcomes = list(perform_on_ray(PROGRAM, PLACEMENT, job))
    assert left.result() > 0
    assert sorted(file for file, _ in outcomes) == sorted(task.input for task in job.tasks)
    assert [file.name for file, problem in outcomes if problem] == ["bad.npy"]


def the_command_joins_by_address(ray):
    address = ray.get_runtime_context().gcs_address
    assert address.startswith("127.0.0.1:")
    command = [sys.executable, "-m", "oarlock", "batch", MODEL, "in", "joined", "--ray", address, "--json"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and done.stdout, done.stderr
    assert [Path(item["file"]).name for item in json.loads(done.stdout)["failed"]] == ["bad.npy"]


def a_recipe_reaches_actors_without_its_file():
    from oarlock.batch.cluster import perform_on_ray

    write_samples("wide", 2)
    program, placement = (
        oarlock.load_program(STORED_MODEL),
        options.placement("cpu", shutil.copy(STORED_RECIPE, "."), 1),
    )
    os.remove(STORED_RECIPE.name)
    job = survey(program._source, placement["precision"], Path("wide"), Path("narrow"))
    assert [problem for _, problem in perform_on_ray(program, placement, job)] == ["", ""]
    (expected,) = oarlock.load(STORED_MODEL, precision=STORED_RECIPE, threads=1).predict(samples(2)[1])
    assert np.load("narrow/1.npz")["y"].tobytes() == expected.tobytes()


def every_actor_starts_each_file_from_the_seed():
    from oarlock.batch.cluster import perform_on_ray

    Path("sampler.pdmodel").write_bytes(sampling.SAMPLER)
    os.mkdir("odds")
    for n in range(4):
        np.savez(f"odds/{n}", **sampling.FEED)
    program = oarlock.load_program("sampler.pdmodel")
    job = survey(program._source, "fp32", Path("odds"), Path("drawn"), 7)
    assert [problem for _, problem in perform_on_ray(program, PLACEMENT | {"seed": 7}, job)] == [""] * 4
    expected = sampling.samples(oarlock.load(sampling.SAMPLER, seed=7), 1)
    assert [np.load(task.output)["y"].tolist() for task in job.tasks] == expected * 4


def actors_prepare_images_as_one_process_does():
    from oarlock.batch.cluster import perform_on_ray

    for colour in ("red", "navy"):
        pictures.save(f"photos/{colour}.jpg", colour)
    program = oarlock.load_program(pictures.DETECTOR)
    job = survey(program._source, "fp32", Path("photos"), Path("boxes"))
    assert [problem for _, problem in perform_on_ray(program, PLACEMENT, job)] == ["", ""]
    model = oarlock.load(pictures.DETECTOR)
    for task in job.tasks:
        expected = model.predict(task.preparation.feed(task.input.read_bytes()))
        assert [x.tobytes() for x in np.load(task.output).values()] == [x.tobytes() for x in expected]
    assert survey(program._source, "fp32", Path("photos"), Path("boxes")).finished == 2


def threads_match_the_cpus_reserved(ray):
    cpus = int(min(ray.cluster_resources()["CPU"], 2))
    task = ray.remote(lambda model: Predictor(model).model._placement["threads"])
    assert ray.get(task.options(num_cpus=cpus).remote(oarlock.load(MODEL, threads=5))) == cpus
    assert Predictor(MODEL).model._placement["threads"] is None


def hopeless_work_ends(ray):
    from oarlock.batch import cluster

    job = job_for("hopeless")
    with pytest.raises(oarlock.DeviceError, match="no node"):
        next(cluster.perform_on_ray(PROGRAM, PLACEMENT | {"threads": 100_000}, job))
    with tempfile.TemporaryDirectory() as tallies:
        actor = cluster._Actor(ray.put((PROGRAM, job.tasks)), PLACEMENT, Path(tallies))
        with mock.patch.object(cluster, "perform", side_effect=SystemExit):
            for _ in range(3):
                with pytest.raises(SystemExit):
                    actor({"item": [0]})
        first, second = actor({"item": [0, 1]})["problem"]
        assert "3 actors died" in first and not second
    assert "cannot use the shared output folder" in actor({"item": [2]})["problem"][0]


def it_listens_on_loopback_and_has_no_api_server():
    import psutil  # Ray brings its own copy.

    processes = psutil.Process().children(recursive=True)
    assert any("raylet" in process.name() for process in processes)
    assert not [process for process in processes if any(word.endswith("dashboard.py") for word in process.cmdline())]
    sockets = [x for process in (psutil.Process(), *processes) for x in process.net_connections("inet")]
    hosts = {x.laddr.ip.removeprefix("::ffff:") for x in sockets if x.status == psutil.CONN_LISTEN}
    assert hosts and all(ipaddress.ip_address(host).is_loopback for host in hosts), hosts


def a_failure_to_start_is_explained():
    failing = mock.patch("ray.init", side_effect=Exception("timed out"))
    with failing, pytest.raises(oarlock.DeviceError, match="cannot start Ray: timed out"), connected(None):
        pass


if __name__ == "__main__":
    with connected(None):
        import ray

        it_listens_on_loopback_and_has_no_api_server()
        an_actor_dies_midway(ray)
        the_command_joins_by_address(ray)
        a_recipe_reaches_actors_without_its_file()
        every_actor_starts_each_file_from_the_seed()
        actors_prepare_images_as_one_process_does()
        threads_match_the_cpus_reserved(ray)
        hopeless_work_ends(ray)
    a_failure_to_start_is_explained()
