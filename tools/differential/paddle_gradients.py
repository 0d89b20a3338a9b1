"""Saves programs whose gradients Paddle gets wrong, or cannot compute. Finite differences check these.

    python -m tools.differential.paddle_gradients OUT

Each takes a float64 `x` of [batch, 3] and `w` of [3], and has the results "loss", "dx" and "dw".
Paddle 2.6 and 3.2 made those in tests/fixtures/paddle_gradients.tar.xz.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import paddle
from paddle import static
from paddle.nn import functional

IS_PIR = not paddle.__version__.startswith("2")


def loop(turns: Any, body: Callable[..., Any], *state: Any) -> list[Any]:
    first = [paddle.full([], 0, "int64"), *state]
    return static.nn.while_loop(lambda i, *_: i < turns, lambda i, *xs: [i + 1, *body(i, *xs)], first)[1:]


def no_turns(x: Any, w: Any) -> Any:
    return loop(0, lambda i, h: [paddle.tanh(h * w)], x * w)[0]


def overwritten_on_each_turn(x: Any, w: Any) -> Any:
    h, last = loop(3, lambda i, h, last: [paddle.tanh(h * w), h * w], x * w, x * x)
    return h + last


def branch_in_a_loop(x: Any, w: Any) -> Any:
    return loop(3, lambda i, h: [static.nn.cond(i < 1, lambda: paddle.tanh(h * w), lambda: h * h)], x * w)[0]


def loop_in_a_loop(x: Any, w: Any) -> Any:
    return loop(3, lambda i, h: loop(i, lambda j, k: [paddle.tanh(k * w)], h * 2), x * w)[0]


def loop_in_a_branch(x: Any, w: Any) -> Any:
    return static.nn.cond(x.sum() > 0, lambda: loop(2, lambda i, h: [paddle.tanh(h * w)], x * 2)[0], lambda: x * w)


def array_read_in_three_ways(x: Any, w: Any) -> Any:
    items = paddle.tensor.create_array("float64")
    for n, element in enumerate([x * w, x * x]):
        paddle.tensor.array_write(element, paddle.full([1], n, "int64"), items)
    items.stop_gradient = False
    second = paddle.tensor.array_read(items, paddle.full([1], 1, "int64"))
    return paddle.stack(items) * second + (0 if IS_PIR else items[0])


def penalty_through(flow: Callable[[Any, Any], Any], x: Any, w: Any) -> Any:
    """A second backward pass gives its gradients other names."""
    y = x * w
    (slope,) = static.gradients([paddle.sin(y * w).sum()], [y])
    return flow(slope * 2, w) * y


def penalty_in_a_loop(x: Any, w: Any) -> Any:
    return penalty_through(lambda h, w: loop(2, lambda i, h: [paddle.tanh(h * w)], h)[0], x, w)


def penalty_in_a_branch(x: Any, w: Any) -> Any:
    return penalty_through(lambda h, w: static.nn.cond(x.sum() > 0, lambda: h * w, lambda: paddle.tanh(h)), x, w)


def max_pool_penalty(x: Any, w: Any) -> Any:
    image = paddle.reshape(x * w, [-1, 1, 1, 3])
    return static.gradients([paddle.sin(functional.max_pool2d(image, (1, 2), 1)).sum()], [image])[0]


MODELS = [no_turns, overwritten_on_each_turn, loop_in_a_loop, loop_in_a_branch, array_read_in_three_ways]
MODELS += [penalty_in_a_loop, penalty_in_a_branch, max_pool_penalty]
MODELS += [] if IS_PIR else [branch_in_a_loop]  # Paddle 3 builds that one wrongly.


def save(model: Callable[[Any, Any], Any], path: Path) -> None:
    main = static.Program()
    with static.program_guard(main, static.Program()), paddle.utils.unique_name.guard():
        x, w = static.data("x", [-1, 3], "float64"), static.data("w", [3], "float64")
        x.stop_gradient = w.stop_gradient = False
        loss = paddle.sin(model(x, w)).sum()
        for n, (name, y) in enumerate(zip(("loss", "dx", "dw"), (loss, *static.gradients([loss], [x, w])))):
            if IS_PIR:
                paddle._pir_ops.fetch(y, name, n)
            else:
                paddle.assign(y, main.global_block().create_var(name=name, dtype="float64"))
    path.parent.mkdir(parents=True, exist_ok=True)
    if IS_PIR:
        paddle.set_flags({"FLAGS_save_cf_stack_op": True})
        paddle.core.serialize_pir_program(main, str(path), overwrite=True, readable=False, trainable=True)
        return
    for operator in (operator for block in main.blocks for operator in block.ops):
        operator._remove_attr("op_callstack")
    path.write_bytes(main.desc.serialize_to_string())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    out = parser.parse_args().out
    paddle.enable_static()
    for model in MODELS:
        save(model, out / f"{'pir' if IS_PIR else 'pd2'}-{model.__name__}" / "main")


if __name__ == "__main__":
    main()
