"""From a kernel to a binary. It needs no GPU, and Triton keeps the results on disk."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.language.extra import libdevice
from triton.runtime.jit import JITFunction

from oarlock.backends.cuda.codegen.assembler import Assembler
from oarlock.backends.cuda.codegen.kernel import Kernel
from oarlock.errors import DeviceError

WARP = 32  # Threads.


@dataclass(frozen=True)
class Binary:
    cubin: bytes
    entry: str
    threads: int
    shared_bytes: int
    ptx: str


def _add(a, b):  # type: ignore[no-untyped-def]
    return a + b


def _mul(a, b):  # type: ignore[no-untyped-def]
    return a * b


def _larger(a, b):  # type: ignore[no-untyped-def]
    return tl.maximum(a, b)


def _smaller(a, b):  # type: ignore[no-untyped-def]
    return tl.minimum(a, b)


_NAMES: dict[str, Any] = {
    "tl": tl,
    "libdevice": libdevice,
    **{combine.__name__[1:]: JITFunction(combine) for combine in (_add, _mul, _larger, _smaller)},
}


def compile_kernel(kernel: Kernel, capability: int, assembler: Assembler) -> Binary:
    """`capability` is 80 for sm_80."""
    signature = {parameter.name: parameter.type for parameter in kernel.parameters}
    hints = {(n,): [["tt.divisibility", x.multiple]] for n, x in enumerate(kernel.parameters) if x.multiple > 1}
    options = {
        "num_warps": kernel.warps,
        "num_stages": kernel.stages,
        "enable_fp_fusion": False,  # Before a floor or a comparison, one bit of rounding can change the answer.
        "enable_reflect_ftz": False,
        "ptx_version": assembler.ptx_version,
    }
    source = ASTSource(JITFunction(kernel.define(_NAMES)), signature, attrs=hints)
    try:
        compiled = triton.compile(source, GPUTarget("cuda", capability, WARP), options)
        ptx = compiled.asm["ptx"]
        cubin = compiled.asm["cubin"] if assembler.is_tritons_choice else assembler.assemble(ptx, capability)
    except OSError as error:
        raise DeviceError(f"Triton cannot use its cache ({error}); set TRITON_CACHE_DIR to a folder of yours") from None
    except (RuntimeError, triton.TritonError) as error:
        raise DeviceError(
            f"Triton {triton.__version__} cannot compile the kernel {kernel.name} for sm_{capability}; "
            f"use device='cpu', and open an issue quoting this message: {error}"
        ) from error
    facts = compiled.metadata
    assert not facts.global_scratch_size and not facts.profile_scratch_size  # Launches pass null for both.
    return Binary(cubin, facts.name, facts.num_warps * WARP, facts.shared, ptx)
