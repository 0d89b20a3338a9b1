import numpy as np

from oarlock.ir.ops.indexing import Gather
from oarlock.ir.ops.narrow import Widened
from oarlock.ir.ops.pooling import Pool
from oarlock.ir.types import BFLOAT16, FLOAT32
from oarlock.passes import precision
from oarlock.passes.precision import Precision
from tests.kernels.test_quantised import POINTWISE, quantize, rounded
from tests.passes.harness import N, case, floats


def whole_numbers(*shape):
    """Every narrow type holds them exactly."""
    return (np.arange(np.prod(shape)) % 7).reshape(shape).astype(FLOAT32)


def narrowing(floats, has_bf16_dot):
    return precision.narrow_weights(Precision(floats), has_bf16_dot, lambda *_: False)


@case(narrowing("bf16", has_bf16_dot=True)[0], whole_numbers(2, 65))
def pairs_for_the_dot_product(g, x):
    """
    input %0: f32[2,65]
    const c0: f32[65,80]
    %1: f32[2,80] = matmul(%0, c0)
    return %1
    ->
    input %0: f32[2,65]
    %1: bf16[2,65] = cast(%0) dtype=bf16
    %2: bf16[2,66] = pad(%1, 0.0) pads=[[0,0],[0,1]]
    const c0: bf16[66,80]
    %3: f32[2,80] = widened(%2, c0) inner=(matmul)
    return %3
    """
    return g.matmul(x, g.constant(whole_numbers(65, 80)))


@case(narrowing("bf16", has_bf16_dot=False)[0], (N, 65))
def weights_alone(g, x):
    """
    input %0: f32[n0,65]
    const c0: f32[65,80]
    %1: f32[n0,80] = matmul(%0, c0)
    return %1
    ->
    input %0: f32[n0,65]
    const c0: bf16[65,80]
    %1: f32[n0,80] = widened(%0, c0) inner=(matmul)
    return %1
    """
    return g.matmul(x, g.constant(whole_numbers(65, 80)))


@case(narrowing("fp16", has_bf16_dot=True)[0], (N, 65))
def weights_too_large_for_halves(g, x):
    """
    input %0: f32[n0,65]
    const c0: f32[65,80]
    %1: f32[n0,80] = matmul(%0, c0)
    return %1
    ->
    input %0: f32[n0,65]
    const c0: f16[65,80]
    %1: f32[n0,80] = widened(%0, c0) inner=(matmul)
    %2: f32[n0,80] = mul(%1, 256.0)
    return %2
    """
    return g.matmul(x, g.constant(whole_numbers(65, 80) * 2**20))


@case(narrowing("bf16", has_bf16_dot=True)[1], np.array([3, 999]))
def an_embedding(g, rows):
    """
    input %0: i64[2]
    const c0: f32[1000,80]
    %1: f32[2,80] = gather(c0, %0) axis=0
    return %1
    ->
    input %0: i64[2]
    const c0: bf16[1000,80]
    %1: bf16[2,80] = gather(c0, %0) axis=0
    %2: f32[2,80] = cast(%1) dtype=f32
    return %2
    """
    return g.apply(Gather(0), g.constant(whole_numbers(1000, 80)), rows)


@case(precision.narrow_early, (N, 2), (N, 4))
def before_data_moves(g, a, b):
    """
    input %0: f32[n0,2]
    input %1: f32[n0,4]
    %2: f32[n0,6] = concat(%0, %1) axis=1
    %3: f32[6,n0] = transpose(%2) perm=[1,0]
    %4: i8[6,n0] = quantize(%3, 32.0, 0.0) dtype=i8 low=-128 high=127
    return %4
    ->
    input %0: f32[n0,2]
    input %1: f32[n0,4]
    %2: i8[n0,2] = quantize(%0, 32.0, 0.0) dtype=i8 low=-128 high=127
    %3: i8[n0,4] = quantize(%1, 32.0, 0.0) dtype=i8 low=-128 high=127
    %4: i8[n0,6] = concat(%2, %3) axis=1
    %5: i8[6,n0] = transpose(%4) perm=[1,0]
    return %5
    """
    return quantize(g, g.transpose(g.concat([a, b], 1), (1, 0)))


@case(precision.narrow_early, (N, 5, 2))
def before_overlapping_windows(g, x):
    """
    input %0: f32[n0,5,2]
    %1: f32[n0,2,2] = pool(%0) strides=[2] dilations=[1] pads=[[0,0]] kind=max window=[3] size=[2]
    %2: i8[n0,2,2] = quantize(%1, 32.0, 0.0) dtype=i8 low=-128 high=127
    return %2
    ->
    input %0: f32[n0,5,2]
    %1: i8[n0,5,2] = quantize(%0, 32.0, 0.0) dtype=i8 low=-128 high=127
    %2: f32[n0,2,2] = widened(%1) inner=(pool strides=[2] dilations=[1] pads=[[0,0]] kind=max window=[3] size=[2])
    %3: i8[n0,2,2] = quantize(%2, 1.0, 0.0) dtype=i8 low=-128 high=127
    return %3
    """
    return quantize(g, g.apply(Pool((2,), (1,), ((0, 0),), "max", (3,), (2,)), x))


@case(precision.widen_in_each_reader, (N, 3))
def bytes_that_two_ops_read(g, x):
    """
    input %0: f32[n0,3]
    %1: i8[n0,3] = quantize(%0, 32.0, 0.0) dtype=i8 low=-128 high=127
    %2: f32[n0,3] = dequantize(%1, 0.03125, 0.0)
    %3: f32[n0,3] = add(%2, 1.0)
    %4: f32[n0,3] = mul(%2, 2.0)
    return %3, %4
    ->
    input %0: f32[n0,3]
    %1: i8[n0,3] = quantize(%0, 32.0, 0.0) dtype=i8 low=-128 high=127
    %2: f32[n0,3] = dequantize(%1, 0.03125, 0.0)
    %3: f32[n0,3] = dequantize(%1, 0.03125, 0.0)
    %4: f32[n0,3] = add(%3, 1.0)
    %5: f32[n0,3] = dequantize(%1, 0.03125, 0.0)
    %6: f32[n0,3] = mul(%5, 2.0)
    return %4, %6
    """
    y = rounded(g, x)
    return g.add(y, 1), g.mul(y, 2)


@case(precision.widen_in_each_reader, whole_numbers(1, 2, 2, 2))
def a_residual(g, x):
    """
    input %0: f32[1,2,2,2]
    %1: f32[1,2,2,2] = add(%0, 1.0)
    %2: bf16[1,2,2,2] = cast(%1) dtype=bf16
    const c0: bf16[1,1,2,2] = [1.0,2.0,3.0,4.0]
    %3: f32[1,2,2,2] = widened(%2, c0) inner=(conv strides=[1,1] dilations=[1,1] pads=[[0,0],[0,0]] groups=1)
    %4: f32[1,2,2,2] = add(%1, %3)
    return %4
    ->
    input %0: f32[1,2,2,2]
    %1: f32[1,2,2,2] = add(%0, 1.0)
    %2: bf16[1,2,2,2] = cast(%1) dtype=bf16
    const c0: bf16[1,1,2,2] = [1.0,2.0,3.0,4.0]
    %3: f32[1,2,2,2] = widened(%2, c0) inner=(conv strides=[1,1] dilations=[1,1] pads=[[0,0],[0,0]] groups=1)
    %4: f32[1,2,2,2] = cast(%2) dtype=f32
    %5: f32[1,2,2,2] = add(%4, %3)
    return %5
    """
    y = g.add(x, 1)
    return g.add(y, g.apply(Widened(POINTWISE), g.cast(y, BFLOAT16), g.cast(floats(g, 1, 1, 2, 2), BFLOAT16)))


@case(precision.narrow_changing_product, whole_numbers(12, 14), whole_numbers(14, 16), whole_numbers(12, 16))
def a_product_and_its_gradient_share_rounded_weights(g, x, w, dy):
    """
    input %0: f32[12,14]
    input %1: f32[14,16]
    input %2: f32[12,16]
    %3: f32[12,16] = matmul(%0, %1)
    %4: f32[16,14] = transpose(%1) perm=[1,0]
    %5: f32[12,14] = matmul(%2, %4)
    return %3, %5
    ->
    input %0: f32[12,14]
    input %1: f32[14,16]
    input %2: f32[12,16]
    %3: bf16[12,14] = cast(%0) dtype=bf16
    %4: bf16[14,16] = cast(%1) dtype=bf16
    %5: f32[12,16] = widened(%3, %4) inner=(matmul)
    %6: bf16[12,16] = cast(%2) dtype=bf16
    %7: bf16[16,14] = transpose(%4) perm=[1,0]
    %8: f32[12,14] = widened(%6, %7) inner=(matmul)
    return %5, %8
    """
    return g.matmul(x, w), g.matmul(dy, w, transpose_b=True)
