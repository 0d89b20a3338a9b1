import numpy as np

from oarlock.ir import flow
from oarlock.ir.ops.control import Check
from oarlock.passes.prune import prune
from tests.passes.harness import N, case


@case(prune, (N,), np.array(True))
def unread_results_go_at_every_depth(g, x, flag):
    """
    input %0: f32[n0]
    input %1: bool[]
    %2: f32[n0] = exp(%0)
    %3: f32[n0] = tanh(%2)
    %4: f32[n0] = if(%1, %0) {
      input %5: f32[n0]
      %6: f32[n0] = sin(%5)
      %7: f32[n0] = neg(%5)
      return %7
    } else {
      input %8: f32[n0]
      return %8
    }
    return %4
    ->
    input %0: f32[n0]
    input %1: bool[]
    %2: f32[n0] = if(%1, %0) {
      input %3: f32[n0]
      %4: f32[n0] = neg(%3)
      return %4
    } else {
      input %5: f32[n0]
      return %5
    }
    return %2
    """

    def wasteful(region):
        region.elementwise("sin", x)
        return [region.elementwise("neg", x)]

    g.elementwise("tanh", g.elementwise("exp", x))
    return flow.branch(g, flag, wasteful, lambda region: [x])


@case(prune, (N,), np.array([2], np.int64))
def checks_and_sizes_that_are_used_stay(g, x, count):
    """
    input %0: f32[n0]
    input %1: i64[1]
    %2: bool[1] = ge(%1, 0)
    check(%2) message='the count is negative'
    read_sizes(%1) symbols=[d0]
    %3: f32[d0] = slice(%0) starts=[0] sizes=[d0] steps=[1]
    return %3
    """
    g.emit(Check("the count is negative"), [g.elementwise("ge", count, 0)])
    return g.narrow(x, 0, 0, *g.sizes(count))
