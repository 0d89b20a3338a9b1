import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from oarlock.importers.source import importing
from oarlock.ir import flow
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Origin
from oarlock.ir.ops.elementwise import Elementwise
from oarlock.ir.types import BOOL, FLOAT32, TensorType
from oarlock.passes import layout
from oarlock.passes.fusion import fuse, pipe
from oarlock.passes.hoisting import hoist
from oarlock.passes.log import current_log, logging_rewrites
from oarlock.passes.rewriter import apply_rewrites, rewrite


def named(entries):
    return [(name, *(origin.type for origin in origins)) for name, origins in entries]


def transposed_exponential(origin="exp"):
    g = GraphBuilder()
    y = g.transpose(g.parameter(TensorType(FLOAT32, (2, 3))), (1, 0))
    with importing(g, Origin(origin)):
        return g.finish([g.elementwise("exp", y)])


def test_a_rewrite_comes_before_those_that_it_sets_off():
    with logging_rewrites() as entries:
        apply_rewrites(transposed_exponential(), layout.REWRITES)
    assert named(entries) == [("sink_through_operands", "exp"), ("merge_transposes", "exp")]


def test_hoisting_fusion_and_piping_are_logged_inside_regions_too():
    g = GraphBuilder()
    x, again = g.parameter(TensorType(FLOAT32, (2, 2))), g.parameter(TensorType(BOOL, ()))

    def body(region, state):
        with importing(region, Origin("neg")):
            w = region.elementwise("neg", x)
        with importing(region, Origin("first")):
            y = region.matmul(state[0], w)
        with importing(region, Origin("tanh")):
            y = region.elementwise("tanh", y)
        with importing(region, Origin("second")):
            return again, [region.matmul(y, region.constant(np.eye(2), FLOAT32))]

    graph = g.finish(flow.loop(g, again, [x], body))
    with logging_rewrites() as entries:
        graph = fuse(hoist(graph), lambda node: True, lambda node: True)
        pipe(graph, lambda first, second: True)
    assert named(entries) == [
        ("hoist", "neg"),
        ("fuse_chain", "neg"),
        ("fuse_epilogue", "first", "tanh"),
        ("pipe", "first", "tanh", "second"),
    ]


def test_the_log_ends_with_its_block_even_after_an_error():
    with pytest.raises(KeyError), logging_rewrites() as entries:
        raise KeyError
    apply_rewrites(transposed_exponential(), layout.REWRITES)
    assert entries == [] and current_log() is None


def test_threads_in_the_middle_of_passes_hear_only_their_own():
    together = threading.Barrier(3, timeout=60)

    @rewrite(Elementwise)
    def wait_for_the_others(g, op, x):
        together.wait()
        return x

    def run(origin):
        apply_rewrites(transposed_exponential(origin), [wait_for_the_others])

    def listen(origin):
        with logging_rewrites() as entries:
            run(origin)
        return named(entries)

    with ThreadPoolExecutor(3) as threads:
        runs = [threads.submit(listen, "a"), threads.submit(listen, "b"), threads.submit(run, "c")]
    assert [run.result() for run in runs] == [[("wait_for_the_others", "a")], [("wait_for_the_others", "b")], None]
