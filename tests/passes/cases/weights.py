import numpy as np

from oarlock.ir.ops.linear import Conv, ConvTranspose
from oarlock.passes import weights
from tests.passes.harness import N, case, floats


@case(weights.fold_scale, (N, 3))
def into_weights_and_bias(g, x):
    """
    input %0: f32[n0,3]
    const c0: f32[3,2] = [1.0,2.0,3.0,4.0,5.0,6.0]
    %1: f32[n0,2] = matmul(%0, c0)
    const c1: f32[1,2] = [1.0,2.0]
    %2: f32[n0,2] = add(%1, c1)
    const c2: f32[1,2] = [10.0,100.0]
    %3: f32[n0,2] = mul(%2, c2)
    return %3
    ->
    input %0: f32[n0,3]
    const c0: f32[3,2] = [10.0,200.0,30.0,400.0,50.0,600.0]
    %1: f32[n0,2] = matmul(%0, c0)
    const c1: f32[1,2] = [10.0,200.0]
    %2: f32[n0,2] = add(%1, c1)
    return %2
    """
    return g.mul(g.add(g.matmul(x, floats(g, 3, 2)), floats(g, 2)), g.constant(np.float32([10, 100])))


@case(weights.fold_scale, (N, 4, 2))
def into_the_inner_axis_of_a_transposed_filter(g, x):
    """
    input %0: f32[n0,4,2]
    const c0: f32[2,2,2] = [1.0,2.0,3.0,4.0,5.0,6.0,7.0,8.0]
    %1: f32[n0,5,2] = conv_transpose(%0, c0) strides=[1] dilations=[1] pads=[[0,0]] groups=1 size=[5]
    const c1: f32[1,1,2] = [2.0,4.0]
    %2: f32[n0,5,2] = div(%1, c1)
    return %2
    ->
    input %0: f32[n0,4,2]
    const c0: f32[2,2,2] = [0.5,1.0,0.75,1.0,2.5,3.0,1.75,2.0]
    %1: f32[n0,5,2] = conv_transpose(%0, c0) strides=[1] dilations=[1] pads=[[0,0]] groups=1 size=[5]
    return %1
    """
    y = g.apply(ConvTranspose((1,), (1,), ((0, 0),), 1, (5,)), x, floats(g, 2, 2, 2))
    return g.div(y, g.constant(np.float32([2, 4])))


@case(weights.fold_scale, (N, 3))
def the_layer_has_another_reader(g, x):
    """
    input %0: f32[n0,3]
    const c0: f32[3,2] = [1.0,2.0,3.0,4.0,5.0,6.0]
    %1: f32[n0,2] = matmul(%0, c0)
    %2: f32[n0,2] = mul(%1, 2.0)
    return %2, %1
    """
    y = g.matmul(x, floats(g, 3, 2))
    return g.mul(y, 2), y


@case(weights.fold_scale, (N, 3), (3, 2))
def the_weights_are_being_trained(g, x, w):
    """
    input %0: f32[n0,3]
    input %1: f32[3,2]
    %2: f32[n0,2] = matmul(%0, %1)
    %3: f32[n0,2] = mul(%2, 2.0)
    return %3
    """
    return g.mul(g.matmul(x, w), 2)


@case(weights.merge_biases, (N, 3))
def two_biases(g, x):
    """
    input %0: f32[n0,3]
    const c0: f32[3,2] = [1.0,2.0,3.0,4.0,5.0,6.0]
    %1: f32[n0,2] = matmul(%0, c0)
    const c1: f32[1,2] = [1.0,2.0]
    %2: f32[n0,2] = add(%1, c1)
    %3: f32[n0,2] = add(%2, 10.0)
    return %3
    ->
    input %0: f32[n0,3]
    const c0: f32[3,2] = [1.0,2.0,3.0,4.0,5.0,6.0]
    %1: f32[n0,2] = matmul(%0, c0)
    const c1: f32[1,2] = [11.0,12.0]
    %2: f32[n0,2] = add(%1, c1)
    return %2
    """
    return g.add(g.add(g.matmul(x, floats(g, 3, 2)), floats(g, 2)), 10)


@case(weights.fold_padding, (N, 5, 2))
def zeros_around_the_image(g, x):
    """
    input %0: f32[n0,5,2]
    %1: f32[n0,8,2] = pad(%0, 0.0) pads=[[0,0],[1,2],[0,0]]
    const c0: f32[3,2,4]
    %2: f32[n0,7,4] = conv(%1, c0) strides=[1] dilations=[1] pads=[[1,0]] groups=1
    return %2
    ->
    input %0: f32[n0,5,2]
    const c0: f32[3,2,4]
    %1: f32[n0,7,4] = conv(%0, c0) strides=[1] dilations=[1] pads=[[2,2]] groups=1
    return %1
    """
    return g.apply(Conv((1,), (1,), ((1, 0),), 1), g.pad(x, [(0, 0), (1, 2), (0, 0)]), floats(g, 3, 2, 4))


@case(weights.fold_padding, (N, 5, 2))
def ones_around_the_image(g, x):
    """
    input %0: f32[n0,5,2]
    %1: f32[n0,8,2] = pad(%0, 1.0) pads=[[0,0],[1,2],[0,0]]
    const c0: f32[3,2,4]
    %2: f32[n0,6,4] = conv(%1, c0) strides=[1] dilations=[1] pads=[[0,0]] groups=1
    return %2
    """
    return g.apply(Conv((1,), (1,), ((0, 0),), 1), g.pad(x, [(0, 0), (1, 2), (0, 0)], fill=1), floats(g, 3, 2, 4))
