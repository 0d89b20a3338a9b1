import numpy as np

from oarlock.ir.ops.linear import Conv
from oarlock.ir.ops.pooling import AdaptivePool, Pool
from oarlock.ir.ops.reduction import Normalize, Softmax
from oarlock.passes import decompose
from tests.passes.harness import N, case, floats

NO_PADS = ((0, 0), (0, 0))


@case(decompose.compute_halves_as_floats, np.float16([0.1, 2.3, -4.5]))
def every_float_result_is_rounded(g, x):
    """
    input %0: f16[3]
    %1: f16[3] = mul(%0, %0)
    %2: bool[3] = gt(%1, 1.0)
    return %1, %2
    ->
    input %0: f16[3]
    %1: f32[3] = cast(%0) dtype=f32
    %2: f32[3] = mul(%1, %1)
    %3: f16[3] = cast(%2) dtype=f16
    %4: f32[3] = cast(%3) dtype=f32
    %5: bool[3] = gt(%4, 1.0)
    return %3, %5
    """
    y = g.mul(x, x)
    return y, g.elementwise("gt", y, 1)


@case(decompose.global_pool_as_reduce, (N, 4, 5, 2))
def adaptive_and_with_one_window(g, x):
    """
    input %0: f32[n0,4,5,2]
    %1: f32[n0,1,1,2] = adaptive_pool(%0) kind=mean size=[1,1]
    %2: f32[n0,1,1,2] = pool(%0) strides=[1,1] dilations=[1,1] pads=[[0,0],[0,0]] kind=mean window=[4,5] size=[1,1]
    return %1, %2
    ->
    input %0: f32[n0,4,5,2]
    %1: f32[n0,1,1,2] = reduce(%0) kind=mean axes=[1,2]
    return %1, %1
    """
    return g.apply(AdaptivePool("mean", (1, 1)), x), g.apply(Pool((1, 1), (1, 1), NO_PADS, "mean", (4, 5), (1, 1)), x)


@case(decompose.global_pool_as_reduce, (N, 4, 5, 2))
def the_window_misses_a_column(g, x):
    """
    input %0: f32[n0,4,5,2]
    %1: f32[n0,1,1,2] = pool(%0) strides=[4,4] dilations=[1,1] pads=[[0,0],[0,0]] kind=mean window=[4,4] size=[1,1]
    return %1
    """
    return g.apply(Pool((4, 4), (1, 1), NO_PADS, "mean", (4, 4), (1, 1)), x)


@case(decompose.softmax_across_rows, (N, 4, 5))
def along_a_middle_axis(g, x):
    """
    input %0: f32[n0,4,5]
    %1: f32[n0,4,5] = softmax(%0) axis=1 log=True
    return %1
    ->
    input %0: f32[n0,4,5]
    %1: f32[n0,5,4] = transpose(%0) perm=[0,2,1]
    %2: f32[n0,5,4] = softmax(%1) axis=2 log=True
    %3: f32[n0,4,5] = transpose(%2) perm=[0,2,1]
    return %3
    """
    return g.apply(Softmax(1, log=True), x)


@case(decompose.normalize_across_rows, (N, 4, 5))
def trailing_axes_become_one(g, x):
    """
    input %0: f32[n0,4,5]
    %1: f32[n0,4,5] = normalize(%0) axes=[1,2] epsilon=0.125
    return %1
    ->
    input %0: f32[n0,4,5]
    %1: f32[n0,20] = reshape(%0) shape=[n0,20]
    %2: f32[n0,20] = normalize(%1) axes=[1] epsilon=0.125
    %3: f32[n0,4,5] = reshape(%2) shape=[n0,4,5]
    return %3
    """
    return g.apply(Normalize((1, 2), 0.125), x)


@case(decompose.normalize_across_rows, (N, 4, 5))
def other_axes_are_spelled_out(g, x):
    """
    input %0: f32[n0,4,5]
    %1: f32[n0,4,5] = normalize(%0) axes=[1] epsilon=0.125
    return %1
    ->
    input %0: f32[n0,4,5]
    %1: f32[n0,1,5] = reduce(%0) kind=mean axes=[1]
    %2: f32[n0,4,5] = sub(%0, %1)
    %3: f32[n0,4,5] = mul(%2, %2)
    %4: f32[n0,1,5] = reduce(%3) kind=mean axes=[1]
    %5: f32[n0,1,5] = add(%4, 0.125)
    %6: f32[n0,1,5] = sqrt(%5)
    %7: f32[n0,1,5] = div(1.0, %6)
    %8: f32[n0,4,5] = mul(%2, %7)
    return %8
    """
    return g.apply(Normalize((1,), 0.125), x)


@case(decompose.depthwise_in_plain_form, (N, 7, 2))
def one_spatial_axis(g, x):
    """
    input %0: f32[n0,7,2]
    const c0: f32[3,1,2] = [1.0,2.0,3.0,4.0,5.0,6.0]
    %1: f32[n0,4,2] = conv(%0, c0) strides=[2] dilations=[1] pads=[[1,1]] groups=2
    return %1
    ->
    input %0: f32[n0,7,2]
    %1: f32[n0,1,7,2] = reshape(%0) shape=[n0,1,7,2]
    const c0: f32[1,3,1,2] = [1.0,2.0,3.0,4.0,5.0,6.0]
    %2: f32[n0,1,4,2] = conv(%1, c0) strides=[1,2] dilations=[1,1] pads=[[0,0],[1,1]] groups=2
    %3: f32[n0,4,2] = reshape(%2) shape=[n0,4,2]
    return %3
    """
    return g.apply(Conv((2,), (1,), ((1, 1),), 2), x, floats(g, 3, 1, 2))


@case(decompose.depthwise_in_plain_form, (N, 4, 5, 2))
def several_filters_for_a_channel(g, x):
    """
    input %0: f32[n0,4,5,2]
    const c0: f32[3,3,1,6]
    %1: f32[n0,2,3,6] = conv(%0, c0) strides=[1,1] dilations=[1,1] pads=[[0,0],[0,0]] groups=2
    return %1
    ->
    input %0: f32[n0,4,5,2]
    %1: f32[n0,4,5,2,1] = reshape(%0) shape=[n0,4,5,2,1]
    %2: f32[n0,4,5,2,3] = broadcast(%1) shape=[n0,4,5,2,3]
    %3: f32[n0,4,5,6] = reshape(%2) shape=[n0,4,5,6]
    const c0: f32[3,3,1,6]
    %4: f32[n0,2,3,6] = conv(%3, c0) strides=[1,1] dilations=[1,1] pads=[[0,0],[0,0]] groups=6
    return %4
    """
    return g.apply(Conv((1, 1), (1, 1), NO_PADS, 2), x, floats(g, 3, 3, 1, 6))


@case(decompose.one_column_as_sum, (N, 32))
def long_rows(g, x):
    """
    input %0: f32[n0,32]
    const c0: f32[32,1]
    %1: f32[n0,1] = matmul(%0, c0)
    return %1
    ->
    input %0: f32[n0,32]
    const c0: f32[1,32]
    %1: f32[n0,32] = mul(%0, c0)
    %2: f32[n0,1] = reduce(%1) kind=sum axes=[1]
    return %2
    """
    return g.matmul(x, floats(g, 32, 1))


@case(decompose.one_column_as_sum, (4, N), (N, 1))
def rows_of_a_free_length(g, x, w):
    """
    input %0: f32[4,n0]
    input %1: f32[n0,1]
    %2: f32[4,1] = matmul(%0, %1)
    return %2
    ->
    input %0: f32[4,n0]
    input %1: f32[n0,1]
    %2: f32[n0] = reshape(%1) shape=[n0]
    %3: f32[1,n0] = reshape(%2) shape=[1,n0]
    %4: f32[4,n0] = mul(%0, %3)
    %5: f32[4,1] = reduce(%4) kind=sum axes=[1]
    return %5
    """
    return g.matmul(x, w)


@case(decompose.one_column_as_sum, (N, 31))
def short_rows(g, x):
    """
    input %0: f32[n0,31]
    const c0: f32[31,1]
    %1: f32[n0,1] = matmul(%0, c0)
    return %1
    """
    return g.matmul(x, floats(g, 31, 1))
