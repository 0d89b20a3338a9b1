"""Models for what the node tests leave out: old opsets, control flow, sequences and functions.

Each is its text, its opset, feeds, and its meaning in NumPy. They are also where the fuzzer starts.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tests.onnx.files import normal, saved

X, CUBE, EMPTY = normal(4, 3), normal(2, 3, 4), normal(0, 3)
PROGRAMS = {}


@dataclass
class Program:
    data: bytes
    feeds: list
    meaning: Any


def program(text, *feeds, opset=18):
    def register(meaning):
        arrays = [[np.asarray(x) for x in feed] for feed in feeds]
        PROGRAMS[meaning.__name__] = Program(saved(text, opset), arrays, meaning)

    return register


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


# Old opsets


@program(
    "g (float[n,3,4] x) => (a, b, c) { a = Softmax(x) b = LogSoftmax<axis=0>(x) c = Hardmax(x) }", [CUBE], opset=12
)
def softmax_over_last_axes(x):
    return softmax(x, (1, 2)), np.log(softmax(x, (0, 1, 2))), x == x.max((1, 2), keepdims=True)


@program(
    """g (float[n,3,4] x) => (float[] a, float[] b, float[] c, float[] d, float[] e, int64[] f, float[] h, float[] m) {
        a = Clip<min=-0.5>(x)
        b = Pad<pads=[0,1,0,0,0,-1], value=2.0>(x)
        c = Slice<starts=[1,-3], ends=[1000,-1], axes=[1,2]>(x)
        rest, d = Split<axis=2, split=[1,3]>(x)
        e, f = TopK<k=2>(x)
        wide = Unsqueeze<axes=[0,4]>(x)
        narrow = Squeeze<axes=[0]>(wide)
        h = ReduceSum<axes=[1,3], keepdims=0>(narrow)
        m, mask = Dropout<ratio=0.3>(x)
    }""",
    [CUBE],
    opset=7,
)
def attributes_that_became_inputs(x):
    padded = np.pad(x, [(0, 0), (1, 0), (0, 0)], constant_values=2)[..., :-1]
    top = -np.sort(-x)[..., :2], np.argsort(-x)[..., :2]
    return np.maximum(x, -0.5), padded, x[:, 1:, -3:-1], x[..., 1:], *top, x.sum(1), x


@program(
    """g (float[2,4] first, float[2,3,4] x, int64[2] lengths) => (float[] last, float[] all) {
        last, all = Scan<num_scan_inputs=1, directions=[1],
                         body = b (float[4] s, float[4] row) => (float[4] t, float[4] u) {
            t = Add(s, row) u = Identity(t)
        }>(lengths, first, x)
    }""",
    [normal(2, 4), CUBE, [3, 2]],
    opset=8,
)
def batched_scan(first, x, lengths):
    sums = [start + rows[:n][::-1].cumsum(0) for start, rows, n in zip(first, x, lengths)]
    return [rows[-1] for rows in sums], [np.pad(rows, [(0, 3 - len(rows)), (0, 0)]) for rows in sums]


# Sizes


@program(
    """g (float[n,3] x) => (float[] y)
    <int64[1] start={-9}, int64[1] end={-100}, int64[1] axis={0}, int64[1] step={-1}> {
        y = Slice(x, start, end, axis, step)
    }""",
    [X],
    [normal(12, 3)],
    [EMPTY],
)
def backward_slice_from_before_the_start(x):
    return [x[max(len(x) - 9, 0) :: -1]]


@program(
    "g (float[n,3,4] x, int64[3] shape) => (float[] y) { y = Reshape(x, shape) }",
    [CUBE, [0, -1, 2]],
    [CUBE, [-1, 0, 1]],
    [CUBE, [4, 3, 2]],
)
def reshape_by_data(x, shape):
    return [x.reshape([size or old for size, old in zip(shape, x.shape)])]


@program(
    "g (float[n,3,4] x, int64[k] axes) => (float[] y) { y = ReduceSum<keepdims=0>(x, axes) }",
    [CUBE, [1]],
    [CUBE, [2]],
    [CUBE, [0, -1]],
    [normal(5, 3, 4), [1]],
)
def axes_that_are_fed(x, axes):
    return [x.sum(tuple(axes))]


@program(
    """g (float[n] x) => (float[] y) <float zero={0}> {
        keep = Greater(x, zero) kept = Compress(x, keep) y = ReduceMax<keepdims=0>(kept)
    }""",
    [np.float32([1, -2, 3])],
    [np.float32([-1])],
)
def largest_of_what_may_be_nothing(x):
    return [x[x > 0].max(initial=-np.inf)]


@program("g (float[n,3] a, float[n,3] b) => (float[] y) { y = Concat<axis=0>(a, b) }", [X, X], [X, X[:1]], [X, X])
def sizes_of_one_name_that_differ(a, b):
    return [np.concatenate([a, b])]


# Branches


@program(
    """g (float[n,3] x, bool c) => (float[] y) {
        y = If<then_branch = t () => (float[] a) { a = Concat<axis=0>(x, x) },
               else_branch = e () => (float[] b) <float two={2}> { b = Mul(x, two) }>(c)
    }""",
    [X, True],
    [X, False],
)
def branches_of_different_sizes(x, c):
    return [np.concatenate([x, x]) if c else 2 * x]


@program(
    """g (float[n,3] x) => (float[] y) <int64[1] one={1}, int64[1] axis={0}> {
        n = Shape<end=1>(x) c = Equal(n, one)
        y = If<then_branch = t () => (float[] a) { a = Squeeze(x, axis) },
               else_branch = e () => (float[] b) { b = Identity(x) }>(c)
    }""",
    [X],
    [X[:1]],
)
def squeeze_as_pytorch_writes_it(x):
    return [x[0] if len(x) == 1 else x]


@program(
    """g (float[n,3] x, bool c) => (float[] y) {
        y = If<then_branch = t () => (float[] a) { a = Constant<value_float=7.0>() },
               else_branch = e () => (float[] b) { b = Neg(x) }>(c)
    }""",
    [X, True],
    [X, False],
)
def branches_of_different_ranks(x, c):
    return [7 if c else -x]


@program(
    """g (float[1] x) => (float[] y) <float zero={0}, bool no={0}> {
        is_positive = Greater(x, zero)
        holds = If<then_branch = t () => (bool[] a) { a = Identity(is_positive) },
                   else_branch = e () => (bool[] b) { b = Identity(no) }>(is_positive)
        y = Where(holds, x, zero)
    }""",
    [np.float32([2])],
    [np.float32([-2])],
)
def conditions_as_paddle2onnx_writes_them(x):
    return [np.maximum(x, 0)]


# Loops


@program(
    """g (float[n,3] x, int64 most, float limit) => (float[] y, float[] all) <bool on={1}> {
        y, all = Loop<body = b (int64 i, bool c, float[] s) => (bool again, float[] t, float[] u) {
            t = Add(s, s) u = Neg(s)
            size = ReduceL1<keepdims=0>(t) again = Less(size, limit)
        }>(most, on, x)
    }""",
    [X, 3, np.float32(1e9)],
    [X[:2], 50, np.float32(40)],
    [X, 0, np.float32(1e9)],
)
def loop_with_both_ends(x, most, limit):
    collected = []
    for _ in range(most):
        collected.append(-x)
        if np.abs(x := x + x).sum() >= limit:
            break
    return x, np.reshape(collected, (len(collected), *x.shape))


@program(
    """g (float[n,3] x) => (float[] y, float[] all) <int64 never={0}> {
        y, all = Loop<body = b (int64 i, bool c, float[] s) => (bool c, float[] t, float[] t2) {
            t = Add(s, s) t2 = Identity(t)
        }>(never, "", x)
    }""",
    [X],
)
def loop_that_never_runs(x):
    return x, np.zeros((0, *x.shape))


@program(
    """g (float[n,3] x, int64 count) => (float[] y) {
        y = Loop<body = b (int64 i, bool c, float[] s) => (bool c, float[] grown) {
            doubled = Loop<body = inner (int64 j, bool d, float[] t) => (bool d, float[] u) { u = Add(t, t) }>(i, "", x)
            grown = Concat<axis=0>(s, doubled)
        }>(count, "", x)
    }""",
    [X, 3],
    [X[:1], 0],
)
def nested_loops_that_grow(x, count):
    return [np.concatenate([x, *(x * 2**i for i in range(count))])]


@program(
    """g (float[n,m] x) => (float[] last, float[] all) {
        first = ReduceMax<axes=[1], keepdims=0>(x)
        last, all = Scan<num_scan_inputs=1, scan_input_axes=[-1], scan_input_directions=[1], scan_output_axes=[1],
                         scan_output_directions=[1], body = b (float[] s, float[] v) => (float[] t, float[] u) {
            t = Add(s, v) u = Identity(t)
        }>(first, x)
    }""",
    [X],
    [normal(2, 7)],
    opset=16,
)
def backward_scan_of_columns(x):
    sums = x.max(1, keepdims=True) + x[:, ::-1].cumsum(1)[:, ::-1]
    return sums[:, 0], sums


# Sequences and optionals


@program(
    """g (float[n,3] x, int64 count) => (float[] y, int64 length) {
        empty = SequenceEmpty()
        items = Loop<body = b (int64 i, bool c, seq(float[]) s) => (bool c, seq(float[]) t) {
            row = Gather(x, i) t = SequenceInsert(s, row)
        }>(count, "", empty)
        y = ConcatFromSequence<axis=1, new_axis=1>(items) length = SequenceLength(items)
    }""",
    [X, 3],
)
def list_built_in_a_loop(x, count):
    return x[:count].T, count


@program(
    """g (float[n,3] x, int64 into, int64 out) => (float[] y, float[] z) <int64 two={2}> {
        parts = SplitToSequence(x, two) more = SequenceInsert(parts, x, into) fewer = SequenceErase(more, out)
        y = ConcatFromSequence<axis=0>(fewer) z = SequenceAt(more, out)
    }""",
    [normal(5, 3), 1, -1],
    [normal(7, 3), -3, 0],
    [normal(4, 3), 2, 1],
)
def positions_from_data(x, into, out):
    parts = [x[n : n + 2] for n in range(0, len(x), 2)]
    parts.insert(into, x)
    erased = parts.pop(out)
    return np.concatenate(parts), erased


@program(
    """g (float[4,3] x, float[3] v) => (float[] y, float[] z) <int64 zero={0}, int64[2] sizes={1,3}> {
        parts = SplitToSequence(x, sizes) mixed = SequenceInsert(parts, v, zero)
        mapped = SequenceMap<body = b (float[] a, float[] w) => (float[] c) { c = Mul(a, w) }>(mixed, v)
        z = SequenceAt(mapped, zero) rest = SequenceErase(mapped, zero) y = ConcatFromSequence<axis=0>(rest)
    }""",
    [X, X[0]],
)
def list_of_different_ranks(x, v):
    return x * v, v * v


@program(
    """g (float[n,3] x) => (float[] y) {
        rows = SplitToSequence<keepdims=0>(x)
        mapped = SequenceMap<body = b (float[] a, float[] a2) => (float[] c) { c = Mul(a, a2) }>(rows, rows)
        y = ConcatFromSequence<axis=0, new_axis=1>(mapped)
    }""",
    [X],
    [X[:1]],
)
def map_over_a_free_length(x):
    return [x * x]


@program(
    """g (float[n,3] x) => (float[] y, bool has) {
        some = Optional(x) none = Optional<type = float[3]>() has = OptionalHasElement(none)
        y = If<then_branch = t () => (float[] a) { a = OptionalGetElement(none) },
               else_branch = e () => (float[] b) { b = OptionalGetElement(some) }>(has)
    }""",
    [X],
)
def optionals(x):
    return x, False


# Functions


@program(
    """g (float[n,3] x, bool c) => (float[] y, float[] z, float[] same) {
        y, same = local.twice<slope=0.5>(x, c) z, _unused = local.twice(y, c)
    }
    function twice <slope: float = 0.25> (x, c) => (y, x) {
        once = local.leaky<alpha: float = @slope>(x)
        y = If<then_branch = t () => (float[] a) { a = local.leaky<alpha: float = @slope>(once) },
               else_branch = e () => (float[] b) { b = local.leaky(once) }>(c)
    }
    function leaky <alpha> (x, low) => (y) { z = LeakyRelu<alpha: float = @alpha>(x) y = Clip(z, low) }""",
    [X, True],
    [X, False],
)
def functions_that_call_functions(x, c):
    y = np.where(x > 0, x, x * 0.5 * (0.5 if c else 0.01))
    return y, np.where(y > 0, y, y * 0.25 * (0.25 if c else 0.01)), x


@program("g (float[n,3] x) => (float[] y) { y = Mul(a, b) b = Neg(a) a = Exp(x) }", [X])
def nodes_out_of_order(x):
    return [-np.exp(2 * x)]
