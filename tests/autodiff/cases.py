"""Functions to differentiate. An operand is a float64 array, or the shape of a random one."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from oarlock.ir import activations, flow
from oarlock.ir.complex_numbers import angle, join, split
from oarlock.ir.dims import UNBOUNDED, Symbol
from oarlock.ir.ops.control import ListRemove, ListSlice
from oarlock.ir.ops.decoding import LogPartition, Viterbi
from oarlock.ir.ops.elementwise import FUNCTIONS
from oarlock.ir.ops.factorisations import LU, QR, SVD, Cholesky, Eigh, LogDeterminant
from oarlock.ir.ops.fourier import Fft, InverseRealFft, RealFft
from oarlock.ir.ops.indexing import GatherElements, GatherND, NonZero, ScatterElements, ScatterND
from oarlock.ir.ops.linear import Conv, ConvTranspose
from oarlock.ir.ops.matrices import Determinant, Inverse
from oarlock.ir.ops.movement import UpdateSlice
from oarlock.ir.ops.packed_recurrent import PackedGru, PackedLstm
from oarlock.ir.ops.pooling import AdaptivePool, Pool
from oarlock.ir.ops.recurrent import GATES, Recurrent
from oarlock.ir.ops.reduction import Accumulate, Normalize, Scan, Softmax, SoftmaxFactors, TopK
from oarlock.ir.ops.regions import BinPool
from oarlock.ir.ops.resize import Resize
from oarlock.ir.ops.sampling import RoiAlign, Sample
from oarlock.ir.ops.sequences import ListPack, ListUnpack
from oarlock.ir.ops.special import InverseErf, LogGamma, Polygamma


@dataclass
class Case:
    function: object  # From a builder and the operands, to a value or several.
    operands: tuple
    free: tuple = ()  # The operands whose first size is a symbol.
    order: int = 2  # Of the highest derivative that is checked.


CASES = {}


def case(name, function, *operands, **options):
    assert name not in CASES
    CASES[name] = Case(function, operands, **options)


def of_op(name, op, *operands, **options):
    """An operand that is a list is a constant."""

    def function(g, *xs):
        rest = iter(xs)
        return g.apply_all(op, *(g.constant(x) if isinstance(x, list) else next(rest) for x in operands))

    case(name, function, *(x for x in operands if not isinstance(x, list)), **options)


def written_as(*operands, **options):
    return lambda function: case(function.__name__, function, *operands, **options)


def uniform(low, high, *shape):
    return np.random.default_rng(shape).uniform(low, high, shape)


# Element by element

for name, f in FUNCTIONS.items():
    if "f" in f.kinds and f.arity < 3 and not f.is_test:
        operands = [uniform(0.1, 0.9, *shape) + (name == "acosh") for shape in [(2, 3), (3,)][: f.arity]]
        case(name, partial(lambda name, g, *xs: g.elementwise(name, *xs), name), *operands)
case("where", lambda g, a, b: g.where(g.elementwise("gt", a, b), a, g.mul(b, b)), (2, 3), (3,))
case("cast", lambda g, x: g.cast(g.cast(x, np.longdouble), np.float64), (3,))
of_op("inverse-erf", InverseErf(), uniform(-0.9, 0.9, 4))
of_op("log-gamma", LogGamma(), np.array([-1.4, 0.6, 3.5]))
of_op("polygamma", Polygamma(1), uniform(1, 3, 4))
case("softplus-at-0", activations.softplus, np.array([0.0, -0.0, 1.0]))
case(
    "unused-overflow",
    lambda g, x: g.where(g.elementwise("gt", x, 0), x, g.elementwise("expm1", x)),
    np.array([-1, 800.0]),
)
case("unused-root-of-0", lambda g, x: g.maximum(g.elementwise("sqrt", g.mul(x, x)), 0.1), np.array([0, 2.0]))
case("unused-operand", lambda g, a, b: g.mul(a, a), (2,), (3,))
for rows in [(3, 3), (1, 3), (3, 1), (1, 1)]:
    shapes = [(count, 2, 2) for count in rows]
    case(f"free-sizes-{rows}", lambda g, a, b: [g.mul(a, b), g.matmul(a, b)], *shapes, free=(0, 1))

# Along axes

for kind in ("sum", "mean", "prod", "max", "min"):
    case(f"reduce-{kind}", partial(lambda kind, g, x: g.reduce(kind, x, [0, 2]), kind), (2, 3, 2), free=(0,))
for kind in ("sum", "prod"):
    of_op(f"scan-{kind}", Scan(kind, 1), (2, 4))
for function in ("maximum", "minimum", "logaddexp"):
    of_op(f"accumulate-{function}", Accumulate(function, 1), (2, 5, 2))
of_op("accumulate-far-apart", Accumulate("logaddexp", 0), np.array([-900, -899.5, 0, 1, 900]))
ZEROS = np.array([[0.5, 2, 3, 1], [2, 0, 3, 0.5], [0, 2, 0, 3]])
case("products-with-zeros", lambda g, x: [g.reduce("prod", x, [1]), g.apply(Scan("prod", 1), x)], ZEROS, order=1)
of_op("top-k", TopK(2, 1), (2, 5, 2))
of_op("softmax", Softmax(0), (3, 2))
of_op("log-softmax", Softmax(1, log=True), (3, 4))
of_op("softmax-factors", SoftmaxFactors(), (3, 4))
of_op("normalize", Normalize((0, 2), 1e-3), (2, 3, 2))
of_op("viterbi", Viterbi(), (3, 4, 3), (3, 3), [4, 2, 0])

# Movement

case("reshapes", lambda g, x: g.tile(g.transpose(g.reshape(x, (3, 2, 2)), (2, 0, 1)), (2, 1, 2)), (4, 3))
case("slices", lambda g, x: [g.narrow(x, 1, 1, 2), g.slice(x, {1: (3, 2, -2)})], (2, 4), free=(0,))
case("concat", lambda g, a, b: g.concat([a, b, a], 0), (2, 3), (1, 3), free=(0, 1))
of_op("update-slice", UpdateSlice((0, 3), (1, -2)), (2, 4), (2, 2))
for mode in ("constant", "edge", "reflect", "symmetric", "wrap"):
    case(f"pad-{mode}", partial(lambda mode, g, x, fill: g.pad(x, [(0, 1), (2, 1)], mode, fill), mode), (2, 3), ())
case("gather", lambda g, x: g.gather(x, g.constant([[1, -1], [1, 0]]), 1), (2, 3, 2))
of_op("gather-elements", GatherElements(1), (2, 3), [[2, 2], [0, -1]])
of_op("gather-nd", GatherND(), (2, 3, 2), [[1, 2], [1, -1], [0, 0]])
for combine in ("set", "add", "mul", "max", "min"):  # Some places are hit twice.
    of_op(f"scatter-elements-{combine}", ScatterElements(1, combine), (3, 3), [[2, 0, -1], [1, 1, 1]], (2, 3))
    of_op(f"scatter-nd-{combine}", ScatterND(combine), (2, 3, 2), [[[1, 2], [0, 0]], [[1, -1], [0, 1]]], (2, 2, 2))
of_op("scatter-mul-with-zeros", ScatterElements(1, "mul"), (3, 2), [[0, 0, 0, 1]] * 3, ZEROS, order=1)


@written_as((2, 2), (5, 2))
def largest_of_each_group_starting_from_any_of_it(g, x, rows):
    groups = g.constant([[0], [1], [0], [1], [0]])
    return g.apply(ScatterND("max"), g.apply(ScatterND(), x, groups, rows), groups, rows)


@written_as((6,))
def a_size_that_depends_on_data(g, x):
    return g.apply(GatherND(), x, g.apply(NonZero(Symbol()), g.elementwise("gt", x, g.reduce("mean", x, [0]))))


# Products and images

case("matmul", lambda g, a, b: g.matmul(a, b), (2, 3, 4), (4, 2), free=(0,))
case("matmul-broadcast", lambda g, a, b: g.matmul(a, b, True, True), (2, 1, 3, 2), (3, 4, 3))
of_op("inverse", Inverse(), uniform(-1, 1, 2, 3, 3) + 2 * np.eye(3))
of_op("determinant", Determinant(), (2, 3, 3))
of_op("log-determinant", LogDeterminant(), uniform(-1, 1, 2, 3, 3) + 2 * np.eye(3))
for op in (Cholesky(), Eigh()):
    square = uniform(-1, 1, 2, 3, 3) + np.diag([1, 2, 3])
    case(op.name, partial(lambda op, g, x: g.apply_all(op, g.matmul(x, x, False, True)), op), square)
for op in (QR(), SVD(), LU()):
    for sides in [(3, 3), (4, 2), (2, 4)]:
        of_op(f"{op.name}-{sides}", op, uniform(-1, 1, 2, *sides) + np.eye(*sides)[::-1] * np.arange(1, sides[1] + 1))
of_op("conv", Conv((2, 1), (1, 2), ((1, 0), (1, 2)), 2), (2, 6, 4, 4), (2, 2, 2, 2), free=(0,))
of_op("conv-transpose", ConvTranspose((2,), (1,), ((1, 1),), 1, (5,)), (2, 3, 2), (3, 3, 2))
of_op(
    "conv-transpose-past-reach", ConvTranspose((1, 2), (3, 1), ((1, 1), (0, 0)), 2, (7, 7)), (2, 3, 3, 4), (2, 2, 3, 4)
)
for kind in ("max", "mean"):
    of_op(f"pool-{kind}", Pool((2, 1), (1, 1), ((1, 1), (0, 0)), kind, (3, 2), (3, 3)), (2, 5, 4, 2), free=(0,))
    of_op(f"adaptive-pool-{kind}", AdaptivePool(kind, (2, 3)), (1, 5, 4, 2))
    for by_bin in (False, True):  # One bin is empty, and one hangs over the edge.
        bins = [[[0, 2], [1, 4]], [[2, 2], [-1, 3]]], [[[0, 3]], [[1, 9]]], [1, 0]
        of_op(f"bin-pool-{kind}-{by_bin}", BinPool(kind, by_bin), (2, 4, 3, 4), *bins)
for mode in ("nearest", "linear", "cubic"):
    of_op(f"resize-{mode}", Resize(mode, "centres", (5, 2)), (1, 3, 4, 2))
for mode in ("nearest", "linear"):
    of_op(f"sample-{mode}", Sample(mode), (2, 3, 4, 2), uniform(-1, 4, 2, 5, 2))
for samples in (0, 2):
    regions = [[0.3, 0.6, 3.1, 2.2], [-1.5, 2.0, 4.0, 5.0], [9.0, 9.0, 1.0, 1.0]]
    of_op(f"roi-align-{samples}", RoiAlign((2, 3), samples), (2, 4, 5, 2), regions, [1, 0, 1], free=(0,))
for cell, gates in GATES.items():
    for reverse in (False, True):
        weights, first = [(2, 2 * gates), (2 * gates,)], [(3, 2)] * (1 + (cell == "lstm"))
        of_op(f"{cell}-layer-{reverse}", Recurrent(cell, reverse), (3, 3, 2 * gates), *weights, [3, 2, 0], *first)


# Signals

of_op("fft", Fft((1, 0)), (3, 4), (3, 4))
of_op("inverse-fft", Fft((1,), inverse=True), (2, 5), (2, 5))
for length in (1, 4, 5):
    of_op(f"real-fft-{length}", RealFft((1, 0)), (length, 3))
    of_op(f"inverse-real-fft-{length}", InverseRealFft((0, 1), length), *[(3, length // 2 + 1)] * 2)


@written_as((3,), (3,))
def complex_numbers_through_a_branch(g, a, b):
    z = join(g, a, b)
    is_positive = g.elementwise("gt", g.reduce("sum", g.mul(a, a), [0]), 0)
    (w,) = flow.branch(g, is_positive, lambda g: [g.flip(z, [0])], lambda g: [z])
    with g.complex_arithmetic():
        return [*split(g, g.div(z, w)), g.elementwise("abs", w), angle(g, w)]


# Packed sequences, of which one is empty

OFFSETS = [0, 3, 3, 4]
of_op("packed-gru", PackedGru(reverse=True), (4, 6), OFFSETS, (3, 2), (2, 4), (2, 2))
of_op(
    "packed-gru-keeping",
    PackedGru(candidate="relu", update_keeps=True),
    (4, 6),
    OFFSETS,
    (3, 2),
    (2, 4),
    (2, 2),
    order=1,
)
of_op("packed-lstm", PackedLstm(), (4, 8), OFFSETS, (3, 2), (3, 2), (2, 8), (0, 2), order=1)
projecting = PackedLstm(True, projected="tanh", cell_limit=0.6, projected_limit=0.2)
of_op("packed-lstm-projecting", projecting, (4, 8), OFFSETS, (3, 3), (3, 2), (3, 8), (3, 2), (2, 3), order=1)
of_op("log-partition", LogPartition(), (4, 2), (4, 2), OFFSETS)


@written_as((4, 2))
def unpacked_and_packed_again(g, x):
    items = g.apply(ListUnpack(), x, g.constant(OFFSETS))
    changed = flow.list_write(g, items, g.constant(2), g.mul(x, x))
    return g.apply_all(ListPack(((Symbol(), 2), (Symbol(),))), changed)


# Control flow


def tanh(g, x):
    return g.elementwise("tanh", x)


def repeat(g, turns, state, body):
    """The state after `state = body(g, turn, *state)` for each turn."""

    def turn(region, before):
        done = region.add(before[0], 1)
        return region.elementwise("lt", done, turns), [done, *body(region, *before)]

    zero = g.constant(0)
    return flow.loop(g, g.elementwise("lt", zero, turns), [zero, *state], turn)[1:]


def is_positive(g, x):
    return g.elementwise("gt", g.reduce("sum", x, range(x.rank)), 0)


def branches(g, x, w):
    """They differ in the sizes of their results, and in what they read."""
    then, otherwise = lambda g: [tanh(g, g.mul(x, w)), x], lambda g: [g.concat([x, g.mul(x, x)], 0), g.mul(x, 3)]
    return flow.branch(g, is_positive(g, x), then, otherwise)


def recurrence(g, x, h, w):
    """It takes each row by a slice, whose start is a size that the turn finds."""

    def step(g, t, h):
        return [tanh(g, g.add(g.matmul(h, w), g.narrow(x, 0, *g.sizes(t), 1)))]

    return repeat(g, x.shape[0], [h], step)


for sign in (1, -1):
    case(f"branch-{sign}", branches, sign * uniform(0.1, 1, 2, 3), (3,), free=(0,), order=3)
for turns in (0, 1, 4):
    case(f"loop-of-{turns}", recurrence, (turns, 3), (2, 3), (3, 3), free=(0, 1), order=2 + (turns == 4))


@written_as(uniform(0.2, 0.4, 3), uniform(1.3, 1.6, 3))
def loop_until_the_data_says(g, x, w):
    def is_small(g, x):
        return g.elementwise("lt", g.reduce("sum", x, [0]), 4)

    return flow.loop(g, is_small(g, x), [x], lambda g, state: (is_small(g, y := g.mul(state[0], w)), [y]))


@written_as((1, 2), (2,), free=(0,))
def loop_whose_state_grows(g, x, w):
    (y,) = repeat(g, 3, [x], lambda g, t, y: [g.concat([y, tanh(g, g.mul(g.reduce("mean", y, [0], True), w))], 0)])
    return g.div(y, y.shape[0])  # The size after the loop must outlast the loops of its gradient.


@written_as((2,), (2,))
def loop_whose_gradient_takes_turns_to_arrive(g, x, w):
    one = g.constant([1.0, 1.0])
    return repeat(g, 4, [x, one, one], lambda g, t, a, b, c: [g.mul(a, w), tanh(g, a), g.mul(b, c)])[2]


@written_as((2,), (2,))
def loop_that_sets_a_new_variable_and_swaps_two(g, x, w):
    return repeat(g, 3, [x, w, None], lambda g, t, a, b, _: [b, a, g.mul(a, g.mul(a, b))])


@written_as((2,), (2,))
def loops_and_branches_nested(g, x, w):
    def inner(g, t, y):
        is_odd = g.elementwise("eq", g.elementwise("mod", t, 2), 1)
        return flow.branch(g, is_odd, lambda g: [tanh(g, g.mul(y, w))], lambda g: [g.add(g.mul(y, y), x)])

    def outer(g, t, y):
        return repeat(g, t, [tanh(g, y)], inner)

    return flow.branch(g, is_positive(g, g.mul(x, x)), lambda g: repeat(g, 3, [x], outer), lambda g: [w])


@written_as((3, 2), (2,), free=(0,), order=3)
def loop_that_keeps_its_state_in_a_list(g, x, w):
    def step(g, t, states):
        h = tanh(g, g.add(g.mul(flow.list_read(g, states, g.constant(-1)), w), g.gather(x, t, 0)))
        return [flow.list_write(g, states, g.add(t, 1), g.mul(h, flow.list_read(g, states, g.constant(0))))]

    (states,) = repeat(g, x.shape[0], [flow.list_write(g, None, g.constant(0), w)], step)
    return flow.list_join(g, states, 1, stack=True)


def listed(g, *xs):
    items = None
    for n, x in enumerate(xs):
        items = flow.list_write(g, items, g.constant(n), x)
    return items


@written_as((2,), (2,))
def loop_that_only_reads_a_list(g, a, b):
    items = listed(g, a, b, g.mul(a, b))
    return repeat(g, 3, [a], lambda g, t, y: [g.mul(y, flow.list_read(g, items, g.elementwise("mod", t, 2)))])


@written_as((1, 2), (3, 2), (2, 2), order=3)
def list_that_is_overwritten_sliced_and_shortened(g, a, b, c):
    items = flow.list_write(g, listed(g, a, b, c, a), g.constant(1), g.mul(c, a))
    backward = g.apply(ListSlice(), items, *map(g.constant, (-1, -UNBOUNDED, -2)))
    return [flow.list_join(g, each, 0, stack=False) for each in (backward, g.apply(ListRemove(-2), items))]
