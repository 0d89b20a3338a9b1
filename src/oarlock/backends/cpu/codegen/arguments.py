"""A kernel's arguments, declared once for the launch, the kernel and mypy.

    class ScaleArguments(Arguments):
        x: Pointer
        factor: Float

A lowering makes `ScaleArguments(x=tensor, factor=0.5)`. The kernel gets an instance whose fields are generated code
that reads them: `args.x` is a `Ptr` and `args.factor` a `Val`. Only the fields that a kernel reads take a word of its
argument block. Modules that declare arguments do not postpone their annotations, since those are the declaration.
"""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, Literal, Protocol, Self, TypeVar, dataclass_transform, get_args

from oarlock.backends.cpu.codegen.builder import Builder, Index
from oarlock.backends.cpu.codegen.target import Target
from oarlock.backends.cpu.codegen.values import Ptr, Val
from oarlock.backends.lowering.extents import Extent, Real
from oarlock.backends.lowering.tensor import Tensor
from oarlock.engine import abi
from oarlock.ir.types import FLOAT32, FLOAT64, INT64

Encoding = Literal["integer", "float", "pointer", "table", "closure"]
Given = TypeVar("Given")
Read = TypeVar("Read")

ADDRESS, ITEMS, ITEMS_PER_TASK = -1, -2, -3  # The words before an argument block. A closure has only the first.


class KernelBuilder(Builder):
    """Writes a function of `(arguments, bases, scratch, ...)`, as `engine/abi.py` describes."""

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.block, self.bases = self.pointer_parameter(INT64), self.pointer_parameter(INT64)
        self.scratch = self.pointer_parameter()  # This thread's own, aligned to a cache line.

    def word(self, path: str, encoding: Encoding) -> Val:
        """The word of the argument at a dotted path. Its first reading gives it a place in the block."""
        self.argument_words.setdefault(path, encoding)
        return self.block[list(self.argument_words).index(path)]

    def checked_index(self, index: Val, size: Val, wraps: bool = True) -> Val:
        """An index from data as an int64 below `size`, which must not be 0. A bad one fails the run, and gives 0."""
        index = index.to(INT64)
        wrapped = self.select(index < 0, index + size, index) if wraps else index
        outside = (wrapped < 0) | (wrapped >= size)
        with self.when(outside):
            self.bases[abi.FAULT] = self.block.address
            self.bases[abi.FAULT_INDEX] = index
            self.bases[abi.FAULT_SIZE] = size
        return self.select(outside, 0, wrapped)


@dataclass(frozen=True, slots=True)
class BoundSubroutine:
    """A subroutine whose argument block has been written, from `LaunchBuilder.closure`."""

    block: int  # The index of its first word.
    tensors: Sequence[Tensor]  # Those that it reads or writes. They must live until the launch that calls it.


class Call(Protocol):
    def __call__(self, scratch: Ptr, *parameters: Index | Ptr) -> None: ...


class Field(Generic[Given, Read]):
    """A kind of argument: a launch gives it as `Given`, and a kernel reads it as `Read`."""

    name: str

    def read(self, k: KernelBuilder, path: str) -> Read:
        raise NotImplementedError

    def __get__(self, args: "Arguments", owner: object = None) -> Read:
        with args._k.at_entry():
            return self.read(args._k, args._prefix + self.name)

    if TYPE_CHECKING:

        def __set__(self, args: "Arguments", value: Given) -> None: ...


class Int(Field[Extent, Val]):
    def read(self, k: KernelBuilder, path: str) -> Val:
        return k.word(path, "integer")


class Flag(Field[Extent, Val]):
    def read(self, k: KernelBuilder, path: str) -> Val:
        return k.word(path, "integer").differs(0)


class Double(Field[Real, Val]):
    def read(self, k: KernelBuilder, path: str) -> Val:
        return k.word(path, "float").bits_as(FLOAT64)


class Float(Double):
    def read(self, k: KernelBuilder, path: str) -> Val:
        return super().read(k, path).to(FLOAT32)


class Pointer(Field[Tensor | None, Ptr]):
    """A tensor's first element, as float32 until `.of(dtype)` says otherwise. None is a null pointer."""

    def read(self, k: KernelBuilder, path: str) -> Ptr:
        word = k.word(path, "pointer")
        return Ptr.at(k.bases[word >> abi.ADDRESS_BITS] + (word & (1 << abi.ADDRESS_BITS) - 1), FLOAT32)


class IntPointer(Pointer):
    def read(self, k: KernelBuilder, path: str) -> Ptr:
        return super().read(k, path).of(INT64)


class Ints(Field[Sequence[Extent], Ptr]):
    """A short list, which lies after the block."""

    def read(self, k: KernelBuilder, path: str) -> Ptr:
        return k.block + k.word(path, "table")


class Closure(Field[BoundSubroutine | None, Call]):
    """A subroutine with its own arguments. Call it with scratch memory and its parameters."""

    def read(self, k: KernelBuilder, path: str) -> Call:
        block = k.block + k.word(path, "closure")
        return lambda scratch, *parameters: k.call(block[ADDRESS], block, k.bases, scratch, *parameters)


class _Nested(Field[Any, Any]):
    def __init__(self, kind: "type[Arguments]") -> None:
        self._kind = kind

    def read(self, k: KernelBuilder, path: str) -> Any:
        return self._kind.read_by(k, f"{path}.")


class _Each(_Nested):
    """A tuple of records, which a kernel indexes while it is generated."""

    def read(self, k: KernelBuilder, path: str) -> Any:
        return _Records(lambda n: self._kind.read_by(k, f"{path}.{n}."))


class _Records:
    __iter__ = None  # Only the kernel knows how many there are.

    def __init__(self, record: Callable[[int], "Arguments"]) -> None:
        self._record = record

    def __getitem__(self, n: int) -> "Arguments":
        return self._record(n)


@dataclass_transform(kw_only_default=True)
class Arguments:
    """A field is one of the kinds above, another record, or a tuple of records. Methods generate code."""

    _k: KernelBuilder
    _prefix: str
    _names: frozenset[str] = frozenset()

    def __init_subclass__(cls) -> None:
        for name, kind in inspect.get_annotations(cls).items():
            field: Any
            if not isinstance(kind, type):
                field = _Each(get_args(kind)[0])
            else:
                field = _Nested(kind) if issubclass(kind, Arguments) else kind()
            field.name, cls._names = name, cls._names | {name}
            setattr(cls, name, field)

    def __init__(self, **given: Any) -> None:
        assert given.keys() == self._names, f"{type(self).__name__} differs in {given.keys() ^ self._names}"
        self.__dict__ = given  # These hide the fields, which are for kernels.

    @classmethod
    def read_by(cls, k: KernelBuilder, prefix: str = "") -> Self:
        args = object.__new__(cls)
        args._k, args._prefix = k, prefix
        return args
