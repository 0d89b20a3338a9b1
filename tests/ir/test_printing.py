"""The printed form of a graph. tests/passes/cases has much more of it."""

import inspect
import re

import numpy as np
import pytest

from oarlock.ir import dims, flow
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.constants import Filled
from oarlock.ir.dims import Sizes, Symbol
from oarlock.ir.graph import Origin
from oarlock.ir.ops.custom import Custom
from oarlock.ir.ops.elementwise import Cast, Elementwise
from oarlock.ir.ops.fused import Chain, Fused, Number, Piped
from oarlock.ir.ops.gradients import MaxPoolGrad
from oarlock.ir.ops.linear import MatMul
from oarlock.ir.ops.pooling import AdaptivePool
from oarlock.ir.ops.sizes import Iota
from oarlock.ir.types import FLOAT16, FLOAT32, INT64, TensorType


def floats(g, *shape, name=""):
    return g.parameter(TensorType(FLOAT32, shape), name)


def free_sizes(count):
    return [Symbol(of_input=True) for _ in range(count)]


def assert_prints(graph, text):
    assert str(graph) == inspect.cleandoc(text)


def test_names_and_origins_are_comments():
    g = GraphBuilder()
    x = floats(g, *free_sizes(1), 128, name="x")
    g.origins = (Origin("matmul", "op 1"), Origin("scale", "op 2"), Origin("scale", "op 3"))
    y = g.matmul(x, g.stored(Filled(1, FLOAT32, (128, 64)), "fc.w"))
    text = """
        input %0: f32[n0,128]  # 'x'
        const c0: f32[128,64]  # 'fc.w'
        %1: f32[n0,64] = matmul(%0, c0)  # matmul (op 1), scale
        return %1
    """
    assert_prints(g.finish([y]), text)


def test_names_from_a_file_stay_text():
    g, odd = GraphBuilder(), "a\n\x1b[2J\u202e中"
    g.origins = (Origin(odd, odd), Origin(odd))
    x = floats(g, 2, name=odd)
    text = str(g.finish([g.apply(Custom.planned_for([x.type], odd, lambda types: types, lambda arrays: arrays), x)]))
    assert text.count(r"a\n\x1b[2J\u202e中") == 5 and "0x" not in text
    assert [line.isprintable() for line in text.split("\n")] == [True] * 3


def test_constants_are_exact_and_large_ones_are_not_read():
    class Unreadable(Filled):
        def read(self):
            raise AssertionError("it was read")

    g = GraphBuilder()
    small = [g.constant(np.float32([0.1, -0.0, 1e-30, 16777216, np.inf, np.nan])), g.constant(np.float16(0.1))]
    others = [g.constant([[True], [False]]), g.constant(np.uint8([])), g.stored(Unreadable(0, FLOAT32, (5000,)))]
    text = """
        const c0: f32[6] = [0.1,-0.0,1e-30,16777216.0,inf,nan]
        const c1: bool[2,1] = [True,False]
        const c2: u8[0]
        const c3: f32[5000]
        return c0, 0.1, c1, c2, c3, c0
    """
    with np.printoptions(precision=1, legacy="1.13"):
        assert_prints(g.finish([*small, *others, small[0]]), text)


FORMULAS = [
    lambda a, b: 5 - a,
    lambda a, b: 3 * b - 2 * a - 1,
    lambda a, b: (a + 1) * (b - 2) * 3,
    lambda a, b: -(a // 3),
    lambda a, b: 2 * (a // 3),
    lambda a, b: (a // 2) * (b // 3),
    lambda a, b: 1000 // (a * b),
    lambda a, b: a // (b // 2) - a % 4,
    lambda a, b: (b - a) // -3,
    lambda a, b: dims.maximum(a - b, 0) + dims.minimum(a, b),
    lambda a, b: dims.if_negative(b - a, a, 2 * b),
    lambda a, b: dims.scale_dim(a, 0.5),
    lambda a, b: dims.broadcast_dims((a, b // 7)),
]


@pytest.mark.parametrize("formula", FORMULAS)
def test_a_size_reads_as_python_would_read_it(formula):
    g, (a, b) = GraphBuilder(), free_sizes(2)
    floats(g, a, b)
    text = str(g.finish([g.apply(Iota(formula(a, b)))]))
    names = {"n0": 17, "n1": 7, "if_negative": dims.if_negative, "scale": dims.scale_dim, "broadcast": max}
    exec("\n".join([*re.findall("size (.*)", text), *re.findall("length=.*", text)]), names)
    assert names["length"] == Sizes({a: 17, b: 7})[formula(a, b)]


def test_the_text_does_not_depend_on_the_age_of_symbols():
    def text(a, b):
        g = GraphBuilder()
        return str(g.finish([floats(g, a, b, a + b, a * b, dims.broadcast_dims((a, b)))]))

    older, newer = free_sizes(2)
    assert text(older, newer) == text(newer, older)
    assert "f32[n0,n1,n0+n1,n0*n1,s0]" in text(older, newer)


def test_deeply_nested_sizes_take_a_short_line_each():
    g, (size,) = GraphBuilder(), free_sizes(1)
    for _ in range(2000):
        size = dims.maximum(size - 1, size // 2)  # Spelled out, this would double in length each time.
    lines = str(g.finish([g.apply(Iota(size))])).splitlines()
    assert len(lines) <= 2002 and max(map(len, lines)) < 50


def test_regions_nest_and_lists_show_their_elements():
    g = GraphBuilder()
    x, flag = floats(g, *free_sizes(1), 2), g.parameter(TensorType(np.dtype(bool), ()))

    def append(region, items):
        return [flow.list_write(region, items, region.constant(0, INT64), x)]

    def body(region, state):
        return flag, flow.branch(region, flag, lambda inner: append(inner, state[0]), lambda inner: state)

    (items,) = flow.loop(g, flag, append(g, None), body)
    text = """
        input %0: f32[n0,2]
        input %1: bool[]
        %2: list[f32[?,2]] = empty_list() type=list[f32[?,2]]
        %3: list[f32[?,2]] = list_write(%2, 0, %0)
        %4: list[f32[?,2]] = while(%1, %3, %1, %0) {
          input %5: list[f32[?,2]]
          input %6: bool[]
          input %7: f32[n0,2]
          %8: list[f32[?,2]] = if(%6, %5, %7) {
            input %9: list[f32[?,2]]
            input %10: f32[n0,2]
            %11: list[f32[?,2]] = list_write(%9, 0, %10)
            return %11
          } else {
            input %12: list[f32[?,2]]
            input %13: f32[n0,2]
            return %12
          }
          return %6, %8
        }
        %14: f32[d0,2] = list_join(%4) shape=[d0,2] axis=0 stack=False
        return %14
    """
    assert_prints(g.finish([flow.list_join(g, items, 0, stack=False)]), text)


def test_ops_within_ops():
    g = GraphBuilder()
    x, w, image = floats(g, 2, 3), floats(g, 3, 3), floats(g, 1, 4, 2)
    relu = Chain(((Elementwise("max"), (0, Number(0.0, FLOAT32))),), FLOAT32)
    pair = Piped(Fused(MatMul(), 2, relu), 2, Chain(((Elementwise("add"), (1, 0)), (Cast(FLOAT16), (2,))), FLOAT16))
    results = [g.apply(pair, x, w, x), g.apply(MaxPoolGrad(AdaptivePool("max", (4,))), image, image)]
    text = """
        input %0: f32[2,3]
        input %1: f32[3,3]
        input %2: f32[1,4,2]
        %3: f16[2,3] = piped {
          t0 = fused {
            t1 = matmul(%0, %1)
            t2 = max(t1, 0.0)
          }
          t3 = chain {
            t4 = add(%0, t0)
            t5 = cast(t4) dtype=f16
          }
        }
        %4: f32[1,4,2] = max_pool_grad(%2, %2) forward=(adaptive_pool kind=max size=[4])
        return %3, %4
    """
    assert_prints(g.finish(results), text)


def test_a_value_that_nothing_makes_is_shown_as_such():
    g = GraphBuilder()
    graph = g.finish([g.elementwise("exp", floats(g, 2))])
    graph.nodes.clear()
    assert str(graph).endswith("return %undefined")
