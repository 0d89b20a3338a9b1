"""Compiling routines, once for each machine, and loading them, once for each process."""

from __future__ import annotations

import hashlib
import json
import os
import sys
import threading
from functools import cache
from pathlib import Path

import llvmlite
import numpy as np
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

    def __init__(self, address: int, argument_words: dict[str, str], library: object) -> None:
        self.address, self._library = address, library  # The code is unloaded when its library is dropped.
        self.argument_words = [
            ([int(step) if step.isdigit() else step for step in path.split(".")], encoding)
            for path, encoding in argument_words.items()
        ]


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
        self._salt = f"{target} {llvmlite.__version__} {np.__version__} {_generators_version()}"
        self._loaded: dict[Routine, Compiled] = {}

    def __getitem__(self, routine: Routine) -> Compiled:
        if found := self._loaded.get(routine):
            return found
        with _lock:
            if routine not in self._loaded:
                self._loaded[routine] = self._load(routine)
            return self._loaded[routine]

    def _load(self, routine: Routine) -> Compiled:
        key = hashlib.sha256(f"{_origin(type(routine))} {routine!r} {self._salt}".encode()).hexdigest()[:40]
        symbol = type(routine).__name__
        if (entry := disk.read(key)) is None:
            builder = routine.generate(self.target)
            code = self._machine.emit_object(self._optimised(builder.module(symbol)))
            entry = json.dumps(builder.argument_words).encode() + b"\n" + code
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


def generator_sources() -> list[Path]:
    """All code that a kernel's generator can import: the layers from this back end down, by the import contract."""
    root = Path(__file__).parents[3]
    folders = ["backends/cpu", "backends/lowering", "engine", "ir", "passes"]
    modules = [*root.glob("*.py"), *root.glob("backends/*.py")]
    return sorted(modules + [path for folder in folders for path in (root / folder).rglob("*.py")])


def _generators_version() -> str:
    """Changes with any edit that could change a kernel, so that a stale one is never loaded."""
    sources = generator_sources()
    digest = hashlib.sha256(b"" if sources else os.urandom(16))  # A frozen application has nothing to go by.
    for path in sources:
        digest.update(path.read_bytes())
    return digest.hexdigest()


@cache
def _origin(generator: type) -> str:
    """Nothing tells whether a generator from outside oarlock has been edited, so its kernels last for one process."""
    return generator.__module__ if generator.__module__.startswith("oarlock.") else os.urandom(16).hex()
