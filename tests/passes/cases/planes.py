from oarlock.ir.ops.resize import Resize
from oarlock.passes import layout, planes
from tests.passes.cases.pipeline import on_channels_first
from tests.passes.harness import N, case

DOUBLING = Resize("linear", "centres", (4, 6))


@case(planes.keep_planes, (N, 20, 2, 3), needs=[layout.merge_transposes])
def a_stack_of_masks(g, x):
    """
    input %0: f32[n0,20,2,3]
    %1: f32[n0,2,3,20] = transpose(%0) perm=[0,2,3,1]
    %2: f32[n0,4,6,20] = resize(%1) mode=linear align=centres size=[4,6]
    %3: f32[n0,20,4,6] = transpose(%2) perm=[0,3,1,2]
    return %3
    ->
    input %0: f32[n0,20,2,3]
    %1: f32[n0,20,4,6] = planar(%0) inner=(resize mode=linear align=centres size=[4,6])
    return %1
    """
    return on_channels_first(g, DOUBLING, x)


@case(planes.keep_planes, (N, 2, 3, 20))
def features_that_are_channels_last(g, x):
    """
    input %0: f32[n0,2,3,20]
    %1: f32[n0,4,6,20] = resize(%0) mode=linear align=centres size=[4,6]
    return %1
    """
    return g.apply(DOUBLING, x)
