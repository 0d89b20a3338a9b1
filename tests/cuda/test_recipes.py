"""Quantised files and recipes run wholly in kernels, and round only what they say."""

import numpy as np
import pytest

import oarlock
from oarlock.ir.graph import Origin
from oarlock.ir.ops.linear import Conv, MatMul
from oarlock.ir.ops.pooling import Pool
from oarlock.ir.types import FLOAT32
from oarlock.passes.precision import LayerScales, Precision
from tests.api.quantizable import WIDTH, paddle_dense
from tests.cuda.harness import GpuBench, rounded
from tests.cuda.networks import SAME, normal
from tests.importers.test_paddle_quantised import ARCHIVE
from tests.kernels.harness import assert_close
from tools.differential import archives
from tools.differential.compare import Case, mismatches


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    return archives.unpack(ARCHIVE, tmp_path_factory.mktemp("paddle_quantised"))


@pytest.mark.parametrize("name", ["pd2-2.6.2-imperative_linear", "pd2-2.1.3-post_training"])
def test_a_quantised_file_gives_paddles_answers(cases, name):
    assert mismatches(cases / name, "cuda") == []
    case = Case(cases / name, {})
    cost = oarlock.load(case.folder / case.settings["model"], device="cuda").dry_run(case.feeds[0])
    assert {op.device for op in cost.ops} == {"cuda:0"}
    assert not any("tf32" in op.kernel or "16" in op.kernel for op in cost.ops)


def layer(g, name, op, x, w):
    g.origins = (Origin("layer", name=name),)
    return g.apply(op, x, g.constant(w))


def in_bfloat16(gpu, *names):
    return GpuBench(gpu, Precision("bf16", frozenset(names)))


def test_only_the_layers_that_a_recipe_names_are_rounded(gpu):
    """Both layers read one value, and the exact one's epilogue takes over the other's bias."""
    x, first, second = normal(5, 32), normal(32, 24), normal(24, 32).T

    def build(g, x):
        squares = g.mul(x, x)
        biased = g.add(layer(g, "narrow", MatMul(), squares, first), 0.5)
        return g.add(biased, layer(g, "exact", MatMul(), squares, second))

    (y,), ops = in_bfloat16(gpu, "narrow").run(build, x)
    assert [op.kernel for op in ops if "MatMul" in op.name] == ["matmul_bf16", "matmul_ieee"]
    assert_close(y, rounded(x * x) @ rounded(first) + 0.5 + (x * x) @ second, 1e-5)


@pytest.mark.parametrize("channels", [16, 9])
def test_an_image_between_two_named_layers_is_stored_narrow(gpu, channels):
    conv, first, second = Conv(*SAME, 1), rounded(normal(3, 3, channels, 16)), rounded(normal(3, 3, 16, 8))

    def build(g, x):
        pooled = g.apply(Pool((2, 2), (1, 1), SAME[2], "max", (3, 3), (3, 3)), layer(g, "a", conv, x, first))
        return layer(g, "b", conv, pooled, second)

    bench, x = in_bfloat16(gpu, "a", "b"), rounded(normal(1, 6, 6, channels))
    assert [op.kernel.partition(",")[0] for op in bench.check(build, x)[-3:]] == ["conv_bf16", "max_pool", "conv_bf16"]


def test_a_shallow_layer_narrows_only_its_weights(gpu):
    x, w = normal(3, 8), normal(8, 600)
    (y,), (op,) = in_bfloat16(gpu, "a").run(lambda g, x: layer(g, "a", MatMul(), x, w), x)
    assert op.kernel == "matmul_ieee"
    assert_close(y, x @ rounded(w), 1e-5)


def test_a_recipe_of_three_types_gives_each_layer_its_own(tmp_path):
    # Powers of two, so that no sum is rounded before the bfloat16 layer.
    scales = LayerScales(*(np.full(n, x, FLOAT32) for n, x in [(WIDTH, 2**-5), (WIDTH, 128), (96, 2**-13), (96, 0)]))
    path, x = paddle_dense(tmp_path / "dense.pdmodel"), normal(5, WIDTH)
    model = oarlock.load(path, device="cuda", precision=Precision("bf16", frozenset("b"), {"a": scales}))
    ops = model.dry_run([x]).ops
    assert [op.kernel for op in ops] == ["chain", "matmul_ieee", "matmul_bf16", "matmul_ieee"]

    wa, wb, wy = (model.scope[name] for name in ("wa", "wb", "wy"))
    sums = np.rint(x * 2**5).clip(-128, 127) @ np.rint(wa * 2**8).clip(-127, 127) * 2**-13
    assert_close(model.predict([x])[0], np.maximum(rounded(np.maximum(sums, 0)) @ rounded(wb), 0) @ wy, 1e-5)
