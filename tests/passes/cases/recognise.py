from oarlock.ir.ops.reduction import Softmax
from oarlock.passes import recognise
from tests.passes.harness import N, case


def centred_and_deviation(g, x, axis=-1):
    centred = g.sub(x, g.reduce("mean", x, [axis], keep=True))
    variance = g.reduce("mean", g.mul(centred, centred), [axis], keep=True)
    return centred, g.elementwise("sqrt", g.add(variance, 0.125))


@case(recognise.layer_norm, (N, 8))
def divided(g, x):
    """
    input %0: f32[n0,8]
    %1: f32[n0,1] = reduce(%0) kind=mean axes=[1]
    %2: f32[n0,8] = sub(%0, %1)
    %3: f32[n0,8] = mul(%2, %2)
    %4: f32[n0,1] = reduce(%3) kind=mean axes=[1]
    %5: f32[n0,1] = add(%4, 0.125)
    %6: f32[n0,1] = sqrt(%5)
    %7: f32[n0,8] = div(%2, %6)
    return %7
    ->
    input %0: f32[n0,8]
    %1: f32[n0,8] = normalize(%0) axes=[1] epsilon=0.125
    return %1
    """
    return g.div(*centred_and_deviation(g, x))


@case(recognise.layer_norm, (N, 8))
def times_the_reciprocal(g, x):
    """
    input %0: f32[n0,8]
    %1: f32[n0,1] = reduce(%0) kind=mean axes=[1]
    %2: f32[n0,8] = sub(%0, %1)
    %3: f32[n0,8] = mul(%2, %2)
    %4: f32[n0,1] = reduce(%3) kind=mean axes=[1]
    %5: f32[n0,1] = add(%4, 0.125)
    %6: f32[n0,1] = sqrt(%5)
    %7: f32[n0,1] = div(1.0, %6)
    %8: f32[n0,8] = mul(%2, %7)
    return %8
    ->
    input %0: f32[n0,8]
    %1: f32[n0,8] = normalize(%0) axes=[1] epsilon=0.125
    return %1
    """
    centred, deviation = centred_and_deviation(g, x)
    return g.mul(centred, g.div(1, deviation))


@case(recognise.layer_norm, (N, 8))
def down_the_columns(g, x):
    """
    input %0: f32[n0,8]
    %1: f32[1,8] = reduce(%0) kind=mean axes=[0]
    %2: f32[n0,8] = sub(%0, %1)
    %3: f32[n0,8] = mul(%2, %2)
    %4: f32[1,8] = reduce(%3) kind=mean axes=[0]
    %5: f32[1,8] = add(%4, 0.125)
    %6: f32[1,8] = sqrt(%5)
    %7: f32[n0,8] = div(%2, %6)
    return %7
    """
    return g.div(*centred_and_deviation(g, x, 0))


@case(recognise.attention, (2, N, 4), (2, 4, 5), (2, 5, 6), (1, N, 5))
def scaled_twice_and_masked(g, queries, keys, values, mask):
    """
    input %0: f32[2,n0,4]
    input %1: f32[2,4,5]
    input %2: f32[2,5,6]
    input %3: f32[1,n0,5]
    %4: f32[2,n0,4] = mul(%0, 0.5)
    %5: f32[2,n0,5] = matmul(%4, %1)
    %6: f32[2,n0,5] = div(%5, 2.0)
    %7: f32[2,n0,5] = add(%3, %6)
    %8: f32[2,n0,5] = softmax(%7) axis=2
    %9: f32[2,n0,6] = matmul(%8, %2)
    return %9
    ->
    input %0: f32[2,n0,4]
    input %1: f32[2,4,5]
    input %2: f32[2,5,6]
    input %3: f32[1,n0,5]
    %4: f32[1,2,n0,4] = reshape(%0) shape=[1,2,n0,4]
    %5: f32[1,2,4,5] = reshape(%1) shape=[1,2,4,5]
    %6: f32[1,2,5,6] = reshape(%2) shape=[1,2,5,6]
    %7: f32[1,1,n0,5] = reshape(%3) shape=[1,1,n0,5]
    %8: f32[1,2,n0,6] = attention(%4, %5, %6, %7) scale=0.25
    %9: f32[2,n0,6] = reshape(%8) shape=[2,n0,6]
    return %9
    """
    logits = g.add(mask, g.div(g.matmul(g.mul(queries, 0.5), keys), 2))
    return g.matmul(g.apply(Softmax(2), logits), values)


@case(recognise.attention, (N, 4), (4, 5), (5, 6))
def the_weights_are_a_result_too(g, queries, keys, values):
    """
    input %0: f32[n0,4]
    input %1: f32[4,5]
    input %2: f32[5,6]
    %3: f32[n0,5] = matmul(%0, %1)
    %4: f32[n0,5] = softmax(%3) axis=1
    %5: f32[n0,6] = matmul(%4, %2)
    return %5, %4
    """
    weights = g.apply(Softmax(1), g.matmul(queries, keys))
    return g.matmul(weights, values), weights


@case(recognise.gelu, (N, 8))
def with_erf(g, x):
    """
    input %0: f32[n0,8]
    %1: f32[n0,8] = div(%0, 1.4142135)
    %2: f32[n0,8] = erf(%1)
    %3: f32[n0,8] = add(%2, 1.0)
    %4: f32[n0,8] = mul(%0, %3)
    %5: f32[n0,8] = mul(%4, 0.5)
    return %5
    ->
    input %0: f32[n0,8]
    %1: f32[n0,8] = mul(%0, 0.70710677)
    %2: f32[n0,8] = erf(%1)
    %3: f32[n0,8] = mul(%2, 0.5)
    %4: f32[n0,8] = add(%3, 0.5)
    %5: f32[n0,8] = mul(%0, %4)
    return %5
    """
    return g.mul(g.mul(x, g.add(g.elementwise("erf", g.div(x, 2**0.5)), 1)), 0.5)


@case(recognise.gelu, (N, 8))
def with_tanh(g, x):
    """
    input %0: f32[n0,8]
    %1: f32[n0,8] = mul(%0, %0)
    %2: f32[n0,8] = mul(%1, %0)
    %3: f32[n0,8] = mul(%2, 0.044715)
    %4: f32[n0,8] = add(%0, %3)
    %5: f32[n0,8] = mul(%0, 0.5)
    %6: f32[n0,8] = mul(%4, 0.7978846)
    %7: f32[n0,8] = tanh(%6)
    %8: f32[n0,8] = add(%7, 1.0)
    %9: f32[n0,8] = mul(%5, %8)
    return %9
    ->
    input %0: f32[n0,8]
    %1: f32[n0,8] = mul(%0, %0)
    %2: f32[n0,8] = mul(%1, 0.035677407)
    %3: f32[n0,8] = add(%2, 0.7978846)
    %4: f32[n0,8] = mul(%0, %3)
    %5: f32[n0,8] = tanh(%4)
    %6: f32[n0,8] = mul(%5, 0.5)
    %7: f32[n0,8] = add(%6, 0.5)
    %8: f32[n0,8] = mul(%0, %7)
    return %8
    """
    cubic = g.add(x, g.mul(g.mul(g.mul(x, x), x), 0.044715))
    return g.mul(g.mul(x, 0.5), g.add(g.elementwise("tanh", g.mul(cubic, 0.7978845608)), 1))


@case(recognise.hard_swish, (N, 8))
def clipped_and_divided(g, x):
    """
    input %0: f32[n0,8]
    %1: f32[n0,8] = add(%0, 3.0)
    %2: f32[n0,8] = max(%1, 0.0)
    %3: f32[n0,8] = min(%2, 6.0)
    %4: f32[n0,8] = mul(%0, %3)
    %5: f32[n0,8] = div(%4, 6.0)
    return %5
    ->
    input %0: f32[n0,8]
    %1: f32[n0,8] = mul(%0, 0.16666667)
    %2: f32[n0,8] = add(%1, 0.5)
    %3: f32[n0,8] = max(%2, 0.0)
    %4: f32[n0,8] = min(%3, 1.0)
    %5: f32[n0,8] = mul(%0, %4)
    return %5
    """
    return g.div(g.mul(x, g.minimum(g.maximum(g.add(x, 3), 0), 6)), 6)
