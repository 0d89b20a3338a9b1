"""Compiling routines, once for each machine, and loading them, once for each process."""

from __future__ import annotations

import hashlib
import json
import os
import sys
import threading
from functools import cache
from operator import itemgetter
from pathlib import Path

import llvmlite
from llvmlite import binding as llvm

from oarlock.backends.cpu.codegen import cache as disk
from oarlock.backends.cpu.codegen.builder import Routine
from oarlock.backends.cpu.codegen.target import Target
from oarlock.errors import DeviceError

_lock = threading.RLock()
if hasattr(os, "register_at_fork"):  # A fork waits for a compilation, so the child never inherits half of one.
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class Compiled:
    """Loaded code, and the layout of its argument block."""

    def __init__(self, address: int, arguments: dict[str, str], library: object) -> None:
        self.address, self._library = address, library  # The code is unloaded when its library is dropped.
        self.names = tuple(arguments)
        self.pick = itemgetter(*arguments) if len(arguments) > 1 else lambda given: [given[name] for name in arguments]
        self.pointers, self.numbers, self.tables = (
            [n for n, kind in enumerate(arguments.values()) if kind == wanted]
            for wanted in ("pointer", "number", "table")
        )


class Compiler:
    def __init__(self, target: Target) -> None:
        self.target = target
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        try:
            llvm.check_jit_execution()
        except OSError as error:
            raise DeviceError(f"this system forbids generated code ({error}); use device='reference'") from None
        self._machine = llvm.Target.from_triple(target.triple).create_target_machine(
            target.cpu, target.features, opt=2, reloc="pic", codemodel="small"
        )
        # The older linker aborts the process when a 32-bit offset overflows, as calls to libm do under emulation.
        self._jit = llvm.create_lljit_compiler(self._machine, use_jit_link=sys.platform != "win32")
        self._salt = f"{target} {llvmlite.__version__} {_generators_version()}"
        self._loaded: dict[Routine, Compiled] = {}

    def __getitem__(self, routine: Routine) -> Compiled:
        if found := self._loaded.get(routine):
            return found
        with _lock:
            if routine not in self._loaded:
                self._loaded[routine] = self._load(routine)
            return self._loaded[routine]

    def _load(self, routine: Routine) -> Compiled:
        key = hashlib.sha256(f"{type(routine).__module__} {routine!r} {self._salt}".encode()).hexdigest()[:40]
        symbol = type(routine).__name__
        if (entry := disk.read(key)) is None:
            builder = routine.generate(self.target)
            code = self._machine.emit_object(self._optimised(builder.module(symbol)))
            entry = json.dumps(builder.arguments).encode() + b"\n" + code
            disk.write(key, entry)
        names, _, code = entry.partition(b"\n")
        linker = llvm.JITLibraryBuilder().add_object_img(code).add_current_process().export_symbol(symbol)
        library = linker.link(self._jit, f"{key}.{len(self._loaded)}")
        return Compiled(library[symbol], json.loads(names), library)

    def _optimised(self, text: str) -> llvm.ModuleRef:
        module = llvm.parse_assembly(text, llvm.create_context())  # A shared context would keep every constant.
        module.triple, module.data_layout = self.target.triple, str(self._machine.target_data)
        module.verify()
        # Kernels are vectorised and unrolled as written, so these few passes do as well as -O2, in far less time.
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_new_gvn_pass()
        passes.add_simplify_cfg_pass()
        passes.add_loop_rotate_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, llvm.create_pass_builder(self._machine, llvm.create_pipeline_tuning_options()))
        return module


@cache
def compiler_for(target: Target) -> Compiler:
    with _lock:
        return Compiler(target)


def _generators_version() -> str:
    """Changes with any edit to the back end, so that a stale kernel is never loaded."""
    sources = sorted(Path(__file__).parent.parent.rglob("*.py"))
    digest = hashlib.sha256(b"" if sources else os.urandom(16))  # A frozen application has nothing to go by.
    for path in sources:
        digest.update(path.read_bytes())
    return digest.hexdigest()
