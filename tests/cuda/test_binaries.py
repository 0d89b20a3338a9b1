"""Every kernel compiles, and is launched as its binary expects: the stand-in checks each launch's arguments."""

import os
import re

import pytest
from triton.backends.nvidia.compiler import get_ptxas

from oarlock.backends.cuda import open_gpu
from oarlock.backends.cuda.codegen import builder
from oarlock.ir.ops.linear import Conv
from oarlock.ir.ops.sizes import Iota
from oarlock.ir.types import INT8, UINT8
from oarlock.passes.precision import Precision
from tests.cuda import networks
from tests.cuda.harness import GpuBench
from tests.cuda.stand_in import cuda_major
from tests.kernels import test_quantised as quantised

TENSOR_CORES = re.compile(r"\b(?:wgmma\.mma_async|mma)\.sync\.aligned\.\S*?\.f32(\.\w+\.\w+)")
OPERAND_TYPES = {"fp16": ".f16.f16", "bf16": ".bf16.bf16", "tf32": ".tf32.tf32"}  # As a tensor-core instruction says.
HALF_CASES = {
    networks.convolutions: "conv_tf32 depthwise max_pool resize conv_fp16 add_parts reduce",
    networks.transformer: "gather normalize matmul_fp16 attention_fp16 softmax",
    networks.largest_tiles: "chain matmul_fp16 attention_fp16",
}
FULL_CASES = {
    networks.transformer: "gather normalize matmul_ieee attention_ieee softmax",
    networks.training: "uniform pool_winners pool_gradient filter_gradient_ieee depthwise_gradient copy scatter locate",
}


@pytest.mark.parametrize("capability, version", [(80, 12040), (90, 12040), (90, 13000)])
@pytest.mark.parametrize(
    "network, floats",
    [*((x, "fp16") for x in HALF_CASES), *((x, "fp32") for x in FULL_CASES)],
    ids=lambda x: getattr(x, "__name__", x),
)
def test_kernels_compile_and_get_their_arguments(driver, capability, version, network, floats):
    driver.capability, driver.version = capability, version
    check_binaries(driver, network, floats, (HALF_CASES if floats == "fp16" else FULL_CASES)[network])


@pytest.mark.parametrize("capability", [80, 90])
@pytest.mark.parametrize(
    "network, kernels",
    [(networks.two_convolutions, "conv_bf16"), (networks.largest_tiles, "matmul_bf16 attention_bf16")],
)
def test_bfloat16_products_use_tensor_cores(driver, capability, network, kernels):
    driver.capability = capability
    check_binaries(driver, network, "bf16", kernels)
    assert any(re.search(r"cvt\.rn\.bf16(x2)?\.f32", x.binary.ptx) for x in driver.functions)  # To the nearest.


def test_counting_compiles(driver):
    driver.runs_kernels = False
    GpuBench(open_gpu(0)).run(lambda g, x: g.apply(Iota(x.shape[0])), networks.normal(5), free=[(0, 0)])
    assert [x.kernel.name for x in driver.functions] == ["iota"]


def check_binaries(driver, network, floats, kernels):
    driver.runs_kernels = False
    build, arrays = network()
    GpuBench(open_gpu(0), Precision(floats)).run(build, *arrays)

    assert {x.kernel.name for x in driver.functions} >= set(kernels.split())
    for function in driver.functions:
        name, ptx = function.kernel.name, function.binary.ptx
        wanted = {types for arithmetic, types in OPERAND_TYPES.items() if name.endswith(arithmetic)}
        assert set(TENSOR_CORES.findall(ptx)) == wanted, name
        if name.endswith(("fp16", "bf16")):
            assert re.search(r"cp\.async\.cg\S* .*, 0x10\b", ptx), f"{name} does not load whole vectors ahead"


@pytest.mark.parametrize("capability, ties, dtype", [(80, "even", UINT8), (90, "away", INT8)])
def test_quantised_layers_compile_to_true_float32_and_round_each_step(driver, capability, ties, dtype):
    def build(g, x):
        q = quantised.quantize(g, x, 2**-5, 3, dtype, ties)
        y = g.matmul(quantised.dequantize(g, q, 2**-5, 3), quantised.weights(g, 16, 16))
        return quantised.quantize(g, y, 2**-5, 3, dtype, ties)

    driver.capability = capability
    GpuBench(open_gpu(0)).check(build, networks.normal(3, 16))
    chain, product = driver.functions
    assert product.kernel.name == "matmul_ieee" and not TENSOR_CORES.search(product.binary.ptx)
    # PTX allows the assembler to fuse a product and a sum only if they name no rounding.
    assert set(re.findall(r"\b(?:fma|mul|add|sub)\S*\.f32", chain.binary.ptx)) <= {
        "mul.rn.f32",
        "add.rn.f32",
        "sub.rn.f32",
    }


@pytest.mark.parametrize("dtype, capability", [("bool", 80), ("uint8", 90), ("int64", 80), ("float32", 90)])
def test_every_function_compiles(driver, capability, dtype):
    driver.capability = capability
    build, arrays = networks.every_function(dtype)
    _, ops = GpuBench(open_gpu(0)).run(build, *arrays)
    assert {op.device for op in ops} == {"cuda:0"} and driver.functions


@pytest.mark.parametrize("capability", [90, 100, 120])
def test_a_cuda_12_driver_gets_cuda_12_binaries_and_tritons_settings_stay(driver, capability):
    driver.capability, driver.version = capability, 12080
    before = dict(os.environ), get_ptxas(capability)
    w = networks.normal(16, 16)
    GpuBench(open_gpu(0)).check(lambda g, x: g.matmul(x, g.constant(w)), networks.normal(3, 16))
    assert {cuda_major(x.binary.cubin) for x in driver.functions} == {12}
    assert (dict(os.environ), get_ptxas(capability)) == before


def test_huge_tensors_get_64_bit_offsets(driver, monkeypatch):
    monkeypatch.setattr(builder, "_HUGE", 2)
    op, x, w = Conv(*networks.SAME, 1), networks.normal(2, 3, 3, 16), networks.normal(3, 3, 16, 8)
    GpuBench(open_gpu(0), Precision("fp16")).check(lambda g, x: g.apply(op, x, g.constant(w)), x)
    assert "i32" not in {parameter.type for x in driver.functions for parameter in x.kernel.parameters}
