from oarlock.ir.ops.elementwise import Elementwise
from oarlock.ir.ops.reduction import ArgReduce, Normalize, Softmax
from oarlock.passes import layout
from tests.passes.harness import N, case, floats

IMAGE = (N, 4, 5, 2)


def channels_first(g, x):
    return g.move_axis(x, -1, 1)


@case(layout.merge_transposes, IMAGE)
def inverses_cancel_and_others_combine(g, x):
    """
    input %0: f32[n0,4,5,2]
    %1: f32[n0,2,4,5] = transpose(%0) perm=[0,3,1,2]
    %2: f32[n0,4,5,2] = transpose(%1) perm=[0,2,3,1]
    %3: f32[2,n0,4,5] = transpose(%1) perm=[1,0,2,3]
    return %2, %3
    ->
    input %0: f32[n0,4,5,2]
    %1: f32[2,n0,4,5] = transpose(%0) perm=[3,0,1,2]
    return %0, %1
    """
    y = channels_first(g, x)
    return g.move_axis(y, 1, -1), g.transpose(y, (1, 0, 2, 3))


@case(layout.sink_through_operands, IMAGE, needs=[layout.merge_transposes])
def a_constant_takes_the_inverse(g, x):
    """
    input %0: f32[n0,4,5,2]
    %1: f32[n0,2,4,5] = transpose(%0) perm=[0,3,1,2]
    const c0: f32[1,2,1,1] = [1.0,2.0]
    %2: f32[n0,2,4,5] = mul(%1, c0)
    return %2
    ->
    input %0: f32[n0,4,5,2]
    const c0: f32[1,1,1,2] = [1.0,2.0]
    %1: f32[n0,4,5,2] = mul(%0, c0)
    %2: f32[n0,2,4,5] = transpose(%1) perm=[0,3,1,2]
    return %2
    """
    return g.mul(channels_first(g, x), floats(g, 2, 1, 1))


@case(layout.sink_through_operands, IMAGE, IMAGE, needs=[layout.merge_transposes])
def concat_changes_its_axis(g, a, b):
    """
    input %0: f32[n0,4,5,2]
    input %1: f32[n0,4,5,2]
    %2: f32[n0,2,4,5] = transpose(%0) perm=[0,3,1,2]
    %3: f32[n0,2,4,5] = transpose(%1) perm=[0,3,1,2]
    %4: f32[n0,4,4,5] = concat(%2, %3) axis=1
    return %4
    ->
    input %0: f32[n0,4,5,2]
    input %1: f32[n0,4,5,2]
    %2: f32[n0,4,5,4] = concat(%0, %1) axis=3
    %3: f32[n0,4,4,5] = transpose(%2) perm=[0,3,1,2]
    return %3
    """
    return g.concat([channels_first(g, a), channels_first(g, b)], 1)


@case(layout.sink_through_operands, (4, 5), (5, 4))
def the_other_operand_would_have_to_move(g, a, b):
    """
    input %0: f32[4,5]
    input %1: f32[5,4]
    %2: f32[5,4] = transpose(%0) perm=[1,0]
    %3: f32[5,4] = add(%2, %1)
    return %3
    """
    return g.add(g.transpose(a, (1, 0)), b)


@case(layout.sink_through_axes, IMAGE)
def movement(g, x):
    """
    input %0: f32[n0,4,5,2]
    %1: f32[n0,2,4,5] = transpose(%0) perm=[0,3,1,2]
    %2: f32[n0,1,4,5] = slice(%1) starts=[0,1,0,0] sizes=[n0,1,4,5] steps=[1,1,1,1]
    %3: f32[n0,1,7,5] = pad(%2, 0.0) pads=[[0,0],[0,0],[1,2],[0,0]]
    %4: f32[n0,6,7,5] = broadcast(%3) shape=[n0,6,7,5]
    return %4
    ->
    input %0: f32[n0,4,5,2]
    %1: f32[n0,4,5,1] = slice(%0) starts=[0,0,0,1] sizes=[n0,4,5,1] steps=[1,1,1,1]
    %2: f32[n0,7,5,1] = pad(%1, 0.0) pads=[[0,0],[1,2],[0,0],[0,0]]
    %3: f32[n0,7,5,6] = broadcast(%2) shape=[n0,7,5,6]
    %4: f32[n0,6,7,5] = transpose(%3) perm=[0,3,1,2]
    return %4
    """
    y = g.pad(g.narrow(channels_first(g, x), 1, 1, 1), [(0, 0), (0, 0), (1, 2), (0, 0)])
    return g.broadcast(y, (N, 6, 7, 5))


@case(layout.sink_through_axes, IMAGE)
def arithmetic_along_axes(g, x):
    """
    input %0: f32[n0,4,5,2]
    %1: f32[n0,2,4,5] = transpose(%0) perm=[0,3,1,2]
    %2: f32[n0,2,4,5] = softmax(%1) axis=1
    %3: f32[n0,2,4,5] = normalize(%2) axes=[2,3] epsilon=1e-05
    %4: f32[n0,2,1,5] = reduce(%3) kind=sum axes=[2]
    %5: i64[n0,1,1,5] = arg_reduce(%4) kind=max axis=1
    return %5
    ->
    input %0: f32[n0,4,5,2]
    %1: f32[n0,4,5,2] = softmax(%0) axis=3
    %2: f32[n0,4,5,2] = normalize(%1) axes=[1,2] epsilon=1e-05
    %3: f32[n0,1,5,2] = reduce(%2) kind=sum axes=[1]
    %4: i64[n0,1,5,1] = arg_reduce(%3) kind=max axis=3
    %5: i64[n0,1,1,5] = transpose(%4) perm=[0,3,1,2]
    return %5
    """
    y = g.apply(Normalize((2, 3), 1e-5), g.apply(Softmax(1), channels_first(g, x)))
    return g.apply(ArgReduce("max", 1), g.reduce("sum", y, [2], keep=True))


@case(layout.sink_through_axes, (4, 5))
def rows_stay_rows(g, x):
    """
    input %0: f32[4,5]
    %1: f32[5,4] = transpose(%0) perm=[1,0]
    %2: f32[5,4] = softmax(%1) axis=1
    %3: f32[5,4] = normalize(%1) axes=[1] epsilon=1e-05
    return %2, %3
    """
    y = g.transpose(x, (1, 0))
    return g.apply(Softmax(1), y), g.apply(Normalize((1,), 1e-5), y)


@case(layout.sink_through_reshape, IMAGE)
def pixels_flatten(g, x):
    """
    input %0: f32[n0,4,5,2]
    %1: f32[n0,2,4,5] = transpose(%0) perm=[0,3,1,2]
    %2: f32[n0,2,20] = reshape(%1) shape=[n0,2,20]
    return %2
    ->
    input %0: f32[n0,4,5,2]
    %1: f32[n0,20,2] = reshape(%0) shape=[n0,20,2]
    %2: f32[n0,2,20] = transpose(%1) perm=[0,2,1]
    return %2
    """
    return g.reshape(channels_first(g, x), (N, 2, 20))


@case(layout.sink_through_reshape, IMAGE)
def channels_flatten_with_pixels(g, x):
    """
    input %0: f32[n0,4,5,2]
    %1: f32[n0,2,4,5] = transpose(%0) perm=[0,3,1,2]
    %2: f32[n0,40] = reshape(%1) shape=[n0,40]
    return %2
    """
    return g.reshape(channels_first(g, x), (N, 40))


@case(layout.sink_past_fill, IMAGE)
def a_filled_tensor_becomes_a_number(g, x):
    """
    input %0: f32[n0,4,5,2]
    %1: f32[n0,2,4,5] = transpose(%0) perm=[0,3,1,2]
    const c0: f32[1,1,1,1] = [0.5]
    %2: f32[n0,2,4,5] = broadcast(c0) shape=[n0,2,4,5]
    %3: f32[n0,2,4,5] = max(%1, %2)
    return %3
    ->
    input %0: f32[n0,4,5,2]
    %1: f32[n0,2,4,5] = transpose(%0) perm=[0,3,1,2]
    %2: f32[n0,2,4,5] = max(%1, 0.5)
    return %2
    """
    y = channels_first(g, x)
    return g.apply(Elementwise("max"), y, g.full(y.shape, 0.5, y.dtype))
