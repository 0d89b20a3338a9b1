"""Dot products of the narrow numbers in each 32-bit lane.

Each is one instruction where the CPU has it. The "plain" expansion gives the same sums, so that any machine can test
the kernels' layouts.
"""

from __future__ import annotations

from oarlock.backends.cpu.codegen.builder import Builder
from oarlock.backends.cpu.codegen.target import Target
from oarlock.backends.cpu.codegen.values import Val
from oarlock.ir.types import FLOAT32, INT16, INT32, UINT16, UINT32


def _as_lanes(x: Val, count: int, element: str) -> str:
    """The same bits as a vector with `count` elements in each lane, as an argument of an intrinsic."""
    type_ = f"<{x.lanes * count} x {element}>"
    return f"{type_} {x.code.assign(f'bitcast {x} to {type_}')}"


def dot_bf16(k: Builder, total: Val, x: Val, w: Val) -> Val:
    """Adds to each float32 lane the products of the two bfloat16 numbers in that lane of `x` and of `w`."""
    if k.target.bf16_dot == "avx512":
        name = f"llvm.x86.avx512bf16.dpbf16ps.{k.lanes * 32}"
    elif k.target.bf16_dot == "bfdot":
        name = "llvm.aarch64.neon.bfdot.v4f32.v8bf16"
    else:
        total = k.fma((x & -(1 << 16)).bits_as(FLOAT32), (w & -(1 << 16)).bits_as(FLOAT32), total)
        return k.fma((x << 16).bits_as(FLOAT32), (w << 16).bits_as(FLOAT32), total)
    pairs = _as_lanes(w, 2, "bfloat"), _as_lanes(x, 2, "bfloat")
    return Val(k, k.external(name, total.type, str(total), *pairs), FLOAT32, k.lanes)


def int8_parts(target: Target) -> int:
    """The calls of `dot_int8` that a whole word takes. `pmaddwd` does the even bytes, and then the odd ones."""
    return 2 if target.int8_dot == "pmaddwd" else 1


def dot_int8(k: Builder, total: Val, x: Val, w: Val, part: int = 0) -> Val:
    """Adds to each int32 lane the products of its four bytes in `x` and `w`, or of a part of them. Nothing saturates.

    Those of `w` are signed, and those of `x` are as the target's `activations` says.
    """
    if k.target.int8_dot == "pmaddwd":
        return total + _pmaddwd(k, _bytes(x, part, False), _bytes(w, part, True))
    if k.target.int8_dot == "vnni":
        name = f"llvm.x86.avx512.vpdpbusd.{k.lanes * 32}"
    elif k.target.int8_dot == "sdot":
        name = "llvm.aarch64.neon.sdot.v4i32.v16i8"
    else:
        for shift in (24, 16, 8, 0):
            unsigned = ((x << shift).bits_as(UINT32) >> 24).bits_as(INT32)
            total += unsigned * (w << shift >> 24)
        return total
    return Val(
        k, k.external(name, total.type, str(total), _as_lanes(x, 4, "i8"), _as_lanes(w, 4, "i8")), INT32, k.lanes
    )


def _bytes(x: Val, which: int, is_signed: bool) -> Val:
    """The even or the odd bytes, each widened to 16 bits."""
    halves = x.code.value(f"bitcast {x} to <{x.lanes * 2} x i16>", INT16 if is_signed else UINT16, x.lanes * 2)
    if which:
        return halves >> 8
    return halves << 8 >> 8 if is_signed else halves & 0xFF


def _pmaddwd(k: Builder, x: Val, w: Val) -> Val:
    """Unlike `pmaddubsw`, which is twice as fast, it cannot saturate."""
    name = {4: "llvm.x86.sse2.pmadd.wd", 8: "llvm.x86.avx2.pmadd.wd", 16: "llvm.x86.avx512.pmaddw.d.512"}[k.lanes]
    return Val(k, k.external(name, f"<{k.lanes} x i32>", str(x), str(w)), INT32, k.lanes)
