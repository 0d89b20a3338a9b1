import numpy as np

from oarlock.ir import flow
from oarlock.passes.hoisting import hoist
from tests.passes.harness import N, case


def repeated(g, count, x, change):
    def body(region, state):
        left = region.sub(state[0], 1)
        return region.elementwise("gt", left, 0), [left, change(region, state[1])]

    return flow.loop(g, g.elementwise("gt", count, 0), [count, x], body)[1]


@case(hoist, np.array(3, np.int64), (N, 4), (N, 5), (5, 4))
def a_product_of_outer_values(g, count, x, memory, w):
    """
    input %0: i64[]
    input %1: f32[n0,4]
    input %2: f32[n0,5]
    input %3: f32[5,4]
    %4: bool[] = gt(%0, 0)
    %5: i64[], %6: f32[n0,4] = while(%4, %0, %1, %2, %3) {
      input %7: i64[]
      input %8: f32[n0,4]
      input %9: f32[n0,5]
      input %10: f32[5,4]
      %11: i64[] = sub(%7, 1)
      %12: bool[] = gt(%11, 0)
      %13: f32[n0,4] = matmul(%9, %10)
      %14: f32[n0,4] = add(%8, %13)
      return %12, %11, %14
    }
    return %6
    ->
    input %0: i64[]
    input %1: f32[n0,4]
    input %2: f32[n0,5]
    input %3: f32[5,4]
    %4: bool[] = gt(%0, 0)
    %5: f32[n0,4] = matmul(%2, %3)
    %6: i64[], %7: f32[n0,4] = while(%4, %0, %1, %5) {
      input %8: i64[]
      input %9: f32[n0,4]
      input %10: f32[n0,4]
      %11: i64[] = sub(%8, 1)
      %12: bool[] = gt(%11, 0)
      %13: f32[n0,4] = add(%9, %10)
      return %12, %11, %13
    }
    return %7
    """
    return repeated(g, count, x, lambda region, y: region.add(y, region.matmul(memory, w)))


@case(hoist, np.array(0, np.int64), (2,), (4,), np.array([7, 7], np.int64))
def a_lookup_that_could_fail(g, count, x, table, indices):
    """
    input %0: i64[]
    input %1: f32[2]
    input %2: f32[4]
    input %3: i64[2]
    %4: bool[] = gt(%0, 0)
    %5: i64[], %6: f32[2] = while(%4, %0, %1, %2, %3) {
      input %7: i64[]
      input %8: f32[2]
      input %9: f32[4]
      input %10: i64[2]
      %11: i64[] = sub(%7, 1)
      %12: bool[] = gt(%11, 0)
      %13: f32[2] = gather(%9, %10) axis=0
      %14: f32[2] = add(%8, %13)
      return %12, %11, %14
    }
    return %6
    """
    return repeated(g, count, x, lambda region, y: region.add(y, region.gather(table, indices, 0)))
