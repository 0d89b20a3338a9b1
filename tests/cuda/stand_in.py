"""A stand-in for `cuda.bindings.driver` that records each call, and holds it to the driver's documented rules.

It loads real binaries, reads each launch's arguments by the binary's own parameter list, and runs the kernel in the
interpreter. As on a GPU, nothing in the stream happens until the host waits for it.
"""

import ctypes
import inspect
import itertools
import re
import subprocess
import tempfile
import threading
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
import triton
from cuda.bindings import driver as real

from oarlock.backends.cuda.codegen import compiler
from oarlock.backends.cuda.execution.interpreter import Interpreted

compiled = cache(compiler.compile_kernel)
STATUS = real.CUresult
SHARED_BYTES = 99 << 10  # The least of any GPU from sm_80 on.
_NEED_NO_CONTEXT = ("cuInit", "cuDriver", "cuDevice", "cuCtxPush")
_ALLOWED_IN_CAPTURE = ("cuLaunchKernel", "cuMemcpyHtoDAsync", "cuMemcpyDtoHAsync", "cuStreamEndCapture")


class Refusal(Exception):
    """A failure that a test has asked for, or that a real driver could give to correct code."""


@cache
def has_no_driver():
    try:
        real.cuDriverGetVersion()
    except RuntimeError:
        return True
    return False


@cache
def described(cubin):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        Path(file.name).write_bytes(cubin)
        return subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-elf", file.name], text=True)


def cuda_major(cubin):
    """Of the toolkit that made the binary, as the binary itself says."""
    return int(re.search(r"(?:toolkit ?= ?|Tool Kit Version: ?|release )(\d\d)", described(cubin))[1])


@cache
def parameter_sizes(cubin):
    """The bytes of each parameter, as the binary declares them."""
    found = re.findall(r"Ordinal\s*: (\w+)\s+Offset\s*: \w+\s+Size\s*: (\w+)", described(cubin))
    return [size for _, size in sorted((int(ordinal, 16), int(size, 16)) for ordinal, size in found)]


@dataclass
class Function:
    kernel: object
    binary: compiler.Binary
    shared_limit: int = 48 << 10


class StandIn:
    def __init__(self, monkeypatch):
        self.capability, self.count, self.free_bytes, self.runs_kernels = 80, 1, 1 << 30, True
        self.version, self.uuid = 13000, b"the first GPU..."
        self.reuses_addresses, self._freed = False, []  # Whether a block goes where a freed one was, if it fits.
        self.failures = {}  # Function names, and the status that each is to give once.
        self.calls, self.functions, self.device, self.pinned, self.graphs = [], [], {}, {}, {}
        self._kernels, self._queue, self._capture, self._thread = {}, [], None, threading.local()
        self._converted, self._handles = set(), itertools.count(1)
        monkeypatch.setattr(compiler, "compile_kernel", self._compile)

    @property
    def contexts(self):
        return vars(self._thread).setdefault("contexts", [])

    def named(self, *names):
        return [arguments for name, arguments in self.calls if name in names]

    def _compile(self, kernel, capability, assembler):
        binary = compiled(kernel, capability, assembler)
        assert re.search(rf"\.target sm_{self.capability}a?\b", binary.ptx)
        self._kernels[binary.cubin] = Function(kernel, binary)
        return binary

    def __getattr__(self, name):
        return partial(self._call, name) if name.startswith("cu") else getattr(real, name)

    def _call(self, name, *arguments):
        named = inspect.signature(getattr(real, name)).bind(*arguments).arguments
        self._convert(name, arguments)
        assert self.contexts or name.startswith(_NEED_NO_CONTEXT), f"{name} needs a current context"
        assert self._capture is None or name in _ALLOWED_IN_CAPTURE, f"{name} is not allowed during a capture"
        self.calls.append((name, named))
        try:
            if name in self.failures:
                raise Refusal(self.failures.pop(name))
            result = getattr(type(self), f"_{name}")(self, *arguments)
        except Refusal as refusal:
            return refusal.args[0], None
        return (STATUS.CUDA_SUCCESS,) if result is None else (STATUS.CUDA_SUCCESS, result)

    def _convert(self, name, arguments):
        """Without a driver, the real function converts its arguments, or refuses them, and only then gives up."""
        kinds = name, *map(type, arguments)
        if kinds not in self._converted and has_no_driver():
            self._converted.add(kinds)
            try:
                getattr(real, name)(*arguments)
            except RuntimeError:
                return
            raise AssertionError(f"{name} ran without a driver")

    def _cuInit(self, flags):
        assert flags == 0

    def _cuDriverGetVersion(self):
        return self.version

    def _cuDeviceGetUuid(self, device):
        uuid = real.CUuuid()
        ctypes.memmove(uuid.getPtr(), self.uuid, 16)
        return uuid

    def _cuDeviceGetCount(self):
        return self.count

    def _cuDeviceGet(self, ordinal):
        return real.CUdevice(ordinal)

    def _cuDeviceGetAttribute(self, attribute, device):
        return {
            "COMPUTE_CAPABILITY_MAJOR": self.capability // 10,
            "COMPUTE_CAPABILITY_MINOR": self.capability % 10,
            "MULTIPROCESSOR_COUNT": 4,
            "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": SHARED_BYTES,
        }[attribute.name.removeprefix("CU_DEVICE_ATTRIBUTE_")]

    def _cuDevicePrimaryCtxRetain(self, device):
        return real.CUcontext(1)

    def _cuCtxPushCurrent(self, context):
        self.contexts.append(context)

    def _cuCtxPopCurrent(self):
        return self.contexts.pop()

    def _cuStreamCreate(self, flags):
        return real.CUstream(16)

    def _cuEventCreate(self, flags):
        return real.CUevent(next(self._handles))

    def _cuEventRecord(self, event, stream):
        self._enqueue(stream, lambda: None)

    def _cuEventElapsedTime(self, start, end):
        assert not self._queue, "the events have not happened yet"
        return 1.0

    def _cuModuleLoadData(self, image):
        assert image.startswith(b"\x7fELF")
        if cuda_major(image) > self.version // 1000:
            raise Refusal(STATUS.CUDA_ERROR_INVALID_IMAGE)
        self.functions.append(self._kernels[image])
        return real.CUmodule(len(self.functions))

    def _cuModuleGetFunction(self, module, name):
        assert b".text." + name + b"\0" in self.functions[int(module) - 1].binary.cubin
        return real.CUfunction(int(module))

    def _cuFuncSetAttribute(self, function, attribute, value):
        assert attribute.name.endswith("MAX_DYNAMIC_SHARED_SIZE_BYTES") and value <= SHARED_BYTES
        self.functions[int(function) - 1].shared_limit = value

    def _cuMemAlloc(self, nbytes):
        if nbytes > self.free_bytes:
            raise Refusal(STATUS.CUDA_ERROR_OUT_OF_MEMORY)
        self.free_bytes -= nbytes
        return real.CUdeviceptr(self._allocate(self.device, nbytes))

    def _cuMemFree(self, pointer):
        assert not self._queue
        block = self.device.pop(int(pointer))
        self.free_bytes += len(block)
        self._freed += [block.base] * self.reuses_addresses

    def _cuMemHostAlloc(self, nbytes, flags):
        return self._allocate(self.pinned, nbytes)

    def _cuMemFreeHost(self, pointer):
        assert not self._queue
        del self.pinned[pointer]

    def _allocate(self, blocks, nbytes):
        assert nbytes > 0
        room = max(nbytes, 1 << 20 if self.reuses_addresses else 0) + 256
        is_reused = blocks is self.device and self._freed and len(self._freed[-1]) >= room
        memory = self._freed.pop() if is_reused else np.empty(room, np.uint8)
        memory[:] = 0xFF
        block = memory[-memory.ctypes.data % 256 :][:nbytes]
        blocks[block.ctypes.data] = block
        return block.ctypes.data

    def _cuMemcpyHtoDAsync(self, destination, source, nbytes, stream):
        self._copy(destination, source, nbytes, stream, device=destination, host=source)

    def _cuMemcpyDtoHAsync(self, destination, source, nbytes, stream):
        self._copy(destination, source, nbytes, stream, device=source, host=destination)

    def _copy(self, destination, source, nbytes, stream, device, host):
        assert nbytes > 0
        used = [_block_at(self.device, device, nbytes)]
        if self._capture is not None:
            used.append(_block_at(self.pinned, host, nbytes))

        def copy():
            self._check_not_freed(used)
            ctypes.memmove(destination, source, nbytes)

        self._enqueue(stream, copy)

    def _cuLaunchKernel(self, handle, x, y, z, threads, rows, planes, shared_bytes, stream, parameters, extra):
        function = self.functions[int(handle) - 1]
        kernel, binary = function.kernel, function.binary
        assert 0 < x < 2**31 and (y, z, rows, planes, extra) == (1, 1, 1, 1, 0)
        assert re.search(rf"\.reqntid {threads}\b", binary.ptx)
        assert binary.shared_bytes == shared_bytes <= function.shared_limit
        sizes = parameter_sizes(binary.cubin)
        assert sizes == [4 if parameter.type in ("i32", "fp32") else 8 for parameter in kernel.parameters] + [8, 8]
        addresses = (ctypes.c_void_p * len(sizes)).from_address(parameters)
        words = np.array([int.from_bytes(ctypes.string_at(*at), "little") for at in zip(addresses, sizes)], np.uint64)
        assert words[-2:].tolist() == [0, 0]
        pointers = [int(word) for word, parameter in zip(words, kernel.parameters) if parameter.type[0] == "*"]
        used = [_block_at(self.device, pointer, 0) for pointer in pointers]

        def launch():
            self._check_not_freed(used)
            if self.runs_kernels:
                copies = words.ctypes.data + 8 * np.arange(len(words))
                Interpreted(kernel)(x, copies.ctypes.data)

        self._enqueue(stream, launch)

    def _check_not_freed(self, blocks):
        """Work belongs to the allocations that it was given, and not to later ones at the same addresses."""
        for block in blocks:
            address = block.ctypes.data
            assert self.device.get(address, self.pinned.get(address)) is block, "queued work uses freed memory"

    def _enqueue(self, stream, work):
        assert int(stream) == 16
        (self._queue if self._capture is None else self._capture).append(work)

    def _cuStreamSynchronize(self, stream):
        while self._queue:
            self._queue.pop(0)()

    def _cuStreamBeginCapture(self, stream, mode):
        self._capture = []

    def _cuStreamEndCapture(self, stream):
        handle = next(self._handles)
        self.graphs[handle], self._capture = self._capture, None
        return real.CUgraph(handle)

    def _cuGraphInstantiate(self, graph, flags):
        handle = next(self._handles)
        self.graphs[handle] = self.graphs[int(graph)]
        return real.CUgraphExec(handle)

    def _cuGraphLaunch(self, graph, stream):
        for work in self.graphs[int(graph)]:
            self._enqueue(stream, work)

    def _cuGraphDestroy(self, graph):
        del self.graphs[int(graph)]

    _cuGraphExecDestroy = _cuGraphDestroy


def _block_at(blocks, address, nbytes):
    found = [block for start, block in blocks.items() if start <= address and address + nbytes <= start + len(block)]
    assert found, "the address is in no allocation"
    return found[0]
