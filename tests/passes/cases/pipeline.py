from oarlock.ir import activations
from oarlock.ir.ops.linear import Conv
from oarlock.ir.ops.pooling import AdaptivePool
from oarlock.passes.pipeline import optimise
from tests.passes.harness import N, case, floats


def on_channels_first(g, op, x, *others):
    """As an importer builds an image op."""
    return g.move_axis(g.apply(op, g.move_axis(x, 1, -1), *others), -1, 1)


@case(optimise, (N, 3, 4, 5))
def a_small_classifier(g, x):
    """
    input %0: f32[n0,3,4,5]
    %1: f32[n0,4,5,3] = transpose(%0) perm=[0,2,3,1]
    const c0: f32[1,1,3,2] = [1.0,2.0,3.0,4.0,5.0,6.0]
    %2: f32[n0,4,5,2] = conv(%1, c0) strides=[1,1] dilations=[1,1] pads=[[0,0],[0,0]] groups=1
    %3: f32[n0,2,4,5] = transpose(%2) perm=[0,3,1,2]
    const c1: f32[1,2,1,1] = [1.0,2.0]
    %4: f32[n0,2,4,5] = sub(%3, c1)
    %5: f32[n0,2,4,5] = mul(%4, c1)
    %6: f32[n0,2,4,5] = max(%5, 0.0)
    %7: f32[n0,4,5,2] = transpose(%6) perm=[0,2,3,1]
    %8: f32[n0,1,1,2] = adaptive_pool(%7) kind=mean size=[1,1]
    %9: f32[n0,2,1,1] = transpose(%8) perm=[0,3,1,2]
    %10: f32[n0,2] = reshape(%9) shape=[n0,2]
    return %10
    ->
    input %0: f32[n0,3,4,5]
    %1: f32[n0,4,5,3] = transpose(%0) perm=[0,2,3,1]
    const c0: f32[1,1,3,2] = [1.0,4.0,3.0,8.0,5.0,12.0]
    %2: f32[n0,4,5,2] = conv(%1, c0) strides=[1,1] dilations=[1,1] pads=[[0,0],[0,0]] groups=1
    const c1: f32[1,1,1,2] = [-1.0,-4.0]
    %3: f32[n0,4,5,2] = add(%2, c1)
    %4: f32[n0,4,5,2] = max(%3, 0.0)
    %5: f32[n0,1,1,2] = reduce(%4) kind=mean axes=[1,2]
    %6: f32[n0,2] = reshape(%5) shape=[n0,2]
    return %6
    """
    y = on_channels_first(g, Conv((1, 1), (1, 1), ((0, 0), (0, 0)), 1), x, floats(g, 1, 1, 3, 2))
    y = activations.relu(g, g.mul(g.sub(y, floats(g, 2, 1, 1)), floats(g, 2, 1, 1)))
    return g.reshape(on_channels_first(g, AdaptivePool("mean", (1, 1)), y), (N, 2))
