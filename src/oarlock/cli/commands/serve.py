"""`oarlock serve`: models over HTTP."""

import importlib.util
import os
import re
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import oarlock
from oarlock.cli import options
from oarlock.cli.arrays import split_argument
from oarlock.cli.terminal import OutputFailed, say
from oarlock.serve.limits import Limits

_TOKEN = "OARLOCK_TOKEN"
_SUFFIXES = (".pdmodel", ".json", ".mindir", ".onnx")
_LIMITS = Limits()


def serve(
    models: Annotated[list[str], typer.Argument(metavar="[NAME=]MODEL...", help="By default, NAME is the file's.")],
    host: Annotated[str, typer.Option(help="The address to listen on. Any but loopback needs a token.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="With 0, any free one.")] = 8000,
    token_file: Annotated[Path | None, typer.Option(help=f"Holds the bearer token, in place of {_TOKEN}.")] = None,
    no_token: Annotated[bool, typer.Option("--no-token", help="Serve whoever can reach the port.")] = False,
    params: options.Params = None,
    prepare: options.Prepare = None,
    device: options.Device = "cpu",
    precision: options.Precision = "fp32",
    threads: Annotated[int | None, typer.Option(min=1, help="The most for one run. By default, all cores.")] = None,
    shape: Annotated[list[str] | None, typer.Option(metavar="NAME=1,3,48,320", help="A shape to warm up on.")] = None,
    max_body: Annotated[int, typer.Option(min=1, max=2**20, help="MiB in a request.")] = _LIMITS.body >> 20,
    max_memory: Annotated[int, typer.Option(min=1, help="MiB that a run may need.")] = _LIMITS.memory >> 20,
    max_queue: Annotated[int, typer.Option(min=1, help="Requests that may wait for a model.")] = _LIMITS.queue,
    max_batch: Annotated[
        int, typer.Option(min=1, help="Rows in a shared run. With 1, none is shared.")
    ] = _LIMITS.batch,
    timeout: Annotated[float, typer.Option(help="Seconds that a run may take.")] = _LIMITS.seconds,
) -> None:
    """Serve models over HTTP, by the Open Inference Protocol."""
    paths, shapes = _named(models), options.parse_shapes(shape)
    if (params or prepare) and len(paths) > 1:
        raise typer.BadParameter("it is for a server with one model", param_hint="--params" if params else "--prepare")
    if not 0 < timeout <= 10**6:
        raise typer.BadParameter("it must be over 0 seconds, and at most a million", param_hint="--timeout")
    token = _read_token(token_file)
    if token and no_token:
        raise typer.BadParameter(f"there is a token, in {token_file or _TOKEN}", param_hint="--no-token")
    if not all(map(importlib.util.find_spec, ("starlette", "uvicorn", "httptools", "prometheus_client"))):
        raise oarlock.UnsupportedError("the server's packages are missing; install oarlock with its `serve` extra")

    from oarlock.serve.models import ServedModel
    from oarlock.serve.server import Server, listen

    limits = Limits(max_body << 20, max_memory << 20, max_queue, timeout, max_batch)
    placement = options.placement(device, precision, threads)

    def load(name: str) -> ServedModel:
        return ServedModel(name, oarlock.load(paths[name], params, **placement), limits, shapes, prepare)

    listener, access = listen(host, port, token, no_token)
    with listener:
        Server({name: partial(load, name) for name in paths}, listener, access, limits, _tell).run()


def _tell(line: str) -> None:
    with suppress(BrokenPipeError, OutputFailed):  # Clients do not need the terminal.
        say(line)


def _named(arguments: list[str]) -> dict[str, Path]:
    paths = {}
    for argument in arguments:
        name, path = split_argument(argument)
        name = name or _default_name(Path(os.path.abspath(path)))
        if not name.strip(".") or "/" in name or not name.isprintable():
            raise typer.BadParameter(f"{name!r} cannot be part of a URL; give another name, as NAME=MODEL")
        if name in paths:
            raise typer.BadParameter(f"two models have the name {name!r}; give each its own, as NAME=MODEL")
        paths[name] = path
    return paths


def _default_name(path: Path) -> str:
    if path.name == "__model__":
        return path.parent.name
    return path.stem if path.suffix.lower() in _SUFFIXES and not os.path.isdir(path) else path.name


def _read_token(file: Path | None) -> bytes | None:
    """It is no option's value, since every user of the machine can see those."""
    if file is None and _TOKEN not in os.environ:
        return None
    try:
        token = (file.read_bytes() if file else os.fsencode(os.environ[_TOKEN])).strip()
    except OSError as error:
        raise oarlock.InputError(f"cannot read the token in {file}: {error.strerror}") from None
    if not re.fullmatch(rb"[!-~]+", token):  # An empty one is a mistake, and must not open the server.
        raise oarlock.InputError(f"the token in {file or _TOKEN} must be one word of printable ASCII")
    return token
