"""The CPU that kernels are generated for."""

from __future__ import annotations

import os
from functools import cache
from pathlib import Path

from llvmlite import binding as llvm

from oarlock.errors import DeviceError
from oarlock.immutable import immutable

_AVX512 = {"avx512f", "avx512vl", "avx512dq", "avx512bw"}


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
    present = {name for name, has in features.items() if has}
    if triple.startswith(("aarch64", "arm64")):
        return Target("neon", triple, cpu, features.flatten(), 4, 32, True, l2_bytes)
    if not triple.startswith("x86_64"):
        raise DeviceError(f"the cpu device supports x86-64 and AArch64, not {triple}; use device='reference'")
    if limit == "avx512" and present >= _AVX512:
        return Target("avx512", triple, cpu, features.flatten(), 16, 32, True, l2_bytes)
    if limit != "sse2" and present >= {"avx2", "fma"}:
        features.update({name: False for name in features if name.startswith(("avx512", "avx10", "amx"))})
        return Target("avx2", triple, cpu, features.flatten(), 8, 16, "f16c" in present, l2_bytes)
    return Target("sse2", triple, "x86-64", "", 4, 16, False, l2_bytes)


def _l2_bytes() -> int:
    try:
        kibibytes = int(Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text().strip().removesuffix("K"))
    except (OSError, ValueError):
        kibibytes = 512
    return 1024 * min(max(kibibytes, 256), 2048)
