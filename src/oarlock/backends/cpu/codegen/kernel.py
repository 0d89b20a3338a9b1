"""Kernels, which the dispatcher calls, and subroutines, which kernels call."""

from __future__ import annotations

from abc import abstractmethod
from typing import Any, ClassVar, Generic, TypeVar, get_args

from oarlock.backends.cpu.codegen.arguments import ITEMS, ITEMS_PER_TASK, Arguments, KernelBuilder
from oarlock.backends.cpu.codegen.builder import Builder, Routine
from oarlock.backends.cpu.codegen.target import Target
from oarlock.backends.cpu.codegen.values import Val
from oarlock.immutable import immutable

Args = TypeVar("Args", bound=Arguments)


@immutable
class Task:
    """A launch's work is a number of items, such as rows. A task does those from `first` up to `end`."""

    first: Val
    end: Val


@immutable
class _TakesArguments(Routine, Generic[Args]):
    arguments: ClassVar[Any]  # The class in the brackets, as in `Kernel[MapArguments]`.

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for base in vars(cls).get("__orig_bases__", ()):
            cls.arguments = next(iter(get_args(base)), None)


@immutable
class Kernel(_TakesArguments[Args]):
    """Does one task of a launch. Tasks run in any order and on any thread, and no result may depend on their sizes."""

    @abstractmethod
    def emit(self, k: KernelBuilder, args: Args, task: Task) -> None: ...

    def generate(self, target: Target) -> Builder:
        k = KernelBuilder(target)
        first = k.int_parameter() * k.block[ITEMS_PER_TASK]
        self.emit(k, self.arguments.read_by(k), Task(first, k.minimum(first + k.block[ITEMS_PER_TASK], k.block[ITEMS])))
        return k


@immutable
class Subroutine(_TakesArguments[Args]):
    """A part of a kernel that is compiled apart, so that its variants do not multiply the kernel's.

    It declares its parameters with `k.int_parameter` and `k.pointer_parameter`, and is called through a `Closure`.
    """

    @abstractmethod
    def emit(self, k: KernelBuilder, args: Args) -> None: ...

    def generate(self, target: Target) -> Builder:
        k = KernelBuilder(target)
        self.emit(k, self.arguments.read_by(k))
        return k
