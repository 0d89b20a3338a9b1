"""Saves a model, or expressions built into one program, and records what Paddle computes from the saved files."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import paddle

from tools.differential.cases import save_case
from tools.differential.paddle_inference import releases
from tools.differential.paddle_inference.inputs import Inputs
from tools.differential.paddle_inference.releases import flavour, static
from tools.differential.paddle_inference.vocabulary import evaluate

if releases.VERSION >= (2, 6):
    from tools.differential.paddle_inference.models import MODELS
else:
    MODELS = {}

RTOL = 1e-4


@dataclass(frozen=True)
class Recorder:
    seed: int
    runs: int

    def try_out(self, expression: str) -> None:
        """Raises, or crashes, if Paddle cannot build, save or run the expression."""
        with tempfile.TemporaryDirectory() as folder:
            self.record([expression], Path(folder))

    def record(self, expressions: Sequence[str], folder: Path) -> None:
        inputs = Inputs(self.seed, self.runs)
        with static.scope_guard(static.Scope()):
            labels = _save(expressions, inputs, folder, static.Executor(releases.cpu()))
        self._record_saved(inputs, folder, labels)

    def record_model(self, name: str, folder: Path) -> None:
        inputs = Inputs(self.seed, self.runs)
        _export(MODELS[name], inputs, str(folder / "model"))
        self._record_saved(inputs, folder, [])

    def _record_saved(self, inputs: Inputs, folder: Path, labels: Sequence[str]) -> None:
        if flavour() != "pir":
            _remove_call_stacks(folder / "model.pdmodel")
        executor = static.Executor(releases.cpu())
        with static.scope_guard(static.Scope()):
            program, names, fetch = releases.load_model(folder, executor)
            feeds = [{name: feed[name] for name in names} for feed in inputs.feeds]
            results = [_run(program, feed, fetch, executor) for feed in feeds]
        if len(results[0]) < len(labels):
            raise ValueError("Paddle dropped an output")
        settings = {
            "kind": "inference",
            "producer": f"paddlepaddle {paddle.__version__}",
            "model": "model.json" if flavour() == "pir" else "model.pdmodel",
            "inputs": names,
            "runs": self.runs,
            "rtol": RTOL,
        }
        save_case(folder, [feed.values() for feed in feeds], results, labels, **settings)
        for pickle in folder.glob("*.info"):
            pickle.unlink()


def _save(expressions: Sequence[str], inputs: Inputs, folder: Path, executor: static.Executor) -> list[str]:
    """Gives the expression behind each output."""
    main, startup = static.Program(), static.Program()
    outputs, labels = [], []
    with static.program_guard(main, startup), releases.unique_name.guard():
        for expression in ["x() * w(1)", *expressions]:  # Some releases need an input and a weight.
            results = evaluate(expression, inputs)
            outputs += results
            labels += [expression + f"  [result {n}]" * (len(results) > 1) for n in range(len(results))]
        executor.run(startup)
        if flavour() == "pir":  # Paddle refuses an input that nothing reads.
            feeds = [feed for feed in inputs.tensors if not feed.use_empty() or any(map(feed.is_same, outputs))]
        else:
            needed = main._prune(outputs).global_block().vars
            feeds = [feed for feed in inputs.tensors if feed.name in needed]
        releases.save_model(folder, feeds, outputs, executor, main)
    return labels


def _export(model: Callable, inputs: Inputs, prefix: str) -> None:
    """Saves one of `models`, with weights that are short, to compress well, and keep its values in range."""

    class Net(paddle.nn.Layer):
        pass

    paddle.disable_static()
    try:
        net, rng = Net(), inputs.rng(model.__name__)
        Net.forward = model(net, inputs)
        for name, parameter in net.named_parameters():
            values = rng.integers(-16, 17, parameter.shape) / 32
            parameter.set_value((np.abs(values) + 0.5 if "variance" in name else values).astype("float32"))
        net.eval()
        paddle.jit.save(paddle.jit.to_static(net, inputs.tensors, full_graph=True), prefix)
    finally:
        paddle.enable_static()


def _remove_call_stacks(path: Path) -> None:
    """They are most of a ProgramDesc's bytes, and hold the paths of the machine that made it."""
    program = releases.framework_pb2.ProgramDesc.FromString(path.read_bytes())
    for operator in (operator for block in program.blocks for operator in block.ops):
        for attribute in [attribute for attribute in operator.attrs if attribute.name == "op_callstack"]:
            operator.attrs.remove(attribute)
    path.write_bytes(program.SerializeToString())


def _run(program: static.Program, feed: dict, fetch: list, executor: static.Executor) -> list[np.ndarray]:
    if program.num_blocks > 1:  # An executor keeps tensor arrays from one run to the next.
        executor = static.Executor(releases.cpu())
    copies = {name: array.copy() for name, array in feed.items()}
    return list(map(releases.as_array, executor.run(program, copies, fetch, return_numpy=False), fetch))
