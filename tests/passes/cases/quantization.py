import numpy as np

from oarlock.ir.graph import Origin
from oarlock.ir.ops.linear import MatMul
from oarlock.ir.ops.narrow import IntegerProduct
from oarlock.ir.ops.pooling import Pool
from oarlock.ir.types import FLOAT32, INT8, INT32, UINT8
from oarlock.passes import quantization, recipes
from oarlock.passes.precision import LayerScales
from tests.kernels.test_quantised import dequantize, quantize, rounded
from tests.passes.harness import N, case, floats

BYTES = np.array([[-128, 0, 127], [1, 2, 3]], INT8)
IMAGE = np.arange(8, dtype=INT8).reshape(1, 4, 2)


def product_of_bytes(g, q):
    w, zero_point = g.constant(BYTES.T), g.constant([1, 1, 1], INT32)
    return g.apply(IntegerProduct(MatMul()), q, w, zero_point, g.constant([0.5, 0.25], FLOAT32))


@case(quantization.integer_product, (N, 3))
def transposed_weights_with_a_scale_for_each_filter(g, x):
    """
    input %0: f32[n0,3]
    const c0: i8[2,3] = [-128,0,127,1,2,3]
    const c1: f32[2,1] = [0.5,0.25]
    %1: f32[2,3] = dequantize(c0, c1, 0.0)
    %2: i8[n0,3] = quantize(%0, 8.0, 0.0) dtype=i8 low=-128 high=127
    %3: f32[n0,3] = dequantize(%2, 0.125, 0.0)
    %4: f32[3,2] = transpose(%1) perm=[1,0]
    %5: f32[n0,2] = matmul(%3, %4)
    return %5
    ->
    input %0: f32[n0,3]
    %1: i8[n0,3] = quantize(%0, 8.0, 0.0) dtype=i8 low=-128 high=127
    const c0: i8[3,2] = [-128,1,0,2,127,3]
    const c1: i32[3] = [0,0,0]
    const c2: f32[2] = [0.0625,0.03125]
    %2: f32[n0,2] = integer_product(%1, c0, c1, c2) inner=(matmul)
    return %2
    """
    w = dequantize(g, g.constant(BYTES), [[0.5], [0.25]])
    return g.matmul(rounded(g, x, 0.125), w, False, True)


@case(quantization.integer_product, (N, 3))
def floats_that_hold_whole_numbers(g, x):
    """
    input %0: f32[n0,3]
    %1: i8[n0,3] = quantize(%0, 32.0, 0.0) dtype=i8 low=-128 high=127
    %2: f32[n0,3] = dequantize(%1, 1.0, 0.0)
    const c0: f32[3,2] = [1.0,2.0,3.0,4.0,5.0,6.0]
    %3: f32[n0,2] = matmul(%2, c0)
    return %3
    ->
    input %0: f32[n0,3]
    %1: i8[n0,3] = quantize(%0, 32.0, 0.0) dtype=i8 low=-128 high=127
    const c0: i8[3,2] = [1,2,3,4,5,6]
    const c1: i32[3] = [0,0,0]
    const c2: f32[2] = [1.0,1.0]
    %2: f32[n0,2] = integer_product(%1, c0, c1, c2) inner=(matmul)
    return %2
    """
    return g.matmul(dequantize(g, quantize(g, x), 1), floats(g, 3, 2))


@case(quantization.integer_product, (N, 2))
def weights_with_a_scale_for_each_input(g, x):
    """
    input %0: f32[n0,2]
    %1: i8[n0,2] = quantize(%0, 8.0, 0.0) dtype=i8 low=-128 high=127
    %2: f32[n0,2] = dequantize(%1, 0.125, 0.0)
    const c0: i8[2,3] = [-128,0,127,1,2,3]
    const c1: f32[2,1] = [0.5,0.25]
    %3: f32[2,3] = dequantize(c0, c1, 0.0)
    %4: f32[n0,3] = matmul(%2, %3)
    return %4
    """
    return g.matmul(rounded(g, x, 0.125), dequantize(g, g.constant(BYTES), [[0.5], [0.25]]))


@case(quantization.activations_as(UINT8), (N, 3))
def signed_activations(g, x):
    """
    input %0: f32[n0,3]
    %1: i8[n0,3] = quantize(%0, 8.0, 0.0) dtype=i8 low=-128 high=127
    %2: f32[n0,3] = dequantize(%1, 0.125, 0.0)
    return %2
    ->
    input %0: f32[n0,3]
    %1: u8[n0,3] = quantize(%0, 8.0, 128.0) dtype=u8 low=0 high=255
    %2: f32[n0,3] = dequantize(%1, 0.125, 128.0)
    return %2
    """
    return rounded(g, x, 0.125)


@case(quantization.floats_where_needed(has_integer_kernels=False), BYTES)
def no_instruction(g, q):
    """
    input %0: i8[2,3]
    const c0: i8[3,2] = [-128,1,0,2,127,3]
    const c1: i32[3] = [1,1,1]
    const c2: f32[2] = [0.5,0.25]
    %1: f32[2,2] = integer_product(%0, c0, c1, c2) inner=(matmul)
    return %1
    ->
    input %0: i8[2,3]
    const c0: f32[1,3] = [1.0,1.0,1.0]
    %1: f32[2,3] = dequantize(%0, 1.0, c0)
    const c1: f32[3,2] = [-64.0,0.25,0.0,0.5,63.5,0.75]
    %2: f32[2,2] = matmul(%1, c1)
    return %2
    """
    return product_of_bytes(g, q)


@case(quantization.pad_channels, BYTES)
def three_channels(g, q):
    """
    input %0: i8[2,3]
    const c0: i8[3,2] = [-128,1,0,2,127,3]
    const c1: i32[3] = [1,1,1]
    const c2: f32[2] = [0.5,0.25]
    %1: f32[2,2] = integer_product(%0, c0, c1, c2) inner=(matmul)
    return %1
    ->
    input %0: i8[2,3]
    %1: i8[2,4] = pad(%0, 0) pads=[[0,0],[0,1]]
    const c0: i8[4,2] = [-128,1,0,2,127,3,0,0]
    const c1: i32[4] = [1,1,1,0]
    const c2: f32[2] = [0.5,0.25]
    %2: f32[2,2] = integer_product(%1, c0, c1, c2) inner=(matmul)
    return %2
    """
    return product_of_bytes(g, q)


@case(quantization.dequantize_constant, (2, 3))
def added_to_floats(g, x):
    """
    input %0: f32[2,3]
    const c0: i8[2,3] = [-128,0,127,1,2,3]
    %1: f32[2,3] = dequantize(c0, 0.5, 0.0)
    %2: f32[2,3] = add(%0, %1)
    return %2
    ->
    input %0: f32[2,3]
    const c0: f32[2,3] = [-64.0,0.0,63.5,0.5,1.0,1.5]
    %1: f32[2,3] = add(%0, c0)
    return %1
    """
    return g.add(x, dequantize(g, g.constant(BYTES), 0.5))


@case(quantization.pool_integers, IMAGE)
def largest(g, q):
    """
    input %0: i8[1,4,2]
    %1: f32[1,4,2] = dequantize(%0, 0.5, 3.0)
    %2: f32[1,2,2] = pool(%1) strides=[2] dilations=[1] pads=[[0,0]] kind=max window=[2] size=[2]
    return %2
    ->
    input %0: i8[1,4,2]
    %1: f32[1,2,2] = widened(%0) inner=(pool strides=[2] dilations=[1] pads=[[0,0]] kind=max window=[2] size=[2])
    %2: f32[1,2,2] = sub(%1, 3.0)
    %3: f32[1,2,2] = mul(%2, 0.5)
    return %3
    """
    return g.apply(Pool((2,), (1,), ((0, 0),), "max", (2,), (2,)), dequantize(g, q, 0.5, 3))


@case(quantization.pool_integers, IMAGE)
def mean_that_counts_padding(g, q):
    """
    input %0: i8[1,4,2]
    %1: f32[1,4,2] = dequantize(%0, 0.5, 3.0)
    %2: f32[1,2,2] = pool(%1) strides=[2] dilations=[1] pads=[[1,1]] kind=mean window=[3] size=[2] counts_padding=True
    return %2
    """
    return g.apply(Pool((2,), (1,), ((1, 1),), "mean", (3,), (2,), True), dequantize(g, q, 0.5, 3))


SCALES = LayerScales(*[np.array(x, FLOAT32) for x in ([1, 1, 1], [128, 128, 128], [0.5, 0.25], [0, 0])])


@case(recipes.with_integers({"y": SCALES}), BYTES.astype(FLOAT32))
def a_named_layer(g, x):
    """
    input %0: f32[2,3]
    const c0: f32[3,2] = [1.0,2.0,3.0,4.0,5.0,6.0]
    %1: f32[2,2] = matmul(%0, c0)  # matmul
    return %1
    ->
    input %0: f32[2,3]
    const c0: f32[1,3] = [1.0,1.0,1.0]
    const c1: f32[1,3] = [128.0,128.0,128.0]
    %1: u8[2,3] = quantize(%0, c0, c1) dtype=u8 low=0 high=255  # matmul
    const c2: i8[3,2] = [2,8,6,16,10,24]
    const c3: i32[3] = [128,128,128]
    const c4: f32[2] = [0.5,0.25]
    %2: f32[2,2] = integer_product(%1, c2, c3, c4) inner=(matmul)  # matmul
    const c5: f32[1,2] = [0.0,0.0]
    %3: f32[2,2] = add(%2, c5)  # matmul
    return %3
    """
    g.origins = (Origin("matmul", name="y"),)
    return g.matmul(x, floats(g, 3, 2))


@case(quantization.quantize_once, (N, 3))
def a_relu_between_two_roundings(g, x):
    """
    input %0: f32[n0,3]
    %1: i8[n0,3] = quantize(%0, 32.0, 0.0) dtype=i8 low=-128 high=127
    %2: f32[n0,3] = dequantize(%1, 0.03125, 0.0)
    %3: f32[n0,3] = max(%2, 0.0)
    %4: i8[n0,3] = quantize(%3, 32.0, 0.0) dtype=i8 low=-128 high=127
    return %4
    ->
    input %0: f32[n0,3]
    %1: i8[n0,3] = quantize(%0, 32.0, 0.0) dtype=i8 low=0 high=127
    return %1
    """
    return quantize(g, g.maximum(rounded(g, x), 0))


@case(quantization.quantize_once, (N, 3))
def two_roundings_with_other_steps(g, x):
    """
    input %0: f32[n0,3]
    %1: i8[n0,3] = quantize(%0, 32.0, 0.0) dtype=i8 low=-128 high=127
    %2: f32[n0,3] = dequantize(%1, 0.03125, 0.0)
    %3: i8[n0,3] = quantize(%2, 8.0, 0.0) dtype=i8 low=-128 high=127
    return %3
    """
    return quantize(g, rounded(g, x), 0.125)
