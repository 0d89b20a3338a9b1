from oarlock.ir.ops.linear import Conv
from oarlock.passes import products
from tests.passes.harness import N, case, floats

POINTWISE = Conv((1, 1), (1, 1), ((0, 0), (0, 0)), 1)


@case(products.merge_sum_of_products, (4, N), (N, 5), (4, 2), (2, 5))
def short_products(g, a, b, c, d):
    """
    input %0: f32[4,n0]
    input %1: f32[n0,5]
    input %2: f32[4,2]
    input %3: f32[2,5]
    %4: f32[4,5] = matmul(%0, %1)
    %5: f32[4,5] = matmul(%2, %3)
    %6: f32[4,5] = add(%4, %5)
    return %6
    ->
    input %0: f32[4,n0]
    input %1: f32[n0,5]
    input %2: f32[4,2]
    input %3: f32[2,5]
    %4: f32[4,n0+2] = concat(%0, %2) axis=1
    %5: f32[n0+2,5] = concat(%1, %3) axis=0
    %6: f32[4,5] = matmul(%4, %5)
    return %6
    """
    return g.add(g.matmul(a, b), g.matmul(c, d))


@case(products.merge_sum_of_products, (4, 128), (128, 5), (4, 128), (128, 5))
def deep_products(g, a, b, c, d):
    """
    input %0: f32[4,128]
    input %1: f32[128,5]
    input %2: f32[4,128]
    input %3: f32[128,5]
    %4: f32[4,5] = matmul(%0, %1)
    %5: f32[4,5] = matmul(%2, %3)
    %6: f32[4,5] = add(%4, %5)
    return %6
    """
    return g.add(g.matmul(a, b), g.matmul(c, d))


@case(products.flatten_concats, (N, 1), (N, 2), (N, 3))
def along_one_axis(g, a, b, c):
    """
    input %0: f32[n0,1]
    input %1: f32[n0,2]
    input %2: f32[n0,3]
    %3: f32[n0,3] = concat(%0, %1) axis=1
    %4: f32[n0,6] = concat(%3, %2) axis=1
    return %4
    ->
    input %0: f32[n0,1]
    input %1: f32[n0,2]
    input %2: f32[n0,3]
    %3: f32[n0,6] = concat(%0, %1, %2) axis=1
    return %3
    """
    return g.concat([g.concat([a, b], 1), c], 1)


@case(products.flatten_concats, (1, 2), (1, 2), (2, 3))
def along_two_axes(g, a, b, c):
    """
    input %0: f32[1,2]
    input %1: f32[1,2]
    input %2: f32[2,3]
    %3: f32[2,2] = concat(%0, %1) axis=0
    %4: f32[2,5] = concat(%3, %2) axis=1
    return %4
    """
    return g.concat([g.concat([a, b], 0), c], 1)


@case(products.merge_sum_of_pads, (N, 2), (N, 3))
def neighbours(g, a, b):
    """
    input %0: f32[n0,2]
    input %1: f32[n0,3]
    %2: f32[n0,7] = pad(%1, 0.0) pads=[[0,0],[3,1]]
    %3: f32[n0,7] = pad(%0, 0.0) pads=[[0,0],[1,4]]
    %4: f32[n0,7] = add(%2, %3)
    return %4
    ->
    input %0: f32[n0,2]
    input %1: f32[n0,3]
    %2: f32[n0,5] = concat(%0, %1) axis=1
    %3: f32[n0,7] = pad(%2, 0.0) pads=[[0,0],[1,1]]
    return %3
    """
    return g.add(g.pad(b, [(0, 0), (3, 1)]), g.pad(a, [(0, 0), (1, 4)]))


@case(products.merge_sum_of_pads, (N, 2), (N, 3))
def overlapping(g, a, b):
    """
    input %0: f32[n0,2]
    input %1: f32[n0,3]
    %2: f32[n0,4] = pad(%0, 0.0) pads=[[0,0],[0,2]]
    %3: f32[n0,4] = pad(%1, 0.0) pads=[[0,0],[1,0]]
    %4: f32[n0,4] = add(%2, %3)
    return %4
    """
    return g.add(g.pad(a, [(0, 0), (0, 2)]), g.pad(b, [(0, 0), (1, 0)]))


@case(products.mean_before_product, (N, 4, 5, 3))
def twice_the_channels(g, x):
    """
    input %0: f32[n0,4,5,3]
    const c0: f32[1,1,3,6]
    %1: f32[n0,4,5,6] = conv(%0, c0) strides=[1,1] dilations=[1,1] pads=[[0,0],[0,0]] groups=1
    %2: f32[n0,1,1,6] = reduce(%1) kind=mean axes=[1,2]
    return %2
    ->
    input %0: f32[n0,4,5,3]
    %1: f32[n0,1,1,3] = reduce(%0) kind=mean axes=[1,2]
    const c0: f32[1,1,3,6]
    %2: f32[n0,1,1,6] = conv(%1, c0) strides=[1,1] dilations=[1,1] pads=[[0,0],[0,0]] groups=1
    return %2
    """
    return g.reduce("mean", g.apply(POINTWISE, x, floats(g, 1, 1, 3, 6)), [1, 2], keep=True)


@case(products.mean_before_product, (N, 4, 5, 3))
def less_than_twice_the_channels(g, x):
    """
    input %0: f32[n0,4,5,3]
    const c0: f32[1,1,3,5]
    %1: f32[n0,4,5,5] = conv(%0, c0) strides=[1,1] dilations=[1,1] pads=[[0,0],[0,0]] groups=1
    %2: f32[n0,1,1,5] = reduce(%1) kind=mean axes=[1,2]
    return %2
    """
    return g.reduce("mean", g.apply(POINTWISE, x, floats(g, 1, 1, 3, 5)), [1, 2], keep=True)
