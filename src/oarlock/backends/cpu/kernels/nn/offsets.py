"""The offsets of packed sequences, as a kernel reads them. They are data, so no address may depend on their sense."""

from typing import Self

from oarlock.backends.cpu.codegen.arguments import Arguments, Int, IntPointer, KernelBuilder
from oarlock.backends.cpu.codegen.values import Val
from oarlock.backends.cpu.launching.builder import LaunchBuilder
from oarlock.backends.lowering.extents import Extent
from oarlock.backends.lowering.tensor import Tensor
from oarlock.backends.lowering.views import dense


class Offsets(Arguments):
    starts: IntPointer
    count: Int  # Of sequences.
    rows: Int

    @classmethod
    def of(cls, b: LaunchBuilder, offsets: Tensor, rows: Extent) -> Self:
        return cls(starts=dense(b, offsets), count=offsets.size - 1, rows=rows)

    def span(self, k: KernelBuilder, n: Val) -> tuple[Val, Val]:
        """A sequence's first row and its length, both kept within the rows that there are."""
        start = k.minimum(k.maximum(self.starts[n], 0), self.rows)
        return start, k.minimum(k.maximum(self.starts[n + 1], start), self.rows) - start

    def first_from(self, k: KernelBuilder, row: Val) -> Val:
        """The first sequence that starts at `row` or later. Tasks that share out rows so get equal work."""
        low, high = k.variable(0), k.variable(self.count)
        with k.while_(lambda: low.value < high.value):
            middle = (low.value + high.value) >> 1
            is_earlier = self.starts[middle] < row
            low.value, high.value = (
                k.select(is_earlier, middle + 1, low.value),
                k.select(is_earlier, high.value, middle),
            )
        return low.value
