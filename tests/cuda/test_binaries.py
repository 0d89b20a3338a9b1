"""Every kernel compiles, and is launched as its binary expects: the stand-in checks each launch's arguments."""

import os
import re

import pytest
from triton.backends.nvidia.compiler import get_ptxas

from oarlock.backends.cuda import open_gpu
from oarlock.backends.cuda.codegen import builder
from oarlock.ir.ops.linear import Conv
from tests.cuda import networks
from tests.cuda.harness import GpuBench
from tests.cuda.stand_in import cuda_major

TENSOR_CORES = re.compile(r"\b(wgmma\.mma_async|mma)\.sync\.aligned\.\S*f32")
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
    "network, is_half",
    [*((x, True) for x in HALF_CASES), *((x, False) for x in FULL_CASES)],
    ids=lambda x: getattr(x, "__name__", x),
)
def test_kernels_compile_and_get_their_arguments(driver, capability, version, network, is_half):
    driver.capability, driver.version, driver.runs_kernels = capability, version, False
    build, arrays = network()
    GpuBench(open_gpu(0), is_half).run(build, *arrays)

    assert {x.kernel.name for x in driver.functions} >= set((HALF_CASES if is_half else FULL_CASES)[network].split())
    for function in driver.functions:
        name, ptx = function.kernel.name, function.binary.ptx
        assert bool(TENSOR_CORES.search(ptx)) == name.endswith(("fp16", "tf32")), name
        if name.endswith("fp16"):
            assert re.search(r"cp\.async\.cg\S* .*, 0x10\b", ptx), f"{name} does not load whole vectors ahead"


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
    GpuBench(open_gpu(0), is_half=True).check(lambda g, x: g.apply(op, x, g.constant(w)), x)
    assert "i32" not in {parameter.type for x in driver.functions for parameter in x.kernel.parameters}
