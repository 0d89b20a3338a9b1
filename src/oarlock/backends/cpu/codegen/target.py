"""The CPU that kernels are generated for."""

from __future__ import annotations

import ctypes
import os
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Literal

import numpy as np
from llvmlite import binding as llvm

from oarlock.errors import DeviceError
from oarlock.immutable import immutable
from oarlock.ir.types import INT8, UINT8

_AVX512 = {"avx512f", "avx512vl", "avx512dq", "avx512bw"}
_ARM_FLAGS = {"dotprod": (16, 20), "bf16": (26, 14)}  # The bit of AT_HWCAP or AT_HWCAP2 that tells of each.


@immutable
class Target:
    isa: str
    triple: str
    cpu: str
    features: str
    lanes: int  # Float32 values in a vector.
    registers: int
    converts_halves: bool  # In hardware. The JIT has no run-time library to do it instead.
    l2_bytes: int
    # The instructions for dot products of narrow numbers. With "", float32 arithmetic is the faster.
    bf16_dot: Literal["", "avx512", "bfdot", "plain"] = ""
    int8_dot: Literal["", "vnni", "pmaddwd", "sdot", "plain"] = ""

    @property
    def activations(self) -> np.dtype:
        """The bytes that `int8_dot` multiplies by signed weights."""
        return INT8 if self.int8_dot == "sdot" else UINT8

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")


def host_target() -> Target:
    """This CPU, within the limit that `OARLOCK_ISA` sets."""
    return _target(os.environ.get("OARLOCK_ISA", "").lower() or "avx512")


@cache
def _target(limit: str) -> Target:
    if limit not in ("avx512", "avx2", "sse2"):
        raise DeviceError(f"OARLOCK_ISA must be avx512, avx2 or sse2, not {limit!r}")
    triple, cpu, l2_bytes = llvm.get_process_triple(), llvm.get_host_cpu_name(), _l2_bytes()
    if "-windows-" in triple:  # LLVM's loader of COFF objects aborts if their sections land in the wrong order.
        triple += "-elf"
    try:
        features = llvm.get_host_cpu_features()
    except RuntimeError:
        features = llvm.FeatureMap()
    is_arm = triple.startswith(("aarch64", "arm64"))
    if is_arm and "linux" in triple:
        features.update(_arm_dot_products())
    present = {name for name, has in features.items() if has}
    if is_arm:
        neon = Target("neon", triple, cpu, features.flatten(), 4, 32, True, l2_bytes)
        is_apple = "apple" in triple  # LLVM lists no features there, but every such CPU has `sdot`.
        neon = replace(neon, int8_dot="sdot") if "dotprod" in present or is_apple else neon
        return replace(neon, bf16_dot="bfdot") if "bf16" in present else neon
    if not triple.startswith("x86_64"):
        raise DeviceError(f"the cpu device supports x86-64 and AArch64, not {triple}; use device='reference'")
    if limit == "avx512" and present >= _AVX512:
        avx512 = Target("avx512", triple, cpu, features.flatten(), 16, 32, True, l2_bytes)
        avx512 = replace(avx512, int8_dot="vnni") if "avx512vnni" in present else avx512
        # On the Xeons that have AMX, the vector instruction for bfloat16 has half the rate of float32.
        return replace(avx512, bf16_dot="avx512") if "avx512bf16" in present and "amx-bf16" not in present else avx512
    if limit != "sse2" and present >= {"avx2", "fma"}:
        later = ("avx512", "avx10", "amx", *["avxvnni"] * (limit == "avx2"))
        features.update({name: False for name in features if name.startswith(later)})
        avx2 = Target("avx2", triple, cpu, features.flatten(), 8, 16, "f16c" in present, l2_bytes)
        return replace(avx2, int8_dot="vnni" if features.get("avxvnni") else "pmaddwd")
    return Target("sse2", triple, "x86-64", "", 4, 16, False, l2_bytes)


def _arm_dot_products() -> dict[str, bool]:
    """LLVM leaves these out of the features that it finds on Linux, so they come from the kernel's own flags."""
    getauxval = ctypes.CDLL(None).getauxval
    getauxval.argtypes, getauxval.restype = [ctypes.c_ulong], ctypes.c_ulong
    return {name: True for name, (word, bit) in _ARM_FLAGS.items() if getauxval(word) >> bit & 1}


def _l2_bytes() -> int:
    try:
        kibibytes = int(Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text().strip().removesuffix("K"))
    except (OSError, ValueError):
        kibibytes = 512
    return 1024 * min(max(kibibytes, 256), 2048)
