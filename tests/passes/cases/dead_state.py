import numpy as np

from oarlock.ir import flow
from oarlock.passes.dead_state import drop_dead_state
from tests.passes.harness import N, case

COUNT = np.array(3, np.int64)


def loop_of(g, count, state, turn):
    def body(region, values):
        left = region.sub(values[0], 1)
        return region.elementwise("gt", left, 0), [left, *turn(region, *values[1:])]

    return flow.loop(g, g.elementwise("gt", count, 0), [count, *state], body)[1:]


@case(drop_dead_state, COUNT, (N,), (N,))
def state_that_only_feeds_itself(g, count, x, unused):
    """
    input %0: i64[]
    input %1: f32[n0]
    input %2: f32[n0]
    %3: bool[] = gt(%0, 0)
    %4: i64[], %5: f32[n0], %6: f32[n0], %7: f32[d0] = while(%3, %0, %1, %1, %1, %2) {
      input %8: i64[]
      input %9: f32[n0]
      input %10: f32[n0]
      input %11: f32[d0]
      input %12: f32[n0]
      %13: i64[] = sub(%8, 1)
      %14: bool[] = gt(%13, 0)
      %15: f32[n0] = add(%9, %10)
      %16: f32[n0] = mul(%10, 2.0)
      %17: f32[d0+n0] = concat(%11, %12) axis=0
      return %14, %13, %15, %16, %17
    }
    return %5
    ->
    input %0: i64[]
    input %1: f32[n0]
    input %2: f32[n0]
    %3: bool[] = gt(%0, 0)
    %4: i64[], %5: f32[n0], %6: f32[n0] = while(%3, %0, %1, %1) {
      input %7: i64[]
      input %8: f32[n0]
      input %9: f32[n0]
      %10: i64[] = sub(%7, 1)
      %11: bool[] = gt(%10, 0)
      %12: f32[n0] = add(%8, %9)
      %13: f32[n0] = mul(%9, 2.0)
      return %11, %10, %12, %13
    }
    return %5
    """
    return loop_of(g, count, [x, x, x], lambda g, a, b, c: [g.add(a, b), g.mul(b, 2), g.concat([c, unused], 0)])[0]


@case(drop_dead_state, COUNT, (N,))
def state_whose_size_is_read(g, count, x):
    """
    input %0: i64[]
    input %1: f32[n0]
    %2: bool[] = gt(%0, 0)
    %3: i64[], %4: i64[], %5: f32[d0] = while(%2, %0, %0, %1) {
      input %6: i64[]
      input %7: i64[]
      input %8: f32[d0]
      %9: i64[] = sub(%6, 1)
      %10: bool[] = gt(%9, 0)
      %11: i64[] = size_tensor() elements=[d0] shape=[] dtype=i64
      %12: i64[] = add(%7, %11)
      %13: f32[2*d0] = concat(%8, %8) axis=0
      return %10, %9, %12, %13
    }
    return %4
    """

    def turn(g, total, grown):
        return g.add(total, g.size_tensor(grown.shape[0])), g.concat([grown, grown], 0)

    return loop_of(g, count, [count, x], turn)[0]


@case(drop_dead_state, np.array(True), (N,), (N,))
def a_result_of_a_branch(g, condition, x, y):
    """
    input %0: bool[]
    input %1: f32[n0]
    input %2: f32[n0]
    %3: f32[n0], %4: f32[n0] = if(%0, %1, %2) {
      input %5: f32[n0]
      input %6: f32[n0]
      %7: f32[n0] = add(%5, 1.0)
      %8: f32[n0] = add(%6, 1.0)
      return %7, %8
    } else {
      input %9: f32[n0]
      input %10: f32[n0]
      return %9, %10
    }
    return %3
    ->
    input %0: bool[]
    input %1: f32[n0]
    input %2: f32[n0]
    %3: f32[n0] = if(%0, %1) {
      input %4: f32[n0]
      %5: f32[n0] = add(%4, 1.0)
      return %5
    } else {
      input %6: f32[n0]
      return %6
    }
    return %3
    """
    return flow.branch(g, condition, lambda g: [g.add(x, 1), g.add(y, 1)], lambda g: [x, y])[0]
