"""A finished kernel: all that its binary depends on."""

from __future__ import annotations

import hashlib
import linecache
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple


class Parameter(NamedTuple):
    name: str
    type: str  # In Triton's spelling, such as "i32" or "*fp16".
    multiple: int = 1  # The compiler may assume that the number, or the address, is a multiple of this.


@dataclass(frozen=True)
class Kernel:
    name: str
    parameters: tuple[Parameter, ...]
    body: str  # It may use `tl`, `libdevice`, and `add`, `mul`, `larger` and `smaller` to reduce with.
    warps: int  # In each task.
    stages: int  # How many turns of a loop have their loads in flight at once.

    @property
    def source(self) -> str:
        return f"def {self.name}({', '.join(parameter.name for parameter in self.parameters)}):\n{self.body}"

    def define(self, names: Mapping[str, Any]) -> Callable[..., None]:
        """The kernel as a Python function that sees `names`. Triton finds its text through `linecache`."""
        source = self.source
        file = f"<oarlock kernel {hashlib.sha256(source.encode()).hexdigest()[:16]}>"
        linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
        scope: dict[str, Any] = {"__name__": "oarlock_kernels", **names}
        exec(compile(source, file, "exec"), scope)
        return scope[self.name]
