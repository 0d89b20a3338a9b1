"""Makes training cases from the recipes in paddle_training_recipes/. Run it with a Python that has Paddle 1.7 or later.

    python -m tools.differential.paddle_training OUT [FAMILY ...] [--seeds 1 2 3]

A recipe is an expression, in the grammar of `paddle_inference.grammar` and the words of `Model`. Its parameters are
trained to lower the sum of the sines of its results, so a wrong gradient shows in their final values. The instances
that Paddle itself refuses are left out, and listed in OUT/rejected.txt.

Seed 0 is packed by `archives` into tests/fixtures/paddle_training.tar.xz. docs/testing.md names the releases.
"""

from __future__ import annotations

import argparse
import re
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import paddle

from tools.differential.cases import note_rejected, save_case
from tools.differential.paddle_inference import grammar, releases
from tools.differential.paddle_inference.isolation import failures
from tools.differential.paddle_inference.releases import basic, flavour, static
from tools.differential.paddle_inference.vocabulary import flattened

RECIPES = Path(__file__).resolve().with_name("paddle_training_recipes")
BATCHES: tuple[int, ...] = (3, 2, 3)  # One for each step.
RTOL, RTOL_OF_LAWS = 3e-4, 5e-2


class Model:
    """Builds expressions into the current program. Its public methods are the recipes' words."""

    def __init__(self, seed: int) -> None:
        self._rng = np.random.default_rng(seed)
        self.values: dict[str, np.ndarray] = {}
        self.feeds: dict[str, list[np.ndarray]] = {}
        self.optimizer: Any = None
        self.batches = BATCHES

    def evaluate(self, expression: str) -> list[Any]:
        words = {name: getattr(self, name) for name in dir(self) if not name.startswith("_")}
        return flattened(eval(expression, {**words, **releases.modules(N="nn", O="optimizer")}))

    def x(self, *shape: int, low: float = -2, high: float = 2) -> Any:
        """A parameter."""
        return self._parameter(self._rng.uniform(low, high, shape))

    def p(self, *shape: int) -> Any:
        """A parameter of probabilities."""
        return self.x(*shape, low=0.2, high=0.8)

    def ties(self, *shape: int) -> Any:
        """A parameter that is rounded to whole numbers on its way forward, so that it meets ties and kinks."""
        x = self.x(*shape)
        fraction = x - basic.floor(x + 0.5)
        fraction.stop_gradient = True
        return x - fraction

    def exactly(self, contents: Any) -> Any:
        """A parameter that has these values on its way forward, at every step."""
        x = self.x(*np.shape(contents))
        same = basic.assign(x)
        same.stop_gradient = True
        return x - same + self.c(contents, "float32")

    def b(self, *shape: int) -> Any:
        """A batch, of a size that the program leaves free."""
        x, factors = self.x(*shape), self._fed(shape, lambda size: self._rng.uniform(0.5, 1.5, size).astype("float32"))
        return factors * x if flavour() == "pd1" else x * factors  # Paddle 1 wants the larger operand first.

    def data(self, *shape: int) -> Any:
        """A batch that has no gradient."""
        return self._fed(shape, lambda size: self._rng.standard_normal(size, "float32"))

    def soft(self, *shape: int) -> Any:
        """A batch of probabilities that add up to 1 along the last axis."""
        return self._fed(shape, lambda size: self._rng.dirichlet(np.ones(size[-1]), size[:-1]).astype("float32"))

    def ids(self, count: int, *shape: int, low: int = 0) -> Any:
        """A batch of integers below `count`."""
        return self._fed(shape, lambda size: self._rng.integers(low, count, size))

    def c(self, contents: Any, dtype: str = "int64") -> Any:
        return basic.assign(np.array(contents, dtype))

    def put(self, x: Any, index: Any, value: Any) -> Any:
        return static.setitem(x * 2, index, value)

    def op(self, type_: str, outputs: str, **arguments: Any) -> Any:
        """The first result of a ProgramDesc op that Paddle's functions no longer make."""
        block = static.default_main_program().global_block()
        inputs = {name: item for name, item in arguments.items() if isinstance(item, static.Variable)}
        attributes = {name: item for name, item in arguments.items() if name not in inputs}
        results = {slot: block.create_var(dtype="float32") for slot in outputs.split()}
        block.append_op(type=type_, inputs=inputs, outputs=results, attrs=attributes)
        return results[outputs.split()[0]]

    def by(self, optimizer: Any, results: Any) -> Any:
        """Trains with another optimizer than SGD."""
        self.optimizer = optimizer
        return results

    def longer(self, optimizer: Any) -> Any:
        """Takes three times as many steps, for an optimizer whose course changes late."""
        self.batches = BATCHES * 3
        return optimizer

    def law(self, draws: Any) -> Any:
        """Some quantiles, which two generators should nearly agree on."""
        ordered = paddle.sort(paddle.flatten(draws).astype("float32"))
        return ordered[ordered.shape[0] // 20 :: ordered.shape[0] // 10]

    def euler(self, function: Callable[[Any], Any], *shape: int) -> Any:
        """1 if `function` scales with its operand, and its gradient uses the same random mask as it does."""
        x = paddle.linspace(1, 2, int(np.prod(shape))).reshape(shape)
        x.stop_gradient = False
        y = paddle.sum(paddle.abs(function(x)))
        ratio = paddle.assign(paddle.sum(x * static.gradients([y], [x])[0]) / y)
        ratio.stop_gradient = True
        return (ratio - 1) * 100 + 1

    def slopes(self, function: Callable[..., Any], *operands: Any, wave: bool = True) -> list[Any]:
        """The gradients of the sum of a function's results. A `wave` makes those of a linear function vary."""
        y = function(*operands)
        return list(static.gradients([paddle.sum(paddle.sin(y) if wave else y)], list(operands)))

    def cond(self, test: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
        return static.nn.cond(test, then, otherwise)

    def loop(self, turns: Any, body: Callable[..., Any], *state: Any) -> list[Any]:
        """The state after `state = body(turn, *state)` for each turn."""
        first = [paddle.full([], 0, "int64"), *state]
        for x in state:
            x.stop_gradient = False
        return list(static.nn.while_loop(lambda i, *_: i < turns, lambda i, *xs: [i + 1, *body(i, *xs)], first)[1:])

    def listed(self, *elements: Any) -> Any:
        """A tensor array."""
        items = paddle.tensor.create_array("float32")
        for n, x in enumerate(elements):
            paddle.tensor.array_write(x, self.c([n]), items)
        items.stop_gradient = False
        return items

    def _parameter(self, values: np.ndarray) -> Any:
        name = f"w{len(self.values)}"
        self.values[name] = np.array(values, "float32")
        return releases.parameter(np.zeros(values.shape, "float32"), name)

    def _fed(self, shape: Sequence[int], draw: Callable[[tuple[int, ...]], np.ndarray]) -> Any:
        name = f"x{len(self.feeds)}"
        self.feeds[name] = [draw((batch, *shape)) for batch in self.batches]
        return static.data(name, [-1, *shape], self.feeds[name][0].dtype)


def record(expressions: Sequence[str], seed: int, folder: Path) -> None:
    releases.seed(seed)
    model, main, startup = Model(seed), static.Program(), static.Program()
    results, labels, owners = [], [], {}
    with static.program_guard(main, startup), releases.unique_name.guard():
        for expression in ["x(2)", *expressions]:  # Paddle trains no program without a parameter.
            made = model.evaluate(expression)
            results += made
            labels += [expression] * len(made)
            owners = {**dict.fromkeys(model.values, expression), **owners}
        trained = [y for y in results if not y.stop_gradient and re.search("float|fp", str(y.dtype).lower())]
        (model.optimizer or releases.sgd(1 / 64)).minimize(releases.sum_of_sines(trained))
        fetch = _fetch_names(results)
    folder.mkdir(parents=True, exist_ok=True)
    files = {"startup": _save(startup, folder / "startup"), "main": _save(main, folder / "main")}

    executor, scope = static.Executor(releases.cpu()), static.Scope()
    with static.scope_guard(scope):
        executor.run(startup)
        for name, values in model.values.items():
            scope.find_var(name).get_tensor().set(values, releases.cpu())
        state = _persistables(main, scope)
        feeds = [{name: batches[step] for name, batches in model.feeds.items()} for step in range(len(model.batches))]
        expected = []
        for feed in feeds:
            expected.append(executor.run(main, feed=dict(feed), fetch_list=results))
            schedule = getattr(main, "lr_scheduler", None)
            if schedule:  # It is not in the file, so the case feeds its rate.
                feed[schedule._var_name] = np.array(scope.find_var(schedule._var_name).get_tensor())
                schedule.step()
        final = {name: array for name, array in _persistables(main, scope).items() if name not in feeds[0]}
    if not all(np.isfinite(array).all() for array in final.values()):
        raise ValueError("the training diverged")

    np.savez(folder / "state.npz", **state)
    np.savez(folder / "final.npz", **final)
    rtol = RTOL_OF_LAWS if any("law(" in expression for expression in expressions) else RTOL
    settings = {"kind": "training", "producer": f"paddlepaddle {paddle.__version__}", **files, "rtol": rtol}
    settings.update(inputs=[*feeds[0]], fetch=fetch, steps=len(feeds))
    save_case(folder, [feed.values() for feed in feeds], expected, labels, **settings)
    with (folder / "outputs.txt").open("a") as listing:
        listing.writelines(f"{parameter}  {label}\n" for parameter, label in owners.items())


def _fetch_names(results: Sequence[Any]) -> list[str]:
    if flavour() != "pir":
        return [y.name for y in results]
    for n, y in enumerate(results):
        paddle._pir_ops.fetch(y, f"o{n}", n).persistable = True
    return [f"o{n}" for n in range(len(results))]


def _save(program: Any, path: Path) -> str:
    if flavour() == "pir":
        paddle.set_flags({"FLAGS_save_cf_stack_op": True})  # Or it crashes on the gradient of a branch or a loop.
        paddle.core.serialize_pir_program(program, f"{path}.json", overwrite=True, readable=False, trainable=True)
        return f"{path.name}.json"
    for operator in (operator for block in program.blocks for operator in block.ops):
        operator._remove_attr("op_callstack")
    path.write_bytes(program.desc.serialize_to_string())
    return path.name


def _persistables(program: Any, scope: Any) -> dict[str, np.ndarray]:
    if flavour() == "pir":
        operators = [op for op in program.global_block().ops if op.name() in ("builtin.parameter", "pd_op.data")]
        names = [op.result(0).name for op in operators if op.result(0).persistable]
    else:
        read = {name for op in program.global_block().ops if op.type != "rnn" for name in op.input_arg_names}
        names = [variable.name for variable in program.list_vars() if variable.persistable and variable.name in read]
    tensors = {name: scope.find_var(name).get_tensor() for name in names if scope.find_var(name)}
    return {name: np.array(x) for name, x in tensors.items() if x._is_initialized() and "dropout_state" not in name}


def make_cases(family: str, seed: int, pack: int, out: Path) -> None:
    def try_out(expression: str) -> None:
        with tempfile.TemporaryDirectory() as folder:
            record([expression], seed, Path(folder))

    expressions = list(grammar.instances(RECIPES, family, flavour(), seed))
    reasons = failures(try_out, expressions)
    sound = [expression for expression, reason in zip(expressions, reasons) if not reason]
    shared = [expression for expression in sound if "by(" not in expression]
    groups = [shared[n : n + pack] for n in range(0, len(shared), pack)] + [[one] for one in sound if one not in shared]
    name = f"{flavour()}-{family}-{seed}"
    cases = {f"{name}-{n}": group for n, group in enumerate(groups)}
    reasons += failures(lambda case: record(cases[case], seed, out / case), list(cases))
    note_rejected(out, name, [*expressions, *cases], reasons)
    print(f"{name}: {len(sound)} of {len(expressions)} instances", flush=True)


def main() -> None:
    families = grammar.families(RECIPES)
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("families", nargs="*", default=families, help=", ".join(families))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0], help="each gives one instance of every recipe")
    parser.add_argument("--pack", type=int, default=12, help="instances in each program")
    args = parser.parse_args()
    unknown = set(args.families) - set(families)
    if unknown:
        parser.error(f"there is no family {min(unknown)}")
    args.out.mkdir(parents=True, exist_ok=True)
    releases.enable_static()
    for seed in args.seeds:
        for family in args.families:
            make_cases(family, seed, args.pack, args.out)


if __name__ == "__main__":
    main()
