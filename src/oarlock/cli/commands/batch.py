"""`oarlock batch`: a prediction for each file of a folder."""

import secrets
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer

import oarlock
from oarlock.api.model import open_for_inference
from oarlock.api.recipe import check_is_for
from oarlock.batch.job import Job, Outcome, survey
from oarlock.batch.worker import perform
from oarlock.cli import options
from oarlock.cli.progress import working
from oarlock.cli.terminal import duration, say, say_json, warn
from oarlock.runtime.variables import Variables


def batch(
    path: options.ModelPath,
    inputs: Annotated[Path, typer.Argument(metavar="IN", help="A folder of images, or of .npy or .npz files.")],
    outputs: Annotated[Path, typer.Argument(metavar="OUT", help="The folder for the .npz files of outputs.")],
    address: Annotated[
        str | None, typer.Argument(metavar="ADDRESS", help="After --ray: a cluster's HOST:PORT, or auto.")
    ] = None,
    ray: Annotated[bool, typer.Option("--ray", help="Run on Ray: at ADDRESS, or else on this machine.")] = False,
    prepare: options.Prepare = None,
    params: options.Params = None,
    device: options.Device = "cpu",
    precision: options.Precision = "fp32",
    threads: Annotated[int | None, typer.Option(min=1, help="With --ray, for each actor, and 1 by default.")] = None,
    seed: options.Seed = None,
    json: options.Json = False,
) -> None:
    """Predict over a folder of files. Run it again to resume."""
    if address and not ray:
        raise typer.BadParameter("it needs --ray", param_hint="ADDRESS")
    start = time.perf_counter()
    with working("looking for work"):
        program, placement = open_for_inference(path, params), options.placement(device, precision, threads)
        if isinstance(placement["precision"], oarlock.Recipe):  # Here, and not in each of a cluster's actors.
            check_is_for(placement["precision"], program._source, Variables())
        job = survey(program._source, placement["precision"], inputs, outputs, seed, prepare)
    if job.remark:
        warn(job.remark)
    placement["seed"] = secrets.randbits(64) if seed is None else seed  # Chosen here, so that all workers agree.
    failed, written = list(job.refused), 0
    for outcome in failed:
        _complain(outcome)
    if job.tasks:
        with ExitStack() as stack:
            with working("starting"):
                outcomes = _on_ray(stack, address, program, placement, job) if ray else _here(program, placement, job)
            advance = stack.enter_context(working("predicting", len(job.tasks)))
            for outcome in outcomes:
                if outcome.problem:
                    failed.append(outcome)
                    _complain(outcome)
                else:
                    written += 1
                advance()

    seconds = time.perf_counter() - start
    if json:
        failures = [{"file": str(file), "error": problem} for file, problem in sorted(failed)]
        say_json({"written": written, "skipped": job.finished, "failed": failures, "seconds": seconds})
    else:
        say(f"{written} written, {job.finished} done before, {len(failed)} failed, in {duration(seconds)}")
    if failed:
        raise typer.Exit(1)


def _here(program: oarlock.Program, placement: dict[str, Any], job: Job) -> Iterator[Outcome]:
    model = oarlock.Model(program, placement)
    return (perform(model, task) for task in job.tasks)


def _on_ray(
    stack: ExitStack, address: str | None, program: oarlock.Program, placement: dict[str, Any], job: Job
) -> Iterator[Outcome]:
    from oarlock.batch.connection import connected

    stack.enter_context(redirect_stdout(sys.stderr))  # Where Ray prints that a worker has died.
    stack.enter_context(connected(address))
    from oarlock.batch.cluster import perform_on_ray

    return stack.enter_context(closing(perform_on_ray(program, placement, job)))


def _complain(outcome: Outcome) -> None:
    file = str(outcome.input)
    warn(f"failed: {outcome.problem}" if file in outcome.problem else f"failed: {file}: {outcome.problem}")
