"""Makes training cases in mixed precision. Run it with a Python that has `paddlepaddle-gpu` 2.6.

    python -m tools.differential.paddle_mixed_precision OUT

That build writes such programs without a GPU, but runs them only on one. So the expected losses are those of the same
training in float32, and the tolerance is that of the narrow numbers. They are packed with `paddle_training`'s.
"""

import sys
from pathlib import Path

import numpy as np
import paddle
from paddle import nn, static

from tools.differential.cases import save_case
from tools.differential.paddle_training import _save

STEPS = 4
RTOL = {"float16": 2e-3, "bfloat16": 1e-2}


def programs(level: str, dtype: str) -> tuple:
    """At level O2 the weights are narrow too, and the optimizer keeps masters in float32."""
    rng, main, startup = np.random.default_rng(0), static.Program(), static.Program()

    def weights(*shape: int) -> nn.initializer.Initializer:
        return nn.initializer.Assign((rng.integers(-16, 17, shape) / 64).astype("float32"))

    with static.program_guard(main, startup), paddle.utils.unique_name.guard():
        image = nn.Conv2D(2, 4, 3, weight_attr=weights(4, 2, 3, 3), bias_attr=False), nn.BatchNorm2D(4), nn.ReLU()
        head = nn.Linear(16, 8, weights(16, 8)), nn.LayerNorm(8), nn.GELU(), nn.Linear(8, 3, weights(8, 3))
        net = nn.Sequential(*image, nn.Flatten(), *head)
        loss = nn.functional.cross_entropy(net(static.data("x", [-1, 2, 4, 4])), static.data("y", [-1, 1], "int64"))
        optimizer = paddle.optimizer.AdamW(0.02, multi_precision=level == "O2", grad_clip=nn.ClipGradByGlobalNorm(1.0))
        if level != "O0":
            optimizer = static.amp.decorate(optimizer, level=level, dtype=dtype, init_loss_scaling=1024.0)
        optimizer.minimize(loss)
    return startup, main, loss


def record(folder: Path, level: str, dtype: str) -> None:
    rng = np.random.default_rng(1)
    feed = {"x": rng.integers(-32, 33, (8, 2, 4, 4)).astype("float32") / 16, "y": rng.integers(0, 3, (8, 1))}
    startup, main, loss = programs("O0", dtype)
    executor = static.Executor(paddle.CPUPlace())
    with static.scope_guard(static.Scope()):
        executor.run(startup)
        expected = [executor.run(main, dict(feed), [loss]) for _ in range(STEPS)]
    startup, main, loss = programs(level, dtype)
    if loss.dtype == paddle.float16:
        expected = [[value.astype("float16")] for (value,) in expected]
    folder.mkdir(parents=True, exist_ok=True)
    files = {"startup": _save(startup, folder / "startup"), "main": _save(main, folder / "main")}
    for name in ("state.npz", "final.npz"):
        np.savez(folder / name)
    settings = {"kind": "training", "producer": f"paddlepaddle {paddle.__version__}", **files, "rtol": RTOL[dtype]}
    save_case(folder, [feed.values()] * STEPS, expected, [], **settings, inputs=[*feed], fetch=[loss.name], steps=STEPS)


if __name__ == "__main__":
    paddle.enable_static()
    for level in ("O1", "O2"):
        for dtype in RTOL:
            record(Path(sys.argv[1]) / f"pd2-mixed-{level}-{dtype}", level, dtype)
