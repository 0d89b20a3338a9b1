"""What `Config.enable_profile` asks for: the time of each kind of op, shown when the predictor goes."""

from __future__ import annotations

import sys
from collections import Counter, defaultdict

from oarlock.runtime.cost import Cost


class Profile:
    def __init__(self) -> None:
        self._seconds: dict[str, float] = defaultdict(float)
        self._calls: Counter[str] = Counter()

    def add(self, cost: Cost) -> None:
        for op in cost.ops:
            kind = f"{op.name} on {op.device}"
            self._seconds[kind] += op.seconds
            self._calls[kind] += op.calls

    def show(self) -> None:
        ranked = sorted(self._seconds.items(), key=lambda item: -item[1])
        rows = [f"{seconds * 1e3:12.3f}{self._calls[kind]:9}  {kind}" for kind, seconds in ranked]
        print(f"{'ms':>12}{'calls':>9}  op", *rows, sep="\n", file=sys.stderr)
