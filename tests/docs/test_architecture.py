"""The op, the pass and the kernel that the page on the architecture adds really work."""

import pytest

from oarlock.backends.cpu.codegen.target import host_target
from oarlock.backends.cpu.kernels.registry import LOWERINGS
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.types import FLOAT32, TensorType
from oarlock.passes.rewriter import apply_rewrites
from tests.docs.test_docs import blocks
from tests.kernels.harness import Bench


@pytest.fixture
def added():
    names = {"__name__": __name__}
    exec(blocks("docs/architecture.md", "python"), names)
    yield names
    del LOWERINGS[names["Differences"]]


def test_the_kernel_matches_the_op(added):
    cpu = Bench(host_target())
    cpu.check(lambda g, x: g.apply(added["Differences"](), x), cpu.normal(37))


def test_the_rewrite_drops_the_offset(added):
    g = GraphBuilder()
    result = g.apply(added["Differences"](), g.add(g.parameter(TensorType(FLOAT32, (5,))), 3))
    assert [node.op.name for node in apply_rewrites(g.finish([result]), [added["drop_offset"]]).nodes] == [
        "Differences"
    ]
