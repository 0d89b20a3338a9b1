"""What is made of a CPU's features."""

import ctypes
from types import SimpleNamespace

import pytest
from llvmlite import binding as llvm

from oarlock.backends.cpu.codegen import target


@pytest.mark.parametrize(
    "hwcap, hwcap2, dots",
    [(0x8FF, 0, ("", "")), (0x1008FF, 0, ("sdot", "")), (0x1008FF, 0x4000, ("sdot", "bfdot"))],
    ids=["Cortex-A53", "Neoverse N1", "Neoverse V1"],
)
def test_arm_s_dot_products_are_found_though_llvm_lists_none(monkeypatch, hwcap, hwcap2, dots):
    monkeypatch.setattr(llvm, "get_process_triple", lambda: "aarch64-unknown-linux-gnu")
    monkeypatch.setattr(llvm, "get_host_cpu_features", lambda: llvm.FeatureMap(neon=True))
    monkeypatch.setattr(ctypes, "CDLL", lambda _: SimpleNamespace(getauxval=lambda n: {16: hwcap, 26: hwcap2}[n]))

    found = target._target.__wrapped__("avx512")

    assert (found.int8_dot, found.bf16_dot) == dots
    assert ("+dotprod" in found.features, "+bf16" in found.features) == tuple(map(bool, dots))
