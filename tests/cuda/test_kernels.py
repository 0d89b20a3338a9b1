"""The shared kernel cases, on the GPU's kernels.

The interpreter is slow, so by default only an even sample of each case's parameters is run. OARLOCK_TEST_ALL=1 or
OARLOCK_TEST_GPU=1 runs them all.
"""

import itertools
import os

import numpy as np
import pytest

from oarlock.ir.ops.indexing import ScatterND
from oarlock.ir.ops.reduction import ArgReduce, Normalize, Softmax
from oarlock.ir.ops.sizes import Iota
from tests.cuda import networks
from tests.kernels import test_fused_layers as fused
from tests.kernels import test_gradients as gradients
from tests.kernels import test_indexing as indexing
from tests.kernels import test_movement as movement
from tests.kernels import test_pointwise as pointwise
from tests.kernels import test_products as products
from tests.kernels import test_quantised as quantised
from tests.kernels import test_reductions as reductions
from tests.kernels import test_sampling as sampling

RUNS_ALL = os.environ.get("OARLOCK_TEST_ALL") or os.environ.get("OARLOCK_TEST_GPU")

SHARED = {  # Each case, and how many of its parameter sets are in the sample.
    products.test_matmul: 7,
    products.test_batched_and_transposed_matmul: 5,
    products.test_epilogue_operands_of_every_shape: 6,
    products.test_epilogue_operand_that_turns_out_larger_than_the_product: 1,
    products.test_conv: 5,
    products.test_transposed_conv: 3,
    products.test_stacked_transposed_convs_shuffle_only_at_the_end: 1,
    fused.test_attention: 3,
    fused.test_attention_that_clears_the_queries_that_see_no_key: 1,
    fused.test_spelled_out_layer_norm: 1,
    pointwise.test_function: 1000,
    pointwise.test_casts: 3,
    pointwise.test_broadcasting: 3,
    reductions.test_reduce: 7,
    reductions.test_reduce_other_numbers: 3,
    reductions.test_reduce_nothing_and_nan: 1,
    reductions.test_softmax: 4,
    reductions.test_softmax_factors: 3,
    reductions.test_normalize_keeps_its_precision_far_from_zero: 2,
    sampling.test_pool: 4,
    sampling.test_adaptive_pool: 2,
    sampling.test_resize: 3,
    movement.test_every_transpose: 1,
    movement.test_random_chains_of_views: 4,
    movement.test_pad: 2,
    movement.test_update_slice: 1,
    movement.test_parts_are_made_inside_their_concatenation: 2,
    indexing.test_gather_along_each_axis: 2,
    indexing.test_gather_moves_any_dtype: 2,
    indexing.test_coordinates: 2,
    indexing.test_elements: 2,
    indexing.test_an_index_out_of_range_is_an_error: 7,
    indexing.test_no_wrapping_and_nothing_to_pick: 4,
    gradients.test_filter_gradient: 3,
    gradients.test_pool_gradient: 2,
    gradients.test_uneven_resampling_gradient: 2,
    gradients.test_random_numbers_are_exactly_the_reference: 3,
    quantised.test_rounding_and_limits: 10,
    quantised.test_dequantize_by_channel: 4,
    quantised.test_matmul: 3,
    quantised.test_sums_of_the_largest_bytes_do_not_saturate: 2,
    quantised.test_conv: 4,
    quantised.test_pool: 3,
    quantised.test_residual_blocks: 1,
}


def parameter_sets(case):
    choices = []
    for mark in getattr(case, "pytestmark", []):
        names = mark.args[0].split(", ")
        choices.append([dict(zip(names, values if names[1:] else [values])) for values in mark.args[1]])
    sets = [{k: v for choice in chosen for k, v in choice.items()} for chosen in itertools.product(*choices)]
    return [x for x in sets if x.get("name") != "pow" or x["dtype"].kind == "f"]  # The next device's.


def sample(cases):
    for case, count in cases.items():
        sets = parameter_sets(case)
        name = f"{case.__module__}.{case.__name__}".removeprefix("tests.kernels.").replace("test_", "")
        for n, parameters in enumerate(sets):
            if RUNS_ALL or (n * count + count // 2) % len(sets) < count:
                yield pytest.param(case, parameters, id=f"{name}-{n}")


@pytest.mark.parametrize("case, parameters", list(sample(SHARED)))
def test_shared_case(bench, case, parameters):
    case(bench, **parameters)


@pytest.mark.parametrize(
    "case, parameters", list(sample({products.test_matmul: 3, products.test_conv: 2, fused.test_attention: 2}))
)
def test_shared_case_in_16_bits(narrow, case, parameters):
    case(narrow, **parameters)


@pytest.mark.parametrize("network", [networks.convolutions, networks.transformer, networks.largest_tiles])
def test_networks_in_16_bits(narrow, network):
    build, arrays = network()
    narrow.check(build, *arrays)


def test_a_dense_layer_at_batch_one_is_split_along_its_depth(bench):
    w, bias = bench.normal(530, 40), bench.normal(40)
    (op,) = bench.check(lambda g, x: g.add(g.matmul(x, g.constant(w)), g.constant(bias)), bench.normal(1, 530))
    assert op.kernel == "matmul_ieee, add_parts"


def test_heads_wider_than_a_tile(bench):
    def build(g, queries, keys, values):
        return g.matmul(g.apply(Softmax(3), g.mul(g.matmul(queries, keys), 0.1)), values)

    (op,) = bench.check(build, bench.normal(1, 1, 3, 150), bench.normal(1, 1, 150, 5), bench.normal(1, 1, 5, 130))
    assert op.name == "Attention"


@pytest.mark.parametrize("op", [Softmax(1), Normalize((1,), 1e-5)], ids=str)
@pytest.mark.parametrize("length, free", [(4200, []), (70, [(0, 1)])])
def test_rows_that_are_long_or_of_any_length(bench, op, length, free):
    bench.check(lambda g, x: g.apply(op, x), bench.normal(2, length), free=free)


@pytest.mark.parametrize("dtype", ["float32", "int8", "bool"])
def test_arg_reduce_finds_the_first_best(bench, dtype):
    x = bench.normal(3, 40, 5).round().astype(dtype)
    if dtype == "float32":
        x[0, 7:9, 2], x[1] = np.nan, -np.inf
    bench.check(lambda g, x: [g.apply(ArgReduce("max", 1), x), g.apply(ArgReduce("min", 2), x)], x)


def test_counting_up_to_a_free_size(bench):
    def build(g, x):
        return g.add(x, g.cast(g.apply(Iota(x.shape[0])), "float32"))

    bench.check(build, bench.normal(300), free=[(0, 0)])


def test_vectors_and_scalars(bench):
    def build(g, x, s, i):
        rows = g.add(g.apply(Softmax(0), x), s), g.mul(g.apply(Normalize((0,), 1e-5), x), g.constant(np.ones(5, "f")))
        picked = g.gather(x, i, 0), g.apply(ScatterND("add"), x, g.reshape(i, (1,)), s)
        return *rows, *picked, g.where(g.elementwise("lt", s, 0), x, 1), g.mul(s, s), g.reduce("max", x, [0])

    bench.check(build, bench.normal(5), bench.normal(), np.array(-2))
