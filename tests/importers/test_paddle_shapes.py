"""Sizes that are free or fed: what they cost, and the codes and quirks that they may hold."""

import itertools

import numpy as np
import pytest

import oarlock
from oarlock import FormatError, InputError
from oarlock.importers import open_source
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.dims import Symbol
from oarlock.ir.types import TensorType
from oarlock.passes.prune import prune
from tests.importers.paddle_programs import op, program_desc, variable

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def program(ops, rank=3, version=2_006_002, **fed):
    """Reads "x", whose sizes are all free, and the int32 vectors that `fed` gives lengths for. Fetches "y"."""
    inputs = [variable("x", (-1,) * rank), *(variable(name, (length,), "int32") for name, length in fed.items())]
    feeds = [op("feed", {}, {"Out": each["name"]}, col=n) for n, each in enumerate(inputs)]
    made = {name for each in ops for slot in each["outputs"] for name in slot["variables"]}
    variables = [*inputs, *(variable(name, ()) for name in made)]
    return program_desc((variables, [*feeds, *ops, op("fetch", {"X": "y"}, {}, col=0)]), version=version)


def runner(*arguments, **options):
    model = oarlock.load(program(*arguments, **options), device="reference")
    return lambda x, *vectors: model.predict([x, *(np.array(vector, np.int32) for vector in vectors)])[0]


def op_names(data):
    """Of the graph for free sizes. This raises if there is no one graph for them all."""
    source, g = open_source(data), GraphBuilder()
    inputs = {
        spec.name: g.parameter(TensorType(spec.dtype, tuple(size or Symbol(of_input=True) for size in spec.shape)))
        for spec in source.inputs
    }
    return {node.op.name for node in prune(g.finish(source.lower(g, inputs.__getitem__, None).fetched)).nodes}


def test_shape_arithmetic_leaves_nothing_for_run_time():
    ops = [
        op("shape", {"Input": "x"}, {"Out": "sizes"}),
        op("slice", {"Input": "sizes"}, {"Out": "last"}, axes=[0], starts=[-1], ends=[99]),
        op("fill_constant", {}, {"Out": "rest"}, shape=[1], dtype=2, value=-1.0),
        op("reshape2", {"X": "x", "ShapeTensor": "last rest"}, {"Out": "y"}),
    ]
    assert op_names(program(ops)) == {"Reshape"}
    assert runner(ops)(X).shape == (4, 6)


def test_an_index_that_is_fed_stays_a_tensor():
    bounds = {"StartsTensorList": "i", "EndsTensorList": "i"}
    ops = [
        op("slice", {"Input": "x", **bounds}, {"Out": "row"}, axes=[1], decrease_axis=[1]),
        op("scale", {"X": "row"}, {"Out": "negated"}, scale=-1.0),
        op("set_value", {"Input": "x", "ValueTensor": "negated", **bounds}, {"Out": "y"}, axes=[1], decrease_axes=[1]),
    ]
    assert "ReadSizes" not in op_names(program(ops, i=1))
    run = runner(ops, i=1)
    np.testing.assert_array_equal(run(X, [-2]), X * np.array([[1], [-1], [1]]))
    with pytest.raises(InputError, match="index 3 is out of range"):
        run(X, [3])


@pytest.mark.parametrize("fed, shape", [([4, 6], (4, 6)), ([0, -1], (2, 12)), ([-1, 0], (8, 3))])
def test_a_fed_shape_may_hold_codes(fed, shape):
    assert runner([op("reshape2", {"X": "x", "Shape": "s"}, {"Out": "y"})], s=2)(X, fed).shape == shape


def strided(version):
    slots = {"Input": "x", "StartsTensor": "a", "EndsTensor": "b", "StridesTensor": "c"}
    run = runner([op("strided_slice", slots, {"Out": "y"}, axes=[0])], 1, version, a=1, b=1, c=1)
    return lambda *bounds: run(np.arange(5, dtype=np.float32), *([bound] for bound in bounds)).tolist()


def test_paddle_3_slices_as_python_does():
    run = strided(3_002_002)
    for start, stop, step in itertools.product([-7, -2, 0, 3, 9], [-7, -1, 0, 4, 9], [-2, -1, 1, 3]):
        assert run(start, stop, step) == list(range(5))[start:stop:step]
    with pytest.raises(InputError, match="step cannot be 0"):
        run(0, 5, 0)


@pytest.mark.parametrize("stop, wanted", [(-1, [4, 2, 0]), (-3, [4]), (-6, [4, 2]), (0, [4, 2])])
def test_paddle_2_runs_back_through_the_first_element_only_to_minus_one(stop, wanted):
    assert strided(2_006_002)(-1, stop, -2) == wanted


@pytest.mark.parametrize("axes", [[1], [1, 2], []])
@pytest.mark.parametrize("shape", [(2, 1, 1), (2, 3, 1), (1, 1, 4), (2, 3, 4)])
def test_squeeze_keeps_free_axes_that_turn_out_longer(axes, shape):
    kept = tuple(size for axis, size in enumerate(shape) if size != 1 or (axes and axis not in axes))
    run = runner([op("squeeze2", {"X": "x"}, {"Out": "y"}, axes=axes)])
    assert run(np.zeros(shape, np.float32)).shape == kept


def test_squeezing_a_pooled_height_needs_one_plan():
    ops = [
        op("strided_slice", {"Input": "x"}, {"Out": "pooled"}, axes=[1], starts=[0], ends=[2**31 - 1], strides=[3]),
        op("squeeze2", {"X": "pooled"}, {"Out": "y"}, axes=[1]),
    ]
    assert op_names(program(ops)) == {"Slice", "Reshape"}
    np.testing.assert_array_equal(runner(ops)(X), X[:, 0])


def test_parts_must_use_up_a_free_axis():
    run = runner([op("split", {"X": "x"}, {"Out": "y z"}, axis=1, num=2)])
    assert run(X[:, :2]).shape == (2, 1, 4)
    with pytest.raises(InputError, match="split"):
        run(X)


def test_a_count_of_parts_is_checked_before_they_are_made():
    with pytest.raises((FormatError, InputError), match="the file expects 2"):
        runner([op("split", {"X": "x"}, {"Out": "y z"}, num=2**31 - 1)])(X)


@pytest.mark.parametrize(
    "version, axes, wanted",
    [
        (2_006_002, 2, [1, 2, 3, 3]),
        (2_006_002, 3, [0, 2, 3, 0]),
        (3_002_002, 2, [1, 1, 3, 3]),
        (3_002_002, 3, [1, 1, 3, 3]),
    ],
)
def test_nearest_sampling_rounds_as_the_producer_did(version, axes, wanted):
    grid = np.zeros((1, *[1] * (axes - 1), 4, axes), np.float32)
    grid[..., 0] = -1.25, -0.5, 0.5, 1.25  # A quarter of a pixel outside, and halfway between pixels.
    image = np.array([1, 2, 3], np.float32).reshape(*[1] * (axes + 1), 3)
    ops = [
        op("feed", {}, {"Out": "x"}, col=0),
        op("feed", {}, {"Out": "grid"}, col=1),
        op("grid_sampler", {"X": "x", "Grid": "grid"}, {"Output": "y"}, mode=b"nearest"),
        op("fetch", {"X": "y"}, {}, col=0),
    ]
    variables = [variable("x", image.shape), variable("grid", grid.shape), variable("y", ())]
    model = oarlock.load(program_desc((variables, ops), version=version), device="reference")
    assert model.predict([image, grid])[0].ravel().tolist() == wanted
