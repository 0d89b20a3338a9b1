"""The table of commands, and the exit statuses: 0 done, 1 an `OarlockError`, 2 wrong usage, 130 interrupted."""

import io
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

import oarlock
from oarlock.cli.commands.batch import batch
from oarlock.cli.commands.bench import bench
from oarlock.cli.commands.demo import demo
from oarlock.cli.commands.exec import execute
from oarlock.cli.commands.finetune import finetune
from oarlock.cli.commands.inspect import inspect
from oarlock.cli.commands.profile import profile
from oarlock.cli.commands.quantize import quantize
from oarlock.cli.commands.run import run
from oarlock.cli.commands.serve import serve
from oarlock.cli.commands.train import train
from oarlock.cli.terminal import debug_log, warn

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (demo, run, inspect, bench, profile, quantize, train, finetune, batch, serve):
    app.command()(command)
app.command("exec", context_settings={"allow_interspersed_args": False})(execute)  # The rest is the script's.


def _show_version(asked: bool) -> None:
    if asked:
        print(f"oarlock {oarlock.__version__}")
        raise typer.Exit


@app.callback()
def _overview(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
    debug: Annotated[bool, typer.Option("--debug", help="Log each op as it is created, placed and run.")] = False,
) -> None:
    """Runs saved PaddlePaddle, MindSpore and ONNX models, with no framework installed."""
    if debug:
        context.with_resource(debug_log())


def main(arguments: Sequence[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A tensor's name may not fit the terminal's encoding.
    try:
        app(arguments, prog_name="oarlock")
    except oarlock.OarlockError as error:
        warn(f"error: {error}")
        sys.exit(1)
