"""A profile: the costs of several dry runs, as a table, as JSON and as a trace."""

import itertools
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any, Self

from oarlock import Cost, OpCost
from oarlock.backends.device import REFERENCE
from oarlock.cli.terminal import duration, megabytes, say, say_table

if TYPE_CHECKING:
    from oarlock.backends.cpu.peaks import Peaks

_RATES = (">ms", ">share", ">GFLOP/s", ">of peak", ">GB/s", ">of peak")


@dataclass(frozen=True)
class Profile:
    cost: Cost
    peaks: "Peaks | None"  # None if nothing ran on the CPU's kernels.

    @classmethod
    def measure(cls, dry_run: Callable[[], Cost], repeats: int, threads: int | None) -> Self:
        """Each time is a median. Dry runs change nothing, so all of them run the same instructions."""
        costs = [dry_run() for _ in range(repeats)]
        ops = [
            replace(runs[0], seconds=statistics.median(op.seconds for op in runs))
            for runs in zip(*(cost.ops for cost in costs))
        ]
        cost = replace(costs[-1], seconds=statistics.median(cost.seconds for cost in costs), ops=tuple(ops))
        if not any(op.device == "cpu" for op in ops):
            return cls(cost, None)
        from oarlock.backends.cpu.peaks import measure_peaks

        return cls(cost, measure_peaks(threads))

    def show(self, top: int | None = None) -> None:
        """Every instruction in running order, or the `top` slowest; then the totals."""
        ops = list(enumerate(self.cost.ops))
        if top:
            ops = sorted(ops, key=lambda numbered: -numbered[1].seconds)[:top]
        say_table(
            (">#", *_RATES, "device", "type", "kernel", "shapes, and source ops"),
            ([str(n), *self._rates([op]), op.device, number_type(op), op.kernel, described(op)] for n, op in ops),
        )
        say()
        self._show_by_kind()
        say()
        self._show_totals()

    def as_json(self) -> dict[str, Any]:
        fields = ("gflops", "bf16_gflops", "int8_gflops", "gbytes_per_second", "isa", "threads")
        return {**asdict(self.cost), "peaks": self.peaks and {name: getattr(self.peaks, name) for name in fields}}

    def as_trace(self) -> dict[str, Any]:
        """Chrome's trace event format, which Perfetto opens. Instructions are laid end to end, in microseconds."""
        events, clock = [], 0  # Whole nanoseconds, so that rounding cannot make neighbours overlap.
        for op in self.cost.ops:
            length = max(round(op.seconds * 1e9), 1)
            place = {"ph": "X", "pid": 1, "tid": 1, "ts": clock / 1e3, "dur": (length - 0.5) / 1e3}
            events.append({"name": op.name, "cat": op.device, **place, "args": asdict(op)})
            clock += length
        return {"traceEvents": events, "displayTimeUnit": "ms"}

    def _show_by_kind(self) -> None:
        kinds: dict[tuple[str, str, str], list[OpCost]] = defaultdict(list)
        for op in self.cost.ops:
            kinds[op.device, number_type(op), op.name].append(op)
        ranked = sorted(kinds.items(), key=lambda kind: -_seconds(kind[1]))
        rows = ([str(len(ops)), *self._rates(ops), *kind] for kind, ops in ranked)
        say_table((">count", *_RATES, "device", "type", "op"), rows)

    def _show_totals(self) -> None:
        cost, peaks = self.cost, self.peaks
        gflop = sum(op.flops for op in cost.ops) / 1e9
        say(f"one run: {duration(cost.seconds)}, {gflop:.3f} GFLOP, {gflop / cost.seconds:.1f} GFLOP/s")
        say(f"{len(cost.ops)} instructions, timed one by one: {duration(_seconds(cost.ops))}")
        say(f"weights and working memory: {megabytes(cost.peak_bytes)}")
        if peaks:
            by_type = {"fp32": peaks.gflops, "bf16": peaks.bf16_gflops, "int8": peaks.int8_gflops}
            arithmetic = ", ".join(f"{rate:.0f} in {type_}" for type_, rate in by_type.items() if rate)
            rates = f"GFLOP/s {arithmetic}; {peaks.gbytes_per_second:.0f} GB/s from memory"
            say(f"this machine's peaks: {rates} ({peaks.isa}, threads: {peaks.threads})")
        fallen = [op for op in cost.ops if op.device == REFERENCE]
        listing = f"{counted([op.name for op in fallen])}; {duration(_seconds(fallen))}" if fallen else "none"
        say(f"on the NumPy reference: {listing}")

    def _rates(self, ops: Sequence[OpCost]) -> list[str]:
        """The `ops` have one device and one number type. A GPU's are not held against the CPU's peaks."""
        seconds, total = _seconds(ops), _seconds(self.cost.ops)
        cells = [f"{seconds * 1e3:.3f}", f"{seconds / total:.1%}" if total else ""]
        cpu = self.peaks if ops[0].device in ("cpu", REFERENCE) else None
        peaks = (cpu.gflops_in(ops[0].number_type), cpu.gbytes_per_second) if cpu else (0, 0)
        for amount, peak in zip((sum(op.flops for op in ops), sum(op.bytes for op in ops)), peaks):
            rate = amount / seconds / 1e9 if seconds else 0
            cells += [f"{rate:.1f}" if rate else "", f"{rate / peak:.0%}" if rate and peak else ""]
        return cells


def _seconds(ops: Sequence[OpCost]) -> float:
    return sum(op.seconds for op in ops)


def number_type(op: OpCost) -> str:
    return f"{op.number_type} ({op.weight_type} weights)" if op.weight_type else op.number_type


def described(op: OpCost) -> str:
    types = op.shapes.replace("float32", "").replace(", ", ",").replace("],", "] ").split()
    shapes = " ".join(times(text, len(list(run))) for text, run in itertools.groupby(types))
    calls = f"{op.calls} calls of " if op.calls > 1 else ""
    return f"{calls}{shapes}  {counted([source.partition(' (')[0] for source in op.sources])}"


def counted(names: Sequence[str]) -> str:
    return ", ".join(itertools.starmap(times, Counter(names).items()))


def times(text: str, count: int) -> str:
    return text if count == 1 else f"{text} x{count}"
