"""The generated code that walks a list of launches, and that workers wait in.

The calling thread leads. For each launch it deals every thread a range of tasks, in order, so that a core tends to get
the part of a tensor that it wrote last. A thread that runs out takes from the others' ranges. Nothing waits for a
thread that holds no task, so a worker that is asleep or has lost its core only costs its help.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from oarlock.backends.cpu.codegen.builder import Builder, Routine, Variable
from oarlock.backends.cpu.codegen.kernel import FAULT_ARGUMENTS
from oarlock.backends.cpu.codegen.target import Target
from oarlock.backends.cpu.codegen.values import Ptr, Val
from oarlock.immutable import immutable
from oarlock.ir.types import FLOAT32, INT32, INT64

LAUNCH_WORDS = 3  # The kernel, its arguments and the number of tasks.

# The words of a pool's control block. What different threads write is on different pairs of cache lines.
SPACING = 16
THREADS, YIELD, CLOSED, RUNNING, BASES, SCRATCH, SCRATCH_STRIDE = range(7)
LAUNCH, FINISHED, RANGES = SPACING, 2 * SPACING, 3 * SPACING  # A thread's range is `end << 32 | next`.

_SPINS_BEFORE_YIELDING = 512
_SPINS_BETWEEN_YIELDS = 64  # With more threads than cores, the thread that we wait for may need ours.
_SPINS_BEFORE_SLEEP = 1 << 15  # About a millisecond.


def _load(k: Builder, word: Ptr) -> Val:
    return k.value(f"load atomic i64, {word} acquire, align 8", INT64)


def _store(k: Builder, word: Ptr, value: Val | int) -> None:
    k.lines.append(f"store atomic {k.unify(value)[0]}, {word} release, align 8")


def _fetch_add(k: Builder, word: Ptr, amount: Val | int) -> Val:
    return k.value(f"atomicrmw add {word}, {k.unify(amount)[0]} acq_rel", INT64)


def _has_task(span: Val) -> Val:
    return (span & 0xFFFFFFFF) < (span >> 32)


def _relax(k: Builder, control: Ptr, spins: Variable) -> None:
    spins.value += 1
    for yields in k.either((spins.value > _SPINS_BEFORE_YIELDING) & (spins.value % _SPINS_BETWEEN_YIELDS).equals(0)):
        if yields:
            k.call(control[YIELD])
        elif k.target.is_x86:
            k.external("llvm.x86.sse2.pause", "void")
        else:
            k.external("llvm.aarch64.isb", "void", "i32 15")


@contextmanager
def _flushing_denormals(k: Builder) -> Iterator[None]:
    """They cost some CPUs a hundred cycles each. The thread gets its own mode back."""
    if k.target.is_x86:
        saved, ours = k.stack(1, INT32), k.stack(1, INT32)
        k.external("llvm.x86.sse.stmxcsr", "void", str(saved))
        ours[0] = 0x9FC0  # Also rounds to nearest and traps nothing, whatever the caller does.
        k.external("llvm.x86.sse.ldmxcsr", "void", str(ours))
        yield
        k.external("llvm.x86.sse.ldmxcsr", "void", str(saved))
    else:
        mode = k.external("llvm.aarch64.get.fpcr", "i64")
        k.external("llvm.aarch64.set.fpcr", "void", f"i64 {1 << 24}")
        yield
        k.external("llvm.aarch64.set.fpcr", "void", f"i64 {mode}")


def _drain(k: Builder, control: Ptr, me: Val | int, run: Callable[[Val], None]) -> Val:
    """Runs tasks until no range has any, and gives their number."""
    done, threads = k.variable(0), control[THREADS]
    with k.loop(threads) as turn:
        word = control + RANGES + k.select(turn + me < threads, turn + me, turn + me - threads) * SPACING
        with k.while_(lambda: _has_task(_load(k, word))):
            span = _fetch_add(k, word, 1)
            with k.when(_has_task(span)):
                run(span & 0xFFFFFFFF)
                done.value += 1
    return done.value


@immutable
class Lead(Routine):
    """(control, launches, count, bases, scratch, scratch stride). With no control block, it works alone."""

    def generate(self, target: Target) -> Builder:
        k = Builder(target)
        control, launches, count = k.pointer_parameter(INT64), k.pointer_parameter(INT64), k.int_parameter()
        bases, scratch, stride = k.pointer_parameter(INT64), k.pointer_parameter(), k.int_parameter()
        has_workers = control.address.differs(0)
        with k.when(has_workers):
            control[BASES], control[SCRATCH], control[SCRATCH_STRIDE] = bases.address, scratch.address, stride
            _store(k, control + RUNNING, 1)
        index = k.variable(0)
        with _flushing_denormals(k), k.while_(lambda: (index.value < count) & bases[FAULT_ARGUMENTS].equals(0)):
            launch = launches + index.value * LAUNCH_WORDS
            self._launch(
                k, control, launch, has_workers, lambda task: k.call(launch[0], launch[1], bases, scratch, task)
            )
            index.value += 1
        with k.when(has_workers):
            _store(k, control + RUNNING, 0)
        return k

    def _launch(self, k: Builder, control: Ptr, launch: Ptr, has_workers: Val, run: Callable[[Val], None]) -> None:
        tasks = launch[2]
        for is_shared in k.either(has_workers & (tasks > 1)):
            if not is_shared:
                with k.loop(tasks) as task:
                    run(task)
                continue
            threads = control[THREADS]
            control[LAUNCH] = launch.address
            _store(k, control + FINISHED, 0)
            with k.loop(threads) as thread:
                first, end = ((tasks * n + threads - 1) // threads for n in (thread, thread + 1))
                _store(k, control + RANGES + thread * SPACING, end << 32 | first)
            left, spins = tasks - _drain(k, control, 0, run), k.variable(0)
            with k.while_(lambda: _load(k, control + FINISHED) < left):  # noqa: B023
                _relax(k, control, spins)


@immutable
class Serve(Routine):
    """(control, thread). Helps with launches, and returns when there has been no run for a while."""

    def generate(self, target: Target) -> Builder:
        k = Builder(target)
        control, me, spins = k.pointer_parameter(INT64), k.int_parameter(), k.variable(0)

        def run(task: Val) -> None:
            # Read only once a task is ours: the launch cannot end, or change, until we report it.
            launch, scratch = Ptr.at(control[LAUNCH], INT64), control[SCRATCH] + me * control[SCRATCH_STRIDE]
            k.call(launch[0], launch[1], control[BASES], Ptr.at(scratch, FLOAT32), task)

        def is_wanted() -> Val:
            is_recent = (spins.value < _SPINS_BEFORE_SLEEP) | _load(k, control + RUNNING).differs(0)
            return is_recent & _load(k, control + CLOSED).equals(0)

        with _flushing_denormals(k), k.while_(is_wanted):
            for has_work in k.either(_has_task(_load(k, control + RANGES + me * SPACING))):
                if has_work:
                    _fetch_add(k, control + FINISHED, _drain(k, control, me, run))
                    spins.value = 0
                else:
                    _relax(k, control, spins)
        return k
