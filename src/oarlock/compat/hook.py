"""Makes `import paddle` find the stand-in. Nothing is written to disk, and nothing is imported until then."""

from __future__ import annotations

import importlib.util
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path

from oarlock.compat.errors import UnsupportedModuleError, outside_the_stand_in
from oarlock.errors import OarlockError

FOLDER = str(Path(__file__).with_name("importable"))
_FILE = str(Path(FOLDER, "paddle.py"))


class _Finder:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name == "paddle":
            return importlib.util.spec_from_file_location(name, _FILE, submodule_search_locations=[])
        if name.startswith("paddle."):  # The submodules that exist were registered along with their parent.
            raise UnsupportedModuleError(outside_the_stand_in(name))
        return None


def install() -> None:
    """From now on `import paddle` gives the stand-in, in this process and in its `multiprocessing` workers.

    An installed Paddle is hidden from them, and left as it is. One that has been imported already is an error.
    """
    if (paddle := sys.modules.get("paddle")) and (file := getattr(paddle, "__file__", None)) != _FILE:
        raise OarlockError(
            f"another paddle is imported already, from {file}: call oarlock.compat.install() before importing it, "
            "or use `from oarlock.compat import inference` beside it"
        )
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)
    if FOLDER not in sys.path:
        sys.path.insert(1, FOLDER)  # A spawned worker gets the path but not the finder. Scripts rely on entry 0.
