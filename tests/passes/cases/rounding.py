from oarlock.ir.types import ROUNDED_FLOAT32
from oarlock.passes import decompose
from tests.passes.harness import N, case


@case(decompose.round_by_casts, (N, 2))
def what_is_only_moved_is_not_rounded_again(g, x):
    """
    input %0: f32[n0,2]
    %1: f32[n0,2] = round_to_bfloat16(%0)
    %2: f32[2,n0] = transpose(%1) perm=[1,0]
    return %2
    ->
    input %0: f32[n0,2]
    %1: bf16[n0,2] = cast(%0) dtype=bf16
    %2: f32[n0,2] = cast(%1) dtype=f32
    %3: f32[2,n0] = transpose(%2) perm=[1,0]
    return %3
    """
    return g.cast(g.transpose(g.cast(x, ROUNDED_FLOAT32), (1, 0)), ROUNDED_FLOAT32)
