"""Makes `import paddle`, and if asked `import onnxruntime`, find a stand-in. Nothing is imported until then."""

from __future__ import annotations

import importlib.util
import sys
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from pathlib import Path

from oarlock.compat.errors import UnsupportedModuleError, outside_the_stand_in
from oarlock.errors import OarlockError


@dataclass(frozen=True)
class StandIn:
    """The finder of one package. Each has a folder of its own, so that the path can have one without the other."""

    package: str
    folder: str
    beside: str  # The module of `oarlock.compat` that works beside the real package.

    @property
    def file(self) -> str:
        return str(Path(self.folder, f"{self.package}.py"))

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name == self.package:
            return importlib.util.spec_from_file_location(name, self.file, submodule_search_locations=[])
        if name.startswith(f"{self.package}."):  # The submodules that exist were registered along with their parent.
            raise UnsupportedModuleError(outside_the_stand_in(name))
        return None


_PADDLE = StandIn("paddle", str(Path(__file__).with_name("importable")), "inference")
_ONNXRUNTIME = StandIn("onnxruntime", str(Path(__file__).with_name("importable_onnxruntime")), "onnxruntime")


def stand_ins(onnxruntime: bool) -> list[StandIn]:
    return [_PADDLE, _ONNXRUNTIME] if onnxruntime else [_PADDLE]


def install(*, onnxruntime: bool = False) -> None:
    """From now on `import paddle` gives the stand-in, in this process and in its `multiprocessing` workers.

    With `onnxruntime`, so does `import onnxruntime`. An installed package is hidden from them, and left as it is.
    One that has been imported already is an error.
    """
    for each in stand_ins(onnxruntime):
        if (module := sys.modules.get(each.package)) and (file := getattr(module, "__file__", None)) != each.file:
            raise OarlockError(
                f"another {each.package} is imported already, from {file}: call oarlock.compat.install() before "
                f"importing it, or use `from oarlock.compat import {each.beside}` beside it"
            )
    for each in stand_ins(onnxruntime):
        if each not in sys.meta_path:
            sys.meta_path.insert(0, each)
        if each.folder not in sys.path:
            sys.path.insert(1, each.folder)  # A spawned worker gets the path but no finder. Scripts rely on entry 0.
