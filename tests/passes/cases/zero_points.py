import numpy as np

from oarlock.ir.ops.linear import MatMul
from oarlock.ir.ops.narrow import Dequantize, IntegerSums
from oarlock.ir.types import FLOAT32, INT8, UINT8
from oarlock.passes import zero_points
from tests.kernels.test_quantised import dequantize
from tests.passes.harness import case

ROWS = np.array([[0, 128, 255], [1, 2, 3]], UINT8)
WEIGHTS = np.array([[1, -2], [3, 4], [-5, 6]], INT8)


def integer_sums(g, q):
    return g.apply(IntegerSums(MatMul()), q, g.constant(WEIGHTS), g.constant(7, UINT8), g.constant(0, INT8))


@case(zero_points.sums_as_floats, ROWS)
def sums_that_are_cast(g, q):
    """
    input %0: u8[2,3]
    const c0: i8[3,2] = [1,-2,3,4,-5,6]
    %1: i32[2,2] = integer_sums(%0, c0, 7, 0) inner=(matmul)
    %2: f32[2,2] = cast(%1) dtype=f32
    return %2
    ->
    input %0: u8[2,3]
    %1: f32[2,3] = dequantize(%0, 1.0, 7.0)
    const c0: i8[3,2] = [1,-2,3,4,-5,6]
    %2: f32[3,2] = dequantize(c0, 1.0, 0.0)
    %3: f32[2,2] = matmul(%1, %2)
    return %3
    """
    return g.cast(integer_sums(g, q), FLOAT32)


@case(zero_points.short_sums_through_floats, ROWS)
def sums_that_stay_integers(g, q):
    """
    input %0: u8[2,3]
    const c0: i8[3,2] = [1,-2,3,4,-5,6]
    %1: i32[2,2] = integer_sums(%0, c0, 7, 0) inner=(matmul)
    return %1
    ->
    input %0: u8[2,3]
    %1: f32[2,3] = dequantize(%0, 1.0, 7.0)
    const c0: i8[3,2] = [1,-2,3,4,-5,6]
    %2: f32[3,2] = dequantize(c0, 1.0, 0.0)
    %3: f32[2,2] = matmul(%1, %2)
    %4: i32[2,2] = cast(%3) dtype=i32
    return %4
    """
    return integer_sums(g, q)


@case(zero_points.fix_activation_scale, ROWS, np.array(0.25, FLOAT32), np.array(7, FLOAT32))
def a_scale_that_the_run_finds(g, q, scale, zero_point):
    """
    input %0: u8[2,3]
    input %1: f32[]
    input %2: f32[]
    %3: f32[2,3] = dequantize(%0, %1, %2)
    const c0: i8[3,2] = [1,-2,3,4,-5,6]
    %4: f32[3,2] = dequantize(c0, 0.5, 0.0)
    %5: f32[2,2] = matmul(%3, %4)
    return %5
    ->
    input %0: u8[2,3]
    input %1: f32[]
    input %2: f32[]
    const c0: i8[3,2] = [1,-2,3,4,-5,6]
    %3: f32[3,2] = dequantize(c0, 0.5, 0.0)
    %4: f32[2,3] = dequantize(%0, 1.0, 128.0)
    %5: f32[2,2] = matmul(%4, %3)
    %6: f32[1,2] = reduce(%3) kind=sum axes=[0]
    %7: f32[2] = reshape(%6) shape=[2]
    %8: f32[] = sub(128.0, %2)
    %9: f32[2] = mul(%7, %8)
    %10: f32[1,2] = reshape(%9) shape=[1,2]
    %11: f32[2,2] = add(%5, %10)
    %12: f32[2,2] = mul(%11, %1)
    return %12
    """
    return g.matmul(g.apply(Dequantize(), q, scale, zero_point), dequantize(g, g.constant(WEIGHTS), 0.5))


@case(zero_points.centre_weights, ROWS)
def weights_that_fit_once_centred(g, q):
    """
    input %0: u8[2,3]
    %1: f32[2,3] = dequantize(%0, 0.03125, 0.0)
    const c0: u8[3,2] = [3,3,67,4,130,4]
    %2: f32[3,2] = dequantize(c0, 0.5, 10.0)
    %3: f32[2,2] = matmul(%1, %2)
    return %3
    ->
    input %0: u8[2,3]
    %1: f32[2,3] = dequantize(%0, 0.03125, 0.0)
    const c0: i8[3,2] = [-7,-7,57,-6,120,-6]
    %2: f32[3,2] = dequantize(c0, 0.5, 0.0)
    %3: f32[2,2] = matmul(%1, %2)
    return %3
    """
    return g.matmul(dequantize(g, q), dequantize(g, g.constant(ROWS.T // 2 + 3), 0.5, 10))


@case(zero_points.centre_weights, ROWS)
def weights_that_need_a_correction(g, q):
    """
    input %0: u8[2,3]
    %1: f32[2,3] = dequantize(%0, 0.03125, 0.0)
    const c0: u8[3,2] = [0,1,128,2,255,3]
    %2: f32[3,2] = dequantize(c0, 0.5, 10.0)
    %3: f32[2,2] = matmul(%1, %2)
    return %3
    ->
    input %0: u8[2,3]
    %1: f32[2,3] = dequantize(%0, 0.03125, 0.0)
    const c0: i8[3,2] = [-128,-127,0,-126,127,-125]
    %2: f32[3,2] = dequantize(c0, 0.5, 0.0)
    %3: f32[2,2] = matmul(%1, %2)
    %4: f32[2,1] = reduce(%1) kind=sum axes=[1]
    const c1: f32[1,1] = [59.0]
    %5: f32[2,1] = mul(%4, c1)
    %6: f32[2,2] = add(%3, %5)
    return %6
    """
    return g.matmul(dequantize(g, q), dequantize(g, g.constant(ROWS.T), 0.5, 10))
