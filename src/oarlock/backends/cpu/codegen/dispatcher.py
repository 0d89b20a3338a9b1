"""The generated code that walks a list of launches, and that workers wait in. `engine/abi.py` has its data.

The calling thread leads. For each launch it deals every thread of its team a range of tasks, in order, so that a core
tends to get the part of a tensor that it wrote last. A thread that runs out takes from the others' ranges. Nothing
waits for a thread that holds no task, so a worker may be asleep, lose its core or move to another team at any time.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from oarlock.backends.cpu.codegen.builder import Builder, Index, Routine, Variable
from oarlock.backends.cpu.codegen.target import Target
from oarlock.backends.cpu.codegen.values import Ptr, Val
from oarlock.engine import abi
from oarlock.immutable import immutable
from oarlock.ir.types import BOOL, FLOAT32, INT32, INT64

_SPINS_BEFORE_YIELDING = 512
_SPINS_BETWEEN_YIELDS = 64  # With more threads than cores, the thread that we wait for may need ours.
_SPINS_BEFORE_SLEEP = 1 << 15  # About a millisecond.


def _load(k: Builder, word: Ptr) -> Val:
    return k.value(f"load atomic i64, {word} acquire, align 8", INT64)


def _store(k: Builder, word: Ptr, value: Index) -> None:
    k.lines.append(f"store atomic {k.unify(value)[0]}, {word} release, align 8")


def _update(k: Builder, operation: str, word: Ptr, operand: Index) -> Val:
    """An atomic "add" or "xchg", which gives the word's old value."""
    return k.value(f"atomicrmw {operation} {word}, {k.unify(operand)[0]} acq_rel", INT64)


def _seat(team: Ptr, number: Index) -> Ptr:
    return team + abi.SEATS + number * abi.SPACING


def _has_task(span: Val) -> Val:
    return (span & 0xFFFFFFFF) < (span >> 32)


def _spin(k: Builder, team: Ptr, spins: Variable) -> None:
    spins.value += 1
    for yields in k.either((spins.value > _SPINS_BEFORE_YIELDING) & (spins.value % _SPINS_BETWEEN_YIELDS).equals(0)):
        if yields:
            k.call(team[abi.YIELD])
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


def _run_task(k: Builder, launch: Ptr, bases: Ptr, scratch: Ptr, task: Val) -> None:
    with k.when(_load(k, bases + abi.FAULT).equals(0)):
        k.call(launch[abi.KERNEL], launch[abi.ARGUMENTS], bases, scratch, task)


def _take_tasks(k: Builder, team: Ptr, own: Index, seats: Val, run: Callable[[Val], Val]) -> Val:
    """Runs tasks from each range in turn, its `own` first, and gives their number. `run` says whether to go on."""
    done, goes_on = k.variable(0), k.variable(k.constant(1, BOOL))
    with k.loop(seats) as turn:
        word = _seat(team, k.select(turn + own < seats, turn + own, turn + own - seats)) + abi.RANGE
        with k.while_(lambda: goes_on.value & _has_task(_load(k, word))):
            span = _update(k, "add", word, 1)
            with k.when(_has_task(span)):
                goes_on.value = run(span & 0xFFFFFFFF)
                done.value += 1
    return done.value


@immutable
class Lead(Routine):
    """Runs launches in order, each after the one before has ended: (team, launches, count, bases, scratch, stride)."""

    def generate(self, target: Target) -> Builder:
        k = Builder(target)
        team, launches, count = k.pointer_parameter(INT64), k.pointer_parameter(INT64), k.int_parameter()
        bases, scratch, stride = k.pointer_parameter(INT64), k.pointer_parameter(), k.int_parameter()
        team[abi.BASES], team[abi.SCRATCH], team[abi.SCRATCH_STRIDE] = bases.address, scratch.address, stride
        _store(k, team + abi.RUNNING, 1)
        index = k.variable(0)
        with _flushing_denormals(k), k.while_(lambda: (index.value < count) & _load(k, bases + abi.FAULT).equals(0)):
            launch = launches + index.value * abi.LAUNCH_WORDS
            index.value += 1
            for is_shared in k.either(launch[abi.TASKS] > 1):
                if is_shared:
                    self._share(k, team, launch, bases, scratch)
                else:
                    _run_task(k, launch, bases, scratch, k.constant(0))
        _store(k, team + abi.RUNNING, 0)
        return k

    def _share(self, k: Builder, team: Ptr, launch: Ptr, bases: Ptr, scratch: Ptr) -> None:
        tasks, size = launch[abi.TASKS], _load(k, team + abi.SIZE)
        with k.when(team[abi.DEALT].differs(size)):  # Workers spin on this cache line, so it is rarely written.
            _store(k, team + abi.DEALT, size)
        team[abi.LAUNCH] = launch.address
        _store(k, team + abi.FINISHED, 0)
        with k.loop(size) as seat:
            first, end = ((tasks * n + size - 1) // size for n in (seat, seat + 1))
            _store(k, _seat(team, seat) + abi.RANGE, end << 32 | first)

        def run(task: Val) -> Val:
            _run_task(k, launch, bases, scratch, task)
            return k.constant(1, BOOL)

        left, spins = tasks - _take_tasks(k, team, 0, size, run), k.variable(0)
        with k.while_(lambda: _load(k, team + abi.FINISHED) < left):
            _spin(k, team, spins)


@immutable
class EndTurn(Routine):
    """The kernel between two turns of a loop. `engine/turns.py` says what it does."""

    def generate(self, target: Target) -> Builder:
        k = Builder(target)
        args, bases = k.pointer_parameter(INT64), k.pointer_parameter(INT64)
        outputs, count = bases + args[abi.FIRST_OUTPUT], args[abi.OUTPUTS]
        bases[abi.TURNS] += 1
        with k.when(~Ptr.at(outputs[args[abi.CONDITION]], BOOL)[0]):
            _store(k, bases + abi.FAULT, abi.STOPPED)
        with k.loop(args[abi.MOVES]) as n:
            move = args + abi.FIRST_MOVE + n * 2
            bases[move[0]] = bases[move[1]]
        with k.loop(count) as n:
            outputs[n], outputs[count + n] = outputs[count + n], outputs[n]
        return k


@immutable
class Serve(Routine):
    """Helps the team that a worker's post names: (post). It returns when there is none, or no run for a while."""

    def generate(self, target: Target) -> Builder:
        k = Builder(target)
        word, spins = k.pointer_parameter(INT64), k.variable(0)
        post = k.variable(_load(k, word))
        with _flushing_denormals(k), k.while_(lambda: post.value.differs(0)):
            team = Ptr.at(post.value & (1 << abi.ADDRESS_BITS) - 1, INT64)
            self._help(k, team, post.value >> abi.ADDRESS_BITS, spins, lambda: _load(k, word).equals(post.value))
            _spin(k, team, spins)
            is_wanted = (spins.value < _SPINS_BEFORE_SLEEP) | _load(k, team + abi.RUNNING).differs(0)
            post.value = k.select(is_wanted, _load(k, word), 0)
        return k

    def _help(self, k: Builder, team: Ptr, seat: Val, spins: Variable, keeps_post: Callable[[], Val]) -> None:
        def run(task: Val) -> Val:
            # These are read only once a task is ours: the launch cannot end, or change, until we report it.
            launch, bases = Ptr.at(team[abi.LAUNCH], INT64), Ptr.at(team[abi.BASES], INT64)
            _run_task(k, launch, bases, Ptr.at(team[abi.SCRATCH] + seat * team[abi.SCRATCH_STRIDE], FLOAT32), task)
            return keeps_post()

        dealt, taken = _load(k, team + abi.DEALT), _seat(team, seat) + abi.TAKEN
        own = k.select(seat < dealt, seat, 0)  # A worker that joins in the middle of a launch has no range yet.
        # The worker that had this seat before may still be finishing a task in its scratch memory.
        with k.when(_has_task(_load(k, _seat(team, own) + abi.RANGE))), k.when(_update(k, "xchg", taken, 1).equals(0)):
            done = _take_tasks(k, team, own, dealt, run)
            _store(k, taken, 0)
            _update(k, "add", team + abi.FINISHED, done)
            spins.value = 0
