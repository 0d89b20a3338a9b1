"""language_model.py OUT: saves the training programs of a two-layer LSTM language model, unrolled by hand.

Its sizes are those of the "small" model for the Penn Treebank. Paddle's first losses on one batch are recorded, with
the weights that they started from.
"""

import sys
from pathlib import Path

import numpy as np
import paddle
from paddle import static
from paddle.nn import functional
from recording import record

WORDS, WIDTH, LAYERS, TIME, BATCH = 10_000, 200, 2, 20, 20
CHECKED_STEPS = 3


def weight(name, *shape):
    start = paddle.nn.initializer.Uniform(-0.1, 0.1)
    return static.create_parameter(shape, "float32", attr=paddle.ParamAttr(name, start))


def lstm(inputs, layer, states):
    matrix, bias = weight(f"lstm{layer}.w", 2 * WIDTH, 4 * WIDTH), weight(f"lstm{layer}.b", 4 * WIDTH)
    hidden, cell = states[layer, 0], states[layer, 1]
    for x in inputs:
        admit, candidate, keep, emit = paddle.split(paddle.concat([x, hidden], 1) @ matrix + bias, 4, 1)
        cell = cell * functional.sigmoid(keep) + functional.sigmoid(admit) * candidate.tanh()
        hidden = cell.tanh() * functional.sigmoid(emit)
        yield hidden


def build():
    words, labels = static.data("i0", [BATCH, TIME], "int64"), static.data("i1", [BATCH, TIME, 1], "int64")
    states = static.data("i2", [LAYERS, 2, BATCH, WIDTH], "float32")
    embedded = functional.embedding(words, weight("embedding", WORDS, WIDTH))
    sequence = [embedded[:, time] for time in range(TIME)]
    for layer in range(LAYERS):
        sequence = list(lstm(sequence, layer, states))
    outputs = paddle.concat(sequence, 1).reshape([BATCH * TIME, WIDTH])
    logits = outputs @ weight("softmax.w", WIDTH, WORDS) + weight("softmax.b", WORDS)
    loss = functional.softmax_with_cross_entropy(logits, labels.reshape([-1, 1])).sum() / BATCH
    paddle.assign(loss, loss.block.create_var(name="loss", dtype="float32"))
    paddle.optimizer.SGD(1.0, grad_clip=paddle.nn.ClipGradByGlobalNorm(5.0)).minimize(loss)


def save(prefix, build, feed):
    paddle.enable_static()
    paddle.seed(0)
    build()
    startup, training = static.default_startup_program(), static.default_main_program()
    for suffix, program in ((".startup", startup), (".main", training)):
        prefix.with_suffix(suffix).write_bytes(program.desc.serialize_to_string())
    executor, scope = static.Executor(paddle.CPUPlace()), static.global_scope()
    executor.run(startup)
    weights = {p.name: np.array(scope.find_var(p.name).get_tensor()) for p in training.all_parameters()}
    np.savez(prefix.with_suffix(".weights.npz"), **weights)
    feed = {name: np.ascontiguousarray(array) for name, array in feed.items()}
    record(prefix, feed.values(), [executor.run(training, feed, ["loss"])[0] for _ in range(CHECKED_STEPS)])


if __name__ == "__main__":
    text, states = np.random.default_rng(0).integers(0, WORDS, (BATCH, TIME + 1)), (LAYERS, 2, BATCH, WIDTH)
    feed = {"i0": text[:, :-1], "i1": text[:, 1:, None], "i2": np.zeros(states, "float32")}
    save(Path(sys.argv[1]) / "lm-train", build, feed)
