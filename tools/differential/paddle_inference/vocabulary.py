"""The names that recipes may use, beside the methods of `Inputs` and its free dimensions."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import paddle

from tools.differential.paddle_inference import releases
from tools.differential.paddle_inference.inputs import FREE, Inputs, weight

F = releases.modules()["F"]

_SOURCES = ("x", "y", "positive", "unit", "mask", "index", "distinct", "boxes", "fed")


def evaluate(expression: str, inputs: Inputs) -> list[Any]:
    """Adds the expression's ops to the current program, and gives its results."""
    layers = Layers(inputs.rng(expression))
    releases.seed(int(inputs.rng(expression).integers(1, 2**30)))
    helpers = op, const, size, put, pipe, repeat, collect, static_rnn, last, first, frozen
    names = {
        **releases.modules(),
        **{"release": releases.VERSION, "np": np, "inf": np.inf, "nan": np.nan},
        **{name: name for name in FREE},
        **{name: getattr(inputs, name) for name in _SOURCES},
        **{name: getattr(layers, name) for name in dir(layers) if not name.startswith("_")},
        **{helper.__name__: helper for helper in helpers},
    }
    return flattened(eval(expression, names))


def op(type_: str, out: str = "Out", **arguments: Any) -> list[Any]:
    """Appends a ProgramDesc op. Tensors are its inputs, and the rest attributes.

    `out` names the output slots, as in "Out Index:int32 Parts*3 _Unread". The default dtype is the first input's.
    """
    given = {name: value for name, value in arguments.items() if value is not None}
    slots = {name: value for name, value in given.items() if any(map(_is_tensor, flattened(value)))}
    default = next((tensor.dtype for tensor in flattened(list(slots.values()))), "float32")
    block, outputs, results = releases.static.default_main_program().current_block(), {}, []
    for word in out.split():
        slot, _, dtype = word.partition(":")
        slot, _, count = slot.partition("*")
        made = outputs[slot.lstrip("_")] = [block.create_var(dtype=dtype or default) for _ in range(int(count or 1))]
        results += [] if slot.startswith("_") else made
    attributes = {name: value for name, value in given.items() if name not in slots}
    block.append_op(type=type_, inputs=slots, outputs=outputs, attrs=attributes)
    return results[0] if len(results) == 1 else results


def const(value: Any, dtype: str = "int32") -> Any:
    """A tensor that the program makes itself."""
    return releases.constant(np.array(value, dtype))


def size(tensor: Any, axis: int) -> Any:
    return paddle.shape(tensor)[axis]


def put(tensor: Any, where: Any, value: Any) -> Any:
    """A copy of `tensor` after `tensor[where] = value`."""
    return paddle.static.setitem(paddle.assign(tensor), where, value)


def pipe(value: Any, *functions: Callable[[Any], Any]) -> Any:
    return functools.reduce(lambda so_far, function: function(so_far), functions, value)


def repeat(count: Any, body: Callable[..., Any], *state: Any) -> list[Any]:
    """A loop in the program: `state = body(i, *state)` for each i below `count`."""
    start = [paddle.full([], 0, "int64"), *map(paddle.assign, state)]
    end = paddle.static.nn.while_loop(lambda i, *_: i < count, lambda i, *s: [i + 1, *flattened(body(i, *s))], start)
    return end[1:]


def collect(count: Any, element: Callable[[Any], Any], dtype: str = "float32") -> Any:
    """A tensor array of `element(i)` for each i below `count`, filled by a loop in the program."""

    def body(i: Any, array: Any) -> list[Any]:
        paddle.tensor.array_write(element(i), i, array)
        return [i + 1, array]

    start = [paddle.full([1], 0, "int64"), paddle.tensor.create_array(dtype)]
    return paddle.static.nn.while_loop(lambda i, _: i < count, body, start)[1]


def static_rnn(step: Callable[..., Any], inputs: list[Any], states: list[Any], reverse: bool = False) -> Any:
    """`states = step(*items, *states)` along the inputs' first axis. It gives every step's states. For Paddle 1."""
    rnn = paddle.fluid.layers.StaticRNN()
    with rnn.step():
        items, before = [rnn.step_input(x) for x in inputs], [rnn.memory(init=state) for state in states]
        after = flattened(step(*items, *before))
        for old, new in zip(before, after):
            rnn.update_memory(old, new)
        rnn.output(*after)
    rnn.helper.main_program.current_block().ops[-1]._set_attr("reverse", reverse)
    return rnn()


def frozen(layer: Any) -> Any:
    layer.eval()
    return layer


def first(tensor: Any) -> Any:
    """Channels-last to channels-first."""
    return tensor.transpose([0, tensor.ndim - 1, *range(1, tensor.ndim - 1)])


def last(tensor: Any) -> Any:
    return tensor.transpose([0, *range(2, tensor.ndim), 1])


class Layers:
    """Layers with fresh weights that fit whatever they are applied to, scaled so that long chains stay in range."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.w = functools.partial(weight, rng)

    def conv(self, x: Any, channels: int, kernel: int, bias: bool = False, groups: int = 1, **options: Any) -> Any:
        filter_ = self._scaled((channels, x.shape[1] // groups, kernel, kernel), x.shape[1] // groups * kernel**2)
        options.setdefault("padding", kernel // 2 * options.get("dilation", 1))
        return F.conv2d(x, filter_, self.w(channels) if bias else None, groups=groups, **options)

    def deconv(self, x: Any, channels: int, kernel: int, **options: Any) -> Any:
        filter_ = self._scaled((x.shape[1], channels, kernel, kernel), x.shape[1])
        return F.conv2d_transpose(x, filter_, self.w(channels), **options)

    def dense(self, x: Any, features: int, bias: bool = True) -> Any:
        return F.linear(x, self._scaled((x.shape[-1], features), x.shape[-1]), self.w(features) if bias else None)

    def batch_norm(self, x: Any, data_format: str = "NCHW", **options: Any) -> Any:
        n = x.shape[-1 if data_format.endswith("C") else 1]
        statistics = self.w(n), self.w(n, low=0.5, high=2)
        return F.batch_norm(x, *statistics, self.w(n, low=-2, high=2), self.w(n), data_format=data_format, **options)

    def layer_norm(self, x: Any) -> Any:
        return F.layer_norm(x, x.shape[-1], self.w(x.shape[-1], low=0.5, high=1.5), self.w(x.shape[-1]))

    def attention(self, x: Any, heads: int, width: int, adjust: Callable[[Any], Any]) -> Any:
        """Self-attention, where `adjust` scales and masks the scores."""
        q, k, v = (self.dense(x, heads * width).reshape([0, 0, heads, width]).transpose([0, 2, 1, 3]) for _ in "qkv")
        mixed = paddle.matmul(F.softmax(adjust(paddle.matmul(q, k, transpose_y=True))), v)
        return self.dense(mixed.transpose([0, 2, 1, 3]).reshape([0, 0, heads * width]), x.shape[-1])

    def _scaled(self, shape: tuple[int, ...], terms: int) -> Any:
        bound = 2.0 ** -(terms.bit_length() // 2 - 1)
        return self.w(*shape, low=-bound, high=bound)


def _is_tensor(value: Any) -> bool:
    return isinstance(value, releases.static.Variable)


def flattened(value: Any) -> list[Any]:
    if isinstance(value, (list, tuple)):
        return [leaf for item in value for leaf in flattened(item)]
    return [] if value is None else [value]
