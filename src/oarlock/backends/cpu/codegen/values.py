"""Typed values and pointers of generated code. Python's operators on them emit instructions."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from oarlock.ir.types import BFLOAT16, BOOL, FLOAT16, FLOAT32, INT16, INT32, INT64, UINT8, UINT16, UINT32

UINT64 = np.dtype(np.uint64)
Like: TypeAlias = "Val | float"

_FLOATS = {2: "half", 4: "float", 8: "double"}


def type_name(dtype: np.dtype, lanes: int = 1) -> str:
    scalar = _FLOATS[dtype.itemsize] if dtype.kind == "f" else "i1" if dtype == BOOL else f"i{dtype.itemsize * 8}"
    return scalar if lanes == 1 else f"<{lanes} x {scalar}>"


class Code:
    """The text of one LLVM function, as it is being written."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.declarations: set[str] = set()
        self.contracts = False
        self.converts_halves = self.converts_bfloats = False  # Whether the CPU has instructions for that.
        self._names = 0

    @contextmanager
    def contracting(self, allowed: bool = True) -> Iterator[None]:
        """Inside, a product and a sum may become one instruction, with one rounding."""
        before, self.contracts = self.contracts, allowed
        yield
        self.contracts = before

    def keep_order(self) -> None:
        """No load or store is moved past this point. It costs no instruction."""
        self.lines.append('fence syncscope("singlethread") seq_cst')

    def fresh(self, prefix: str) -> str:
        self._names += 1
        return f"{prefix}{self._names}"

    def assign(self, instruction: str) -> str:
        name = self.fresh("%v")
        self.lines.append(f"{name} = {instruction}")
        return name

    def value(self, instruction: str, dtype: np.dtype, lanes: int = 1) -> Val:
        return Val(self, self.assign(instruction), dtype, lanes)

    def constant(self, number: float, dtype: np.dtype = INT64, lanes: int = 1) -> Val:
        if dtype.kind == "f":
            with np.errstate(over="ignore"):
                text = "0x" + struct.pack(">d", dtype.type(number)).hex()
        else:
            text = str(int(number))
        return Val(self, text if lanes == 1 else f"splat ({type_name(dtype)} {text})", dtype, lanes)

    def integers(self, numbers: Any, dtype: np.dtype = INT32) -> Val:
        """A constant vector."""
        items = [f"{type_name(dtype)} {number}" for number in numbers]
        return Val(self, f"<{', '.join(items)}>", dtype, len(items))

    def unify(self, *operands: Like) -> list[Val]:
        """Numbers become constants, and scalars vectors, to match the other operands."""
        values = [x for x in operands if isinstance(x, Val)]
        dtype, lanes = values[0].dtype if values else INT64, max((x.lanes for x in values), default=1)
        assert all(x.dtype == dtype for x in values), [x.dtype for x in values]
        return [x.splat(lanes) if isinstance(x, Val) else self.constant(x, dtype, lanes) for x in operands]

    def external(self, name: str, result: str, *arguments: str) -> str:
        """Calls an intrinsic or a C function. Each argument is a type followed by a value."""
        types = (text[: text.index(">") + 1] if text[0] == "<" else text.split()[0] for text in arguments)
        self.declarations.add(f"declare {result} @{name}({', '.join(types)})")
        call = f"call {result} @{name}({', '.join(arguments)})"
        if result != "void":
            return self.assign(call)
        self.lines.append(call)
        return ""

    def intrinsic(self, name: str, *operands: Like) -> Val:
        """An LLVM intrinsic whose operands and result are all of one type."""
        x, *_ = values = self.unify(*operands)
        return Val(self, self.external(f"llvm.{name}.{x.suffix}", x.type, *map(str, values)), x.dtype, x.lanes)

    def fma(self, a: Like, b: Like, c: Like) -> Val:
        return self.intrinsic("fmuladd", a, b, c)

    def select(self, condition: Val, then: Like, otherwise: Like) -> Val:
        a, b = self.unify(then, otherwise)
        lanes = max(a.lanes, condition.lanes)
        return self.value(f"select {condition}, {a.splat(lanes)}, {b.splat(lanes)}", a.dtype, lanes)

    def minimum(self, a: Like, b: Like) -> Val:
        """One instruction. A NaN in `a` is kept, and one in `b` is not."""
        x, y = self.unify(a, b)
        return self.select(y < x, y, x)

    def maximum(self, a: Like, b: Like) -> Val:
        """One instruction. A NaN in `a` is kept, and one in `b` is not."""
        x, y = self.unify(a, b)
        return self.select(y > x, y, x)

    def shuffle(self, a: Val, b: Val, lanes: Any) -> Val:
        """Picks lanes, numbered through `a` and on through `b`."""
        picks = self.integers(lanes)
        return self.value(f"shufflevector {a}, {b}, {picks}", a.dtype, picks.lanes)


def _arithmetic(floats: str, signed: str, unsigned: str = "", reflected: bool = False) -> Any:
    def method(self: Val, other: Like) -> Val:
        if type(other) is int and self.dtype.kind == "i" and (signed, other) in (("add", 0), ("mul", 1)):
            return self
        a, b = self.code.unify(other, self) if reflected else self.code.unify(self, other)
        opcode = floats if a.dtype.kind == "f" else signed if a.dtype.kind == "i" else unsigned or signed
        flag = " contract" if self.code.contracts and a.dtype.kind == "f" else ""
        return self.code.value(f"{opcode}{flag} {a}, {b.name}", a.dtype, a.lanes)

    return method


def _comparison(floats: str, integers: str) -> Any:
    def method(self: Val, other: Like) -> Val:
        a, b = self.code.unify(self, other)
        sign = "" if integers in ("eq", "ne") else "s" if a.dtype.kind == "i" else "u"
        test = f"fcmp {floats}" if a.dtype.kind == "f" else f"icmp {sign}{integers}"
        return self.code.value(f"{test} {a}, {b.name}", BOOL, a.lanes)

    return method


@dataclass(frozen=True, eq=False, slots=True)
class Val:
    """A scalar or a vector. `//` and `%` round toward zero, as the machine does."""

    code: Code
    name: str
    dtype: np.dtype
    lanes: int = 1

    __add__ = __radd__ = _arithmetic("fadd", "add")
    __mul__ = __rmul__ = _arithmetic("fmul", "mul")
    __sub__ = _arithmetic("fsub", "sub")
    __rsub__ = _arithmetic("fsub", "sub", reflected=True)
    __truediv__ = _arithmetic("fdiv", "")
    __rtruediv__ = _arithmetic("fdiv", "", reflected=True)
    __floordiv__ = _arithmetic("", "sdiv", "udiv")
    __rfloordiv__ = _arithmetic("", "sdiv", "udiv", reflected=True)
    __mod__ = _arithmetic("frem", "srem", "urem")
    __and__ = _arithmetic("", "and")
    __or__ = _arithmetic("", "or")
    __xor__ = _arithmetic("", "xor")
    __lshift__ = _arithmetic("", "shl")
    __rshift__ = _arithmetic("", "ashr", "lshr")
    __lt__ = _comparison("olt", "lt")
    __le__ = _comparison("ole", "le")
    __gt__ = _comparison("ogt", "gt")
    __ge__ = _comparison("oge", "ge")
    equals = _comparison("oeq", "eq")
    differs = _comparison("une", "ne")

    def __neg__(self) -> Val:
        return self.code.value(f"fneg {self}", self.dtype, self.lanes) if self.dtype.kind == "f" else 0 - self

    def __invert__(self) -> Val:
        return self ^ (1 if self.dtype == BOOL else -1)

    def __abs__(self) -> Val:
        return self.code.intrinsic("fabs", self) if self.dtype.kind == "f" else self.code.select(self < 0, -self, self)

    def __bool__(self) -> bool:
        raise TypeError("a value of generated code is not known while generating; use `when` or `select`")

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    @property
    def type(self) -> str:
        return type_name(self.dtype, self.lanes)

    @property
    def suffix(self) -> str:
        """How the names of intrinsics spell this type."""
        scalar = f"f{self.dtype.itemsize * 8}" if self.dtype.kind == "f" else type_name(self.dtype)
        return scalar if self.lanes == 1 else f"v{self.lanes}{scalar}"

    def splat(self, lanes: int) -> Val:
        if lanes == self.lanes:
            return self
        assert self.lanes == 1
        one = self.code.value(f"insertelement {type_name(self.dtype, lanes)} poison, {self}, i32 0", self.dtype, lanes)
        return self.code.shuffle(one, one, [0] * lanes)

    def lane(self, index: int | Val) -> Val:
        return self.code.value(f"extractelement {self}, {self.code.unify(index)[0]}", self.dtype)

    def with_lane(self, index: int, scalar: Val) -> Val:
        return self.code.value(f"insertelement {self}, {scalar}, i32 {index}", self.dtype, self.lanes)

    def fold(self, combine: Any) -> Val:
        """A vector's lanes combined in pairs, down to a scalar."""
        x = self
        while x.lanes > 2:
            half = x.lanes // 2
            x = combine(self.code.shuffle(x, x, range(half)), self.code.shuffle(x, x, range(half, x.lanes)))
        return combine(x.lane(0), x.lane(1)) if x.lanes == 2 else x

    def bits_as(self, dtype: np.dtype) -> Val:
        return self.code.value(f"bitcast {self} to {type_name(dtype, self.lanes)}", dtype, self.lanes)

    def to(self, dtype: np.dtype) -> Val:
        """Converts as NumPy's `astype` does."""
        old, grows = self.dtype, dtype.itemsize > self.dtype.itemsize or self.dtype == BOOL
        if dtype == old:
            return self
        if (FLOAT16 in (old, dtype) or BFLOAT16 in (old, dtype)) and FLOAT32 not in (old, dtype):
            return self.to(FLOAT32).to(dtype)
        if old == BFLOAT16:
            return (self.bits_as(UINT16).to(UINT32) << 16).bits_as(FLOAT32)
        if dtype == BFLOAT16:
            return self._to_bfloat16()
        if old == FLOAT16 and not self.code.converts_halves:
            return self._from_half()
        if dtype == BOOL:
            return self.differs(0)
        if old.kind == "f" and dtype.kind != "f":
            wide = INT64 if dtype.itemsize == 8 or dtype == np.uint32 else INT32
            whole = self.code.value(f"fptosi {self} to {type_name(wide, self.lanes)}", wide, self.lanes)
            return self.code.value(f"freeze {whole}", wide, self.lanes).to(dtype)  # Out of range is any number.
        if dtype.kind == "f":
            opcode = ("fpext" if grows else "fptrunc") if old.kind == "f" else "sitofp" if old.kind == "i" else "uitofp"
        elif grows:
            opcode = "sext" if old.kind == "i" else "zext"
        else:
            opcode = "trunc" if dtype.itemsize < old.itemsize else "bitcast"
        return self.code.value(f"{opcode} {self} to {type_name(dtype, self.lanes)}", dtype, self.lanes)

    def _to_bfloat16(self) -> Val:
        k, bits = self.code, self.bits_as(UINT32)
        if k.converts_bfloats and self.lanes >= 8:
            type_ = f"<{self.lanes} x bfloat>"
            rounded = k.external(f"llvm.x86.avx512bf16.cvtneps2bf16.{self.lanes * 32}", type_, str(self))
            return k.value(f"bitcast {type_} {rounded} to {type_name(BFLOAT16, self.lanes)}", BFLOAT16, self.lanes)
        upper = (bits + (bits >> 16 & 1) + 0x7FFF) >> 16
        return k.select(self.differs(self), 0x7FC0, upper).to(UINT16).bits_as(BFLOAT16)

    def _from_half(self) -> Val:
        """Moves the bits into place and corrects the exponent. Numbers under 6e-5 become 0."""
        k, bits = self.code, self.bits_as(INT16).to(INT32) << 13 & ~0x70000000
        is_finite = (bits & 0x0F800000).differs(0x0F800000)
        return k.select(is_finite, bits.bits_as(FLOAT32) * 2.0**112, (bits | 0x70000000).bits_as(FLOAT32))


@dataclass(frozen=True, slots=True)
class Lanes:
    """A vector's worth of indices from `start`. With a `mask`, only some of them exist."""

    start: Val
    count: int
    mask: Val | None = None

    def __add__(self, offset: Val | int) -> Lanes:
        return Lanes(self.start + offset, self.count, self.mask)

    def only(self, x: Val, otherwise: Like) -> Val:
        """`x`, with `otherwise` in the lanes that do not exist."""
        return x if self.mask is None else x.code.select(self.mask, x, otherwise)


@dataclass(frozen=True, eq=False, slots=True)
class Ptr:
    """`p[index]` is a scalar and `p[lanes]` a vector; both can be assigned. Indices count elements."""

    code: Code
    name: str
    dtype: np.dtype

    def __str__(self) -> str:
        return f"ptr {self.name}"

    def __add__(self, offset: Val | int) -> Ptr:
        if isinstance(offset, int) and offset == 0:
            return self
        return Ptr(self.code, self._addresses(self.code.unify(offset)[0]), self.dtype)

    def opaque(self) -> Ptr:
        """The same address. LLVM keeps it in a register of its own, and does not work it out again from others."""
        return Ptr(self.code, self.code.assign(f"freeze {self}"), self.dtype)

    def of(self, dtype: np.dtype) -> Ptr:
        return Ptr(self.code, self.name, dtype)

    @property
    def address(self) -> Val:
        return self.code.value(f"ptrtoint {self} to i64", INT64)

    @staticmethod
    def at(address: Val, dtype: np.dtype) -> Ptr:
        return Ptr(address.code, address.code.assign(f"inttoptr {address} to ptr"), dtype)

    def __getitem__(self, at: Val | int | Lanes) -> Val:
        """Lanes that do not exist are not read, and give 0."""
        place, lanes, mask = self._locate(at)
        if mask is None:
            return self.code.value(f"load {type_name(self._stored, lanes)}, {place}, align 1", self._stored, lanes).to(
                self.dtype
            )
        return self._masked_read("load", "p0", str(place), mask)

    def __setitem__(self, at: Val | int | Lanes, value: Like) -> None:
        place, lanes, mask = self._locate(at)
        x = self._storable(value, lanes)
        if mask is None:
            self.code.lines.append(f"store {x}, {place}, align 1")
        else:
            self.code.external(f"llvm.masked.store.{x.suffix}.p0", "void", str(x), str(place), str(mask))

    def gather(self, indices: Val, mask: Val | None = None) -> Val:
        n = indices.lanes
        mask = self.code.constant(1, BOOL, n) if mask is None else mask
        return self._masked_read("gather", f"v{n}p0", f"<{n} x ptr> {self._addresses(indices)}", mask)

    def scatter(self, indices: Val, value: Val, mask: Val | None = None) -> None:
        n = indices.lanes
        x, mask = self._storable(value, n), self.code.constant(1, BOOL, n) if mask is None else mask
        places = f"<{n} x ptr> {self._addresses(indices)}"
        self.code.external(f"llvm.masked.scatter.{x.suffix}.v{n}p0", "void", str(x), places, str(mask))

    def prefetch(self, level: int = 2) -> None:
        """Asks for the cache line, in L1 or L2. Any address will do."""
        self.code.external("llvm.prefetch.p0", "void", str(self), "i32 0", f"i32 {4 - level}", "i32 1")

    @property
    def _stored(self) -> np.dtype:
        return UINT8 if self.dtype == BOOL else self.dtype

    def _addresses(self, offsets: Val) -> str:
        return self.code.assign(f"getelementptr {type_name(self._stored)}, {self}, {offsets}")

    def _locate(self, at: Val | int | Lanes) -> tuple[Ptr, int, Val | None]:
        return (self + at.start, at.count, at.mask) if isinstance(at, Lanes) else (self + at, 1, None)

    def _storable(self, value: Like, lanes: int) -> Val:
        x = value if isinstance(value, Val) else self.code.constant(value, self.dtype)
        assert x.dtype == self.dtype, (x.dtype, self.dtype)
        return x.to(self._stored).splat(lanes)

    def _masked_read(self, how: str, pointers: str, place: str, mask: Val) -> Val:
        zero = self.code.constant(0, self._stored, mask.lanes)
        name = self.code.external(f"llvm.masked.{how}.{zero.suffix}.{pointers}", zero.type, place, str(mask), str(zero))
        return Val(self.code, name, self._stored, mask.lanes).to(self.dtype)
