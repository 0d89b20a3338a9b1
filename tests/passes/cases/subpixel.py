from oarlock.ir.ops.linear import Conv, ConvTranspose
from oarlock.ir.ops.subpixel import DepthToSpace
from oarlock.passes import subpixel
from tests.passes.harness import N, case, floats


def shuffled(g, x):
    return g.apply(DepthToSpace((2,), (0,), (2 * x.shape[1],)), x)


@case(subpixel.transposed_as_subpixel, (1, N, 1))
def phases_with_equal_windows(g, x):
    """
    input %0: f32[1,n0,1]
    const c0: f32[4,1,1] = [1.0,2.0,3.0,4.0]
    %1: f32[1,2*n0,1] = conv_transpose(%0, c0) strides=[2] dilations=[1] pads=[[1,1]] groups=1 size=[2*n0]
    return %1
    ->
    input %0: f32[1,n0,1]
    const c0: f32[2,1,2] = [3.0,4.0,1.0,2.0]
    %1: f32[1,n0+1,2] = conv(%0, c0) strides=[1] dilations=[1] pads=[[1,1]] groups=1
    %2: f32[1,2*n0,1] = depth_to_space(%1) block=[2] starts=[1] size=[2*n0]
    return %2
    """
    return g.apply(ConvTranspose((2,), (1,), ((1, 1),), 1, (2 * N,)), x, floats(g, 4, 1, 1))


@case(subpixel.transposed_as_subpixel, (N, 4, 1))
def phases_with_different_windows(g, x):
    """
    input %0: f32[n0,4,1]
    const c0: f32[3,1,1] = [1.0,2.0,3.0]
    %1: f32[n0,9,1] = conv_transpose(%0, c0) strides=[2] dilations=[1] pads=[[0,0]] groups=1 size=[9]
    return %1
    ->
    input %0: f32[n0,4,1]
    const c0: f32[2,1,1] = [3.0,1.0]
    %1: f32[n0,5,1] = conv(%0, c0) strides=[1] dilations=[1] pads=[[1,1]] groups=1
    const c1: f32[1,1,1] = [2.0]
    %2: f32[n0,5,1] = conv(%0, c1) strides=[1] dilations=[1] pads=[[0,1]] groups=1
    %3: f32[n0,5,2] = concat(%1, %2) axis=2
    %4: f32[n0,9,1] = depth_to_space(%3) block=[2] starts=[0] size=[9]
    return %4
    """
    return g.apply(ConvTranspose((2,), (1,), ((0, 0),), 1, (9,)), x, floats(g, 3, 1, 1))


@case(subpixel.shuffle_after_pointwise, (N, 4, 6))
def a_bias_is_repeated_for_each_phase(g, x):
    """
    input %0: f32[n0,4,6]
    %1: f32[n0,8,3] = depth_to_space(%0) block=[2] starts=[0] size=[8]
    const c0: f32[1,1,3] = [1.0,2.0,3.0]
    %2: f32[n0,8,3] = add(%1, c0)
    %3: f32[n0,8,3] = max(%2, 0.0)
    return %3
    ->
    input %0: f32[n0,4,6]
    const c0: f32[1,1,6] = [1.0,2.0,3.0,1.0,2.0,3.0]
    %1: f32[n0,4,6] = add(%0, c0)
    %2: f32[n0,4,6] = max(%1, 0.0)
    %3: f32[n0,8,3] = depth_to_space(%2) block=[2] starts=[0] size=[8]
    return %3
    """
    return g.maximum(g.add(shuffled(g, x), floats(g, 3)), 0)


@case(subpixel.shuffle_after_pointwise, (N, 2, 6))
def a_constant_for_each_pixel(g, x):
    """
    input %0: f32[n0,2,6]
    %1: f32[n0,4,3] = depth_to_space(%0) block=[2] starts=[0] size=[4]
    const c0: f32[1,4,1] = [1.0,2.0,3.0,4.0]
    %2: f32[n0,4,3] = add(%1, c0)
    return %2
    """
    return g.add(shuffled(g, x), floats(g, 4, 1))


@case(subpixel.shuffle_after_pixel_product, (N, 4, 6))
def one_tap(g, x):
    """
    input %0: f32[n0,4,6]
    %1: f32[n0,8,3] = depth_to_space(%0) block=[2] starts=[0] size=[8]
    const c0: f32[1,3,5]
    %2: f32[n0,8,5] = conv(%1, c0) strides=[1] dilations=[1] pads=[[0,0]] groups=1
    return %2
    ->
    input %0: f32[n0,4,6]
    %1: f32[n0,8,3] = reshape(%0) shape=[n0,8,3]
    const c0: f32[1,3,5]
    %2: f32[n0,8,5] = conv(%1, c0) strides=[1] dilations=[1] pads=[[0,0]] groups=1
    %3: f32[n0,4,10] = reshape(%2) shape=[n0,4,10]
    %4: f32[n0,8,5] = depth_to_space(%3) block=[2] starts=[0] size=[8]
    return %4
    """
    return g.apply(Conv((1,), (1,), ((0, 0),), 1), shuffled(g, x), floats(g, 1, 3, 5))


@case(subpixel.shuffle_after_pixel_product, (N, 4, 6))
def two_taps(g, x):
    """
    input %0: f32[n0,4,6]
    %1: f32[n0,8,3] = depth_to_space(%0) block=[2] starts=[0] size=[8]
    const c0: f32[2,3,5]
    %2: f32[n0,7,5] = conv(%1, c0) strides=[1] dilations=[1] pads=[[0,0]] groups=1
    return %2
    """
    return g.apply(Conv((1,), (1,), ((0, 0),), 1), shuffled(g, x), floats(g, 2, 3, 5))
