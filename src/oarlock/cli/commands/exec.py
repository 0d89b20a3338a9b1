"""`oarlock exec`: a Paddle or ONNX Runtime application, unchanged, on the stand-ins."""

import builtins
import os
import sys
from pathlib import Path
from types import ModuleType
from typing import Annotated

import typer

import oarlock
from oarlock.cli import options


def execute(
    script: Annotated[str, typer.Argument(metavar="SCRIPT", help="A Python file.")],
    arguments: Annotated[list[str] | None, typer.Argument(metavar="[ARG ...]", help="The script's own.")] = None,
    device: Annotated[str | None, typer.Option(help="Overrides the script's choice, as do the next two.")] = None,
    precision: Annotated[str | None, options.PRECISION] = None,
    threads: Annotated[int | None, typer.Option(min=1, help="For each predictor or session.")] = None,
    onnxruntime: Annotated[bool, typer.Option("--onnxruntime", help="Stand in for ONNX Runtime too.")] = False,
) -> None:
    """Run a Paddle or ONNX Runtime application, unchanged, on oarlock."""
    from oarlock.compat import hook, placement

    try:
        text = Path(script).read_bytes()
    except OSError as error:
        raise oarlock.FormatError(f"cannot read the script {script}: {error.strerror}") from None
    placement.override(device=device and options.devices(device), precision=precision, threads=threads)

    sys.argv = [script, *(arguments or ())]
    if not sys.flags.safe_path:
        sys.path[0] = str(Path(script).resolve().parent)
    hook.install(onnxruntime=onnxruntime)
    folders = [stand_in.folder for stand_in in hook.stand_ins(onnxruntime)]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*folders, os.environ.get("PYTHONPATH")]))
    _run_as_main(text, os.path.abspath(script))


def _run_as_main(text: bytes, path: str) -> None:
    """Unlike `runpy`, this leaves the script as `__main__` for its threads and exit handlers, which may outlive it."""
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update(__file__=path, __builtins__=builtins)
    try:
        exec(compile(text, path, "exec", dont_inherit=True), vars(main))
    except oarlock.OarlockError:
        raise
    except Exception as error:  # Shown as Python shows it, from the script's own first frame.
        frames = error.__traceback__ and error.__traceback__.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        raise typer.Exit(1) from None
