"""The names that recipes on packed sequences may use. They must import under Paddle 1's Python 3.7."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tools.differential.paddle_inference import releases
from tools.differential.paddle_inference.inputs import FREE, Inputs
from tools.differential.paddle_inference.vocabulary import Layers, const, flattened, op, pipe

L = releases.modules()["L"]
core = __import__("paddle.fluid" if releases.VERSION < (2, 6) else "paddle.base", fromlist=["core"]).core

_SOURCES = ("x", "y", "unit", "mask", "index", "boxes", "fed", "rows", "tokens", "regions", "quads")


def evaluate(expression: str, inputs: PackedInputs) -> list[Any]:
    """Adds the expression's ops to the current program, and gives its results."""
    names = {
        **releases.modules(),
        **{name: name for name in FREE},
        **{name: getattr(inputs, name) for name in _SOURCES},
        **{helper.__name__: helper for helper in (op, const, pipe, pool, dynamic_rnn, if_else, loop, decode)},
        "w": Layers(inputs.rng(expression)).w,
    }
    return flattened(eval(expression, names))


class PackedInputs(Inputs):
    """A packed input has N sequences in its first level. Those that are cut alike have the same offsets."""

    def __init__(self, seed: int, runs: int) -> None:
        super().__init__(seed, runs)
        self.offsets: list[dict[str, list[list[int]]]] = [{} for _ in range(runs)]
        for run, sizes in enumerate(self._sizes):
            sizes["N"] = [3, 1, 5][run % 3]

    def rows(self, *shape: int, **cutting: Any) -> Any:
        return self._packed(
            "rows", shape, "float32", lambda rng, n: (rng.integers(-512, 512, n) + 0.5) / 256, **cutting
        )

    def tokens(self, high: int, **cutting: Any) -> Any:
        return self._packed(("tokens", high), (1,), "int64", lambda rng, n: rng.integers(0, high, n), **cutting)

    def regions(self, side: float, **cutting: Any) -> Any:
        def draw(rng: np.random.Generator, sizes: tuple[int, ...]) -> Any:
            return (rng.integers(-50, 500, sizes) + np.array([0.3, 0.3, 600.3, 600.3])) * side / 1024

        return self._packed(("regions", side), (4,), "float32", draw, **cutting)

    def quads(self, side: float, **cutting: Any) -> Any:
        def draw(rng: np.random.Generator, sizes: tuple[int, ...]) -> Any:
            return (rng.integers(-100, 300, sizes) + 800 * np.array([0, 0, 1, 0, 1, 1, 0, 1])) * side / 1024

        return self._packed(("quads", side), (8,), "float32", draw, **cutting)

    def tensor(self, name: str, run: int) -> Any:
        tensor = core.DenseTensor() if releases.VERSION >= (3, 0) else core.LoDTensor()
        tensor.set(self.feeds[run][name].copy(), releases.cpu())
        tensor.set_lod(self.offsets[run].get(name, []))
        return tensor

    def _packed(
        self,
        kind: Any,
        shape: tuple[int, ...],
        dtype: str,
        draw: Callable,
        *,
        cut: int = 0,
        least: int = 1,
        most: int = 6,
        levels: int = 1,
        twin: int = 0,
        times: int = 1,
    ) -> Any:
        """Lengths are from `least` to `most`, and in the last level `times` that. Each `twin` has other values."""
        key = kind, shape, cut, least, most, levels, twin, times
        if key not in self._tensors:
            name = f"in{len(self._tensors)}"
            self._tensors[key] = releases.static.data(name=name, shape=[-1, *shape], dtype=dtype, lod_level=levels)
            for run, sizes in enumerate(self._sizes):
                rng, count, found = self.rng(cut, run), sizes["N"], []
                for level in range(levels):
                    lengths = rng.integers(least, most + 1, count) * (times if level + 1 == levels else 1)
                    lengths[-1] = lengths[-1] if lengths.any() else times  # Paddle cannot be fed an empty tensor.
                    found.append([0, *np.cumsum(lengths).tolist()])
                    count = found[-1][-1]
                self.offsets[run][name] = found
                self.feeds[run][name] = np.array(draw(self.rng(key, run), (count, *shape)), dtype)
        return self._tensors[key]


def pool(x: Any, how: str = "SUM", **attributes: Any) -> Any:
    return op("sequence_pool", "Out _MaxIndex:int32", X=x, pooltype=how, is_test=True, **attributes)


def dynamic_rnn(step: Callable, x: Any, first: Any, *fixed: Any) -> Any:
    """`state = step(item, state, *fixed)` along each sequence. `first` is a row for each sequence, or a width."""
    rnn = L.DynamicRNN()
    with rnn.block():
        item = rnn.step_input(x)
        state = rnn.memory(shape=[first], value=0.5) if isinstance(first, int) else rnn.memory(first, need_reorder=True)
        new, *others = flattened(step(item, state, *map(rnn.static_input, fixed)))
        rnn.update_memory(state, new)
        rnn.output(new, *others)
    return rnn()


def if_else(mask: Any, x: Any, then: Callable, otherwise: Callable) -> Any:
    choice = L.IfElse(mask)
    for block, function in ((choice.true_block, then), (choice.false_block, otherwise)):
        with block():
            choice.output(function(choice.input(x)))
    return choice()


def loop(count: Any, body: Callable, *state: Any) -> Any:
    """`state = body(*state)`, `count` times."""
    while_loop = L.while_loop if L else releases.static.nn.while_loop
    start = [const([0], "int64"), *map(releases.basic.assign, state)]
    return while_loop(lambda i, *_: i < count, lambda i, *s: [i + 1, *flattened(body(*s))], start)[1:]


def decode(first: Any, table: Any, mixing: Any, scoring: Any, width: int, steps: int, is_accumulated: bool) -> Any:
    """A translator's beam search, from a row of `first` for each source. Token 0 starts a sentence, and 1 ends it."""
    each = L.cast(L.range(0, L.shape(first)[0] + 1, 1, "int32"), "int32")
    zeros = L.lod_append(L.lod_reset(L.fill_constant_batch_size_like(first, [-1, 1], "float32", 0), each), each)
    i, limit = L.zeros([1], "int64"), L.fill_constant([1], "int64", steps)
    states, ids, scores = (L.array_write(x, i) for x in (first, L.cast(zeros, "int64"), zeros))
    going = L.less_than(i, limit)
    with L.While(going).block():
        last_ids, last_scores = L.array_read(ids, i), L.array_read(scores, i)
        words = op("lookup_table", W=table, Ids=last_ids)
        words.desc.set_dtype(table.dtype)
        state = L.tanh(L.mul(L.sequence_expand(L.array_read(states, i), last_scores), mixing) + words)
        best, candidates = L.topk(L.softmax(L.mul(L.lod_reset(state, last_scores), scoring)), width)
        if is_accumulated:
            best = L.elementwise_add(L.log(best), L.reshape(last_scores, [-1]), axis=0)
        kept = L.beam_search(last_ids, last_scores, candidates, best, width, 1, is_accumulated=is_accumulated)
        L.increment(i)
        for array, x in zip((states, ids, scores), (state, *kept)):
            L.array_write(x, i, array)
        L.logical_and(L.less_than(i, limit), L.logical_not(L.is_empty(kept[0])), going)
    return L.beam_search_decode(ids, scores, width, 1)
