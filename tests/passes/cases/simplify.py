from oarlock.passes import simplify
from tests.passes.harness import N, case, floats


@case(simplify.simplify_constant_operand, (N, 2))
def constants_go_right_and_become_scalars(g, x):
    """
    input %0: f32[n0,2]
    const c0: f32[1,2] = [1.0,2.0]
    %1: f32[n0,2] = mul(c0, %0)
    const c1: f32[1,1] = [1.0]
    %2: f32[n0,2] = max(%0, c1)
    %3: f32[n0,2] = sub(%0, 3.0)
    return %1, %2, %3
    ->
    input %0: f32[n0,2]
    const c0: f32[1,2] = [1.0,2.0]
    %1: f32[n0,2] = mul(%0, c0)
    %2: f32[n0,2] = max(%0, 1.0)
    %3: f32[n0,2] = add(%0, -3.0)
    return %1, %2, %3
    """
    return g.mul(floats(g, 2), x), g.maximum(x, floats(g, 1, 1)), g.sub(x, 3)


@case(simplify.simplify_constant_operand, (N,))
def neutral_constants_vanish(g, x):
    """
    input %0: f32[n0]
    %1: f32[n0] = add(%0, 0.0)
    %2: f32[n0] = sub(%1, 0.0)
    %3: f32[n0] = mul(%2, 1.0)
    %4: f32[n0] = div(%3, 1.0)
    %5: f32[n0] = pow(%4, 1.0)
    return %5
    ->
    input %0: f32[n0]
    return %0
    """
    return g.elementwise("pow", g.div(g.mul(g.sub(g.add(x, 0), 0), 1), 1), 1)


@case(simplify.simplify_constant_operand, (N,))
def small_powers(g, x):
    """
    input %0: f32[n0]
    %1: f32[n0] = abs(%0)
    %2: f32[n0] = pow(%1, 2.0)
    %3: f32[n0] = pow(%1, 3.0)
    %4: f32[n0] = pow(%1, 0.5)
    %5: f32[n0] = pow(%1, -0.5)
    %6: f32[n0] = pow(%1, 4.0)
    return %2, %3, %4, %5, %6
    ->
    input %0: f32[n0]
    %1: f32[n0] = abs(%0)
    %2: f32[n0] = mul(%1, %1)
    %3: f32[n0] = mul(%2, %1)
    %4: f32[n0] = sqrt(%1)
    %5: f32[n0] = div(1.0, %4)
    %6: f32[n0] = pow(%1, 4.0)
    return %2, %3, %4, %5, %6
    """
    y = g.elementwise("abs", x)
    return [g.elementwise("pow", y, exponent) for exponent in (2, 3, 0.5, -0.5, 4)]


@case(simplify.simplify_constant_operand, (N,))
def operands_that_do_not_commute(g, x):
    """
    input %0: f32[n0]
    %1: f32[n0] = sub(0.0, %0)
    %2: f32[n0] = div(1.0, %0)
    return %1, %2
    """
    return g.sub(0, x), g.div(1, x)


@case(simplify.broadcast_late, (1, 4), (N, 1))
def work_on_a_repeated_row_is_done_once(g, a, b):
    """
    input %0: f32[1,4]
    input %1: f32[n0,1]
    %2: f32[n0,4] = broadcast(%0) shape=[n0,4]
    %3: f32[n0,4] = exp(%2)
    %4: f32[n0,4] = add(%3, %1)
    return %4
    ->
    input %0: f32[1,4]
    input %1: f32[n0,1]
    %2: f32[1,4] = exp(%0)
    %3: f32[n0,4] = add(%2, %1)
    return %3
    """
    return g.add(g.elementwise("exp", g.broadcast(a, (N, 4))), b)


@case(simplify.merge_reshapes, (N, 6))
def two_reshapes(g, x):
    """
    input %0: f32[n0,6]
    %1: f32[n0,2,3] = reshape(%0) shape=[n0,2,3]
    %2: f32[6*n0] = reshape(%1) shape=[6*n0]
    return %2
    ->
    input %0: f32[n0,6]
    %1: f32[6*n0] = reshape(%0) shape=[6*n0]
    return %1
    """
    return g.reshape(g.reshape(x, (N, 2, 3)), (-1,))


@case(simplify.transpose_as_reshape, (N, 1, 1, 4))
def only_unit_axes_move(g, x):
    """
    input %0: f32[n0,1,1,4]
    %1: f32[n0,4,1,1] = transpose(%0) perm=[0,3,1,2]
    return %1
    ->
    input %0: f32[n0,1,1,4]
    %1: f32[n0,4,1,1] = reshape(%0) shape=[n0,4,1,1]
    return %1
    """
    return g.transpose(x, (0, 3, 1, 2))


@case(simplify.transpose_as_reshape, (N, 1, 4))
def a_free_size_moves(g, x):
    """
    input %0: f32[n0,1,4]
    %1: f32[4,1,n0] = transpose(%0) perm=[2,1,0]
    return %1
    """
    return g.transpose(x, (2, 1, 0))


@case(simplify.slice_of_concat, (N, 2), (N, 3))
def within_one_part(g, a, b):
    """
    input %0: f32[n0,2]
    input %1: f32[n0,3]
    %2: f32[n0,5] = concat(%0, %1) axis=1
    %3: f32[n0,2] = slice(%2) starts=[0,3] sizes=[n0,2] steps=[1,1]
    return %3
    ->
    input %0: f32[n0,2]
    input %1: f32[n0,3]
    %2: f32[n0,2] = slice(%1) starts=[0,1] sizes=[n0,2] steps=[1,1]
    return %2
    """
    return g.narrow(g.concat([a, b], 1), 1, 3, 2)


@case(simplify.slice_of_concat, (N, 2), (N, 3))
def across_two_parts(g, a, b):
    """
    input %0: f32[n0,2]
    input %1: f32[n0,3]
    %2: f32[n0,5] = concat(%0, %1) axis=1
    %3: f32[n0,2] = slice(%2) starts=[0,1] sizes=[n0,2] steps=[1,1]
    return %3
    """
    return g.narrow(g.concat([a, b], 1), 1, 1, 2)


@case(simplify.reshape_late, (6, 5), needs=[simplify.merge_reshapes])
def bias_joins_its_product(g, x):
    """
    input %0: f32[6,5]
    const c0: f32[5,4]
    %1: f32[6,4] = matmul(%0, c0)
    %2: f32[2,3,4] = reshape(%1) shape=[2,3,4]
    const c1: f32[1,1,4] = [1.0,2.0,3.0,4.0]
    %3: f32[2,3,4] = add(%2, c1)
    return %3
    ->
    input %0: f32[6,5]
    const c0: f32[5,4]
    %1: f32[6,4] = matmul(%0, c0)
    const c1: f32[1,4] = [1.0,2.0,3.0,4.0]
    %2: f32[6,4] = add(%1, c1)
    %3: f32[2,3,4] = reshape(%2) shape=[2,3,4]
    return %3
    """
    return g.add(g.reshape(g.matmul(x, floats(g, 5, 4)), (2, 3, 4)), floats(g, 4))
