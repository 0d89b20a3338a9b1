"""Chooses the `ptxas` that turns PTX into a binary.

A driver loads binaries from its own major version of CUDA and from older ones. Triton ships two assemblers and chooses
by the GPU alone, which for sm_90 gives a CUDA 13 binary even under a CUDA 12 driver.
"""

from __future__ import annotations

import hashlib
import subprocess
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import triton
from triton.backends.nvidia.compiler import get_ptxas, ptx_get_version, sm_arch_from_capability
from triton.runtime.cache import get_cache_manager

from oarlock.errors import DeviceError


@dataclass(frozen=True)
class Assembler:
    path: str
    cuda_version: str  # Such as "12.9".
    is_tritons_choice: bool

    @property
    def ptx_version(self) -> int:
        """The newest PTX that it reads."""
        return ptx_get_version(self.cuda_version)

    def assemble(self, ptx: str, capability: int) -> bytes:
        """Triton's own choice can be changed only for the whole process, which other libraries' kernels share."""
        options = [f"--gpu-name={sm_arch_from_capability(capability)}", "--fmad=false"]
        files = get_cache_manager(hashlib.sha256(repr((self.cuda_version, options, ptx)).encode()).hexdigest())
        if cached := files.get_file("kernel.cubin"):
            return Path(cached).read_bytes()
        with tempfile.TemporaryDirectory() as folder:
            source, binary = Path(folder, "kernel.ptx"), Path(folder, "kernel.cubin")
            source.write_text(ptx)
            done = subprocess.run([self.path, *options, source, "-o", binary], capture_output=True, text=True)
            if done.returncode:
                raise RuntimeError(f"ptxas of CUDA {self.cuda_version} failed: {done.stderr.strip()}")
            cubin = binary.read_bytes()
        files.put(cubin, "kernel.cubin", binary=True)
        return cubin


@cache
def assembler_for(capability: int, driver_major: int) -> Assembler:
    """Triton's choice if the driver can load its binaries, and otherwise its other assembler."""
    try:
        tools = get_ptxas(capability), triton.knobs.nvidia.ptxas
    except RuntimeError as error:
        raise DeviceError(f"Triton's installation is incomplete ({error}); install it again") from None
    for tool in tools:
        if int(tool.version.partition(".")[0]) <= driver_major:
            return Assembler(tool.path, tool.version, tool is tools[0])
    raise DeviceError(
        f"the NVIDIA driver is for CUDA {driver_major}, but Triton {triton.__version__} builds for CUDA "
        f"{tools[-1].version} or later; update the driver, or use device='cpu'"
    )
