"""Programs saved by Paddle give the outputs that Paddle computed."""

import pytest

import oarlock
from oarlock.importers import open_source
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.dims import Symbol
from oarlock.ir.types import TensorType
from tests.importers.paddle_programs import RECORDED


@pytest.mark.parametrize("name", RECORDED)
def test_outputs_match_paddle(name):
    case = RECORDED[name]
    case.check(oarlock.load(case.program, case.params, device="reference"))


@pytest.mark.parametrize("name", RECORDED)
def test_inference_needs_no_fixed_sizes_and_writes_no_state(name):
    source, g = open_source(RECORDED[name].program, RECORDED[name].params), GraphBuilder()
    values = {name: g.stored(weight) for name, weight in source.weights.items()}
    for declared in source.inputs:
        shape = tuple(Symbol(of_input=True) if size is None else size for size in declared.shape)
        values[declared.name] = g.parameter(TensorType(declared.dtype, shape))

    lowered = source.lower(g, values.__getitem__, None)

    assert len(lowered.fetched) == len(source.outputs)
    assert not source.written
