import numpy as np

from oarlock.ir.ops.movement import UpdateSlice
from oarlock.passes.in_place import update_in_place
from tests.passes.cases.hoisting import repeated
from tests.passes.harness import N, case

COUNT = np.array(3, np.int64)


@case(update_in_place, COUNT, (N, 2))
def appended_to(g, count, x):
    """
    input %0: i64[]
    input %1: f32[n0,2]
    %2: bool[] = gt(%0, 0)
    %3: i64[], %4: f32[n0,d0] = while(%2, %0, %1) {
      input %5: i64[]
      input %6: f32[n0,d0]
      %7: i64[] = sub(%5, 1)
      %8: bool[] = gt(%7, 0)
      %9: f32[n0,1] = reduce(%6) kind=sum axes=[1]
      %10: f32[n0,d0+1] = concat(%6, %9) axis=1
      return %8, %7, %10
    }
    return %4
    ->
    input %0: i64[]
    input %1: f32[n0,2]
    %2: bool[] = gt(%0, 0)
    %3: i64[], %4: f32[n0,d0] = while(%2, %0, %1) {
      input %5: i64[]
      input %6: f32[n0,d1]
      %7: i64[] = sub(%5, 1)
      %8: bool[] = gt(%7, 0)
      %9: f32[n0,d0] = slice(%6) starts=[0,0] sizes=[n0,d0] steps=[1,1]
      %10: f32[n0,1] = reduce(%9) kind=sum axes=[1]
      overwrite(%6, %10) starts=[0,d0] sizes=[n0,1] steps=[1,1]
      return %8, %7, %6
    }
    return %4
    """
    return repeated(g, count, x, lambda g, x: g.concat([x, g.reduce("sum", x, [1], keep=True)], 1))


@case(update_in_place, COUNT, (4,), (2,))
def updated(g, count, x, part):
    """
    input %0: i64[]
    input %1: f32[4]
    input %2: f32[2]
    %3: bool[] = gt(%0, 0)
    %4: i64[], %5: f32[4] = while(%3, %0, %1, %2) {
      input %6: i64[]
      input %7: f32[4]
      input %8: f32[2]
      %9: i64[] = sub(%6, 1)
      %10: bool[] = gt(%9, 0)
      %11: f32[4] = update_slice(%7, %8) starts=[1] steps=[1]
      return %10, %9, %11
    }
    return %5
    ->
    input %0: i64[]
    input %1: f32[4]
    input %2: f32[2]
    %3: bool[] = gt(%0, 0)
    %4: i64[], %5: f32[4] = while(%3, %0, %1, %2) {
      input %6: i64[]
      input %7: f32[4]
      input %8: f32[2]
      %9: i64[] = sub(%6, 1)
      %10: bool[] = gt(%9, 0)
      overwrite(%7, %8) starts=[1] sizes=[2] steps=[1]
      return %10, %9, %7
    }
    return %5
    """
    return repeated(g, count, x, lambda g, x: g.apply(UpdateSlice((1,), (1,)), x, part))


@case(update_in_place, COUNT, (4,))
def updated_from_itself(g, count, x):
    """
    input %0: i64[]
    input %1: f32[4]
    %2: bool[] = gt(%0, 0)
    %3: i64[], %4: f32[4] = while(%2, %0, %1) {
      input %5: i64[]
      input %6: f32[4]
      %7: i64[] = sub(%5, 1)
      %8: bool[] = gt(%7, 0)
      %9: f32[2] = slice(%6) starts=[0] sizes=[2] steps=[1]
      %10: f32[4] = update_slice(%6, %9) starts=[1] steps=[1]
      return %8, %7, %10
    }
    return %4
    """
    return repeated(g, count, x, lambda g, x: g.apply(UpdateSlice((1,), (1,)), x, g.slice(x, {0: (0, 2, 1)})))


@case(update_in_place, COUNT, (3, 2), (3, 1), np.array([2, 0, 0]))
def beams(g, count, x, token, order):
    """
    input %0: i64[]
    input %1: f32[3,2]
    input %2: f32[3,1]
    input %3: i64[3]
    %4: bool[] = gt(%0, 0)
    %5: i64[], %6: f32[3,d0] = while(%4, %0, %1, %2, %3) {
      input %7: i64[]
      input %8: f32[3,d0]
      input %9: f32[3,1]
      input %10: i64[3]
      %11: i64[] = sub(%7, 1)
      %12: bool[] = gt(%11, 0)
      %13: f32[3,d0+1] = concat(%8, %9) axis=1
      %14: f32[3,d0+1] = gather(%13, %10) axis=0
      return %12, %11, %14
    }
    return %6
    ->
    input %0: i64[]
    input %1: f32[3,2]
    input %2: f32[3,1]
    input %3: i64[3]
    %4: bool[] = gt(%0, 0)
    %5: i64[3] = iota() length=3
    %6: i64[3,1] = reshape(%5) shape=[3,1]
    %7: i64[3,2] = broadcast(%6) shape=[3,2]
    %8: i64[], %9: f32[3,d0], %10: i64[3,d0] = while(%4, %0, %1, %7, %2, %3) {
      input %11: i64[]
      input %12: f32[3,d1]
      input %13: i64[3,d2]
      input %14: f32[3,1]
      input %15: i64[3]
      %16: i64[] = sub(%11, 1)
      %17: bool[] = gt(%16, 0)
      overwrite(%12, %14) starts=[0,d0] sizes=[3,1] steps=[1,1]
      %18: i64[3] = iota() length=3
      %19: i64[3,1] = reshape(%18) shape=[3,1]
      %20: i64[3,1] = broadcast(%19) shape=[3,1]
      overwrite(%13, %20) starts=[0,d0] sizes=[3,1] steps=[1,1]
      reorder(%12, %15, %13) axis=1 length=d0+1 wraps=True
      return %17, %16, %12, %13
    }
    return %9
    """
    return repeated(g, count, x, lambda g, x: g.gather(g.concat([x, token], 1), order, 0))
