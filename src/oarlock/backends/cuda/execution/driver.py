"""NVIDIA's driver. This file is the only one that needs a real GPU."""

from __future__ import annotations

import importlib.metadata
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from oarlock.backends.cuda.codegen.kernel import Kernel
from oarlock.backends.cuda.execution.gpu import Gpu, KernelFailure, Work
from oarlock.backends.cuda.execution.memory import Block
from oarlock.errors import DeviceError

_OLDEST_CAPABILITY = 80
_OLDEST_CUDA = 12
_DEFAULT_SHARED_BYTES = 48 << 10  # A kernel that needs more shared memory must ask for it.
_ADVICE = {
    "CUDA_ERROR_NO_DEVICE": "the driver sees no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES, or use device='cpu'",
    "CUDA_ERROR_NOT_INITIALIZED": "if this process was forked, start it with multiprocessing's 'spawn' method instead",
    "CUDA_ERROR_OUT_OF_MEMORY": "use a smaller batch, precision='fp16', or a GPU that has more memory free",
    "CUDA_ERROR_STUB_LIBRARY": "libcuda is the toolkit's stub; install NVIDIA's driver, or use device='cpu'",
    "CUDA_ERROR_INVALID_IMAGE": "the driver may be older than Triton's compiler; update it",
}
_KERNEL_FAILURES = {
    "CUDA_ERROR_ILLEGAL_ADDRESS",
    "CUDA_ERROR_ILLEGAL_INSTRUCTION",
    "CUDA_ERROR_INVALID_IMAGE",
    "CUDA_ERROR_LAUNCH_FAILED",
    "CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES",
    "CUDA_ERROR_MISALIGNED_ADDRESS",
    "CUDA_ERROR_NO_BINARY_FOR_GPU",
}


@dataclass(frozen=True)
class _Function:
    handle: Any
    threads: int
    shared_bytes: int


def _software_versions() -> Iterator[str | None]:
    """What else decides how kernels are built and run. It avoids importing Triton, which is slow."""
    for package in ("triton", "cuda-bindings"):
        with suppress(importlib.metadata.PackageNotFoundError):  # PyTorch ships Triton under other names.
            yield importlib.metadata.version(package)
    yield from map(os.environ.get, ("TRITON_PTXAS_PATH", "TRITON_PTXAS_BLACKWELL_PATH"))
    with suppress(OSError):
        yield Path("/proc/driver/nvidia/version").read_text()  # The driver's API gives only its version of CUDA.


class DriverGpu(Gpu):
    """Works in the device's primary context, which other libraries in the process share, on a stream of its own."""

    def __init__(self, ordinal: int, bindings: Any) -> None:
        """`bindings` is the module `cuda.bindings.driver`."""
        super().__init__()
        self.name, self._cu = f"cuda:{ordinal}", bindings
        self._call("cuInit", 0)
        if ordinal >= (count := self._call("cuDeviceGetCount")):
            present = ", ".join(f"'cuda:{n}'" for n in range(count)) or "no GPU"
            raise DeviceError(f"device {self.name!r} is absent: the driver sees {present}; check CUDA_VISIBLE_DEVICES")
        device = self._call("cuDeviceGet", ordinal)

        def attribute(name: str) -> int:
            code = getattr(bindings.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
            return self._call("cuDeviceGetAttribute", code, device)

        self.capability = 10 * attribute("COMPUTE_CAPABILITY_MAJOR") + attribute("COMPUTE_CAPABILITY_MINOR")
        if self.capability < _OLDEST_CAPABILITY:
            raise DeviceError(
                f"{self.name} has compute capability {self.capability / 10}, but oarlock needs "
                f"{_OLDEST_CAPABILITY / 10} (Ampere) or later; use device='cpu'"
            )
        driver_version = self._call("cuDriverGetVersion")  # 12040 for CUDA 12.4.
        self._cuda_major = driver_version // 1000
        if self._cuda_major < _OLDEST_CUDA:
            raise DeviceError(
                f"the NVIDIA driver is for CUDA {self._cuda_major}, but oarlock needs {_OLDEST_CUDA} or later; "
                "update the driver, or use device='cpu'"
            )
        uuid = bytes(self._call("cuDeviceGetUuid", device).bytes).hex()
        self.fingerprint = repr((uuid, self.capability, driver_version, *_software_versions()))
        self.processors, self.gpus_in_machine = attribute("MULTIPROCESSOR_COUNT"), count
        self._most_shared_bytes = attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        self._context = self._call("cuDevicePrimaryCtxRetain", device)
        with self._current():
            self._stream = self._call("cuStreamCreate", int(bindings.CUstream_flags.CU_STREAM_NON_BLOCKING))
            self._events = [self._call("cuEventCreate", 0) for _ in range(2)]

    def _call(self, name: str, *arguments: Any, doing: str = "") -> Any:
        """The bindings return a status, then the results."""
        try:
            status, *results = getattr(self._cu, name)(*arguments)
        except RuntimeError as error:  # The library, or this function of it, is missing.
            raise DeviceError(
                f"device {self.name!r} needs NVIDIA's driver: install or update it, or use device='cpu' ({error})"
            ) from None
        if status != self._cu.CUresult.CUDA_SUCCESS:
            advice = _ADVICE.get(status.name, "check the GPU with nvidia-smi, and start a new process")
            kind = KernelFailure if status.name in _KERNEL_FAILURES else DeviceError
            raise kind(f"{self.name} failed {doing or f'in {name}'} ({status.name}): {advice}")
        return results[0] if results else None

    @contextmanager
    def _current(self) -> Iterator[None]:
        """The current context belongs to a thread, and whatever the caller had there must come back."""
        self._call("cuCtxPushCurrent", self._context)
        try:
            yield
        finally:
            self._cu.cuCtxPopCurrent()

    def _load(self, kernel: Kernel) -> _Function:
        from oarlock.backends.cuda.codegen import assembler, compiler  # Triton is slow to import.

        ptxas = assembler.assembler_for(self.capability, self._cuda_major)
        binary = compiler.compile_kernel(kernel, self.capability, ptxas)
        if binary.shared_bytes > self._most_shared_bytes:
            raise DeviceError(
                f"the kernel {kernel.name} needs {binary.shared_bytes} bytes of shared memory, "
                f"but {self.name} has {self._most_shared_bytes}; use device='cpu'"
            )
        module = self._call("cuModuleLoadData", binary.cubin)
        handle = self._call("cuModuleGetFunction", module, binary.entry.encode())
        if binary.shared_bytes > _DEFAULT_SHARED_BYTES:
            limit = self._cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            self._call("cuFuncSetAttribute", handle, limit, binary.shared_bytes)
        return _Function(handle, binary.threads, binary.shared_bytes)

    def allocate(self, nbytes: int) -> Block:
        return self._block("cuMemAlloc", "cuMemFree", "device", max(nbytes, 1))

    def allocate_pinned(self, nbytes: int) -> Block:
        return self._block("cuMemHostAlloc", "cuMemFreeHost", "page-locked host", max(nbytes, 1), 0)

    def _block(self, allocate: str, free: str, kind: str, nbytes: int, *flags: int) -> Block:
        self._collect()  # What has been let go may be the room that this needs.
        pointer = self._call(allocate, nbytes, *flags, doing=f"to get {nbytes / 2**20:.1f} MiB of {kind} memory")
        block = Block(int(pointer), nbytes)
        self._release_with(block, lambda: self._call(free, pointer))
        return block

    def to_device(self, destination: int, source: int, nbytes: int) -> None:
        self._call("cuMemcpyHtoDAsync", destination, source, nbytes, self._stream)

    def to_host(self, destination: int, source: int, nbytes: int) -> None:
        self._call("cuMemcpyDtoHAsync", destination, source, nbytes, self._stream)

    def launch(self, function: _Function, tasks: int, parameters: int) -> None:
        shape = tasks, 1, 1, function.threads, 1, 1
        self._call("cuLaunchKernel", function.handle, *shape, function.shared_bytes, self._stream, parameters, 0)

    def wait(self) -> None:
        self._call("cuStreamSynchronize", self._stream)

    def capture(self, work: Work) -> Work:
        # In the default mode, another thread's allocation, even by another library, would spoil the capture.
        mode = self._cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        self._call("cuStreamBeginCapture", self._stream, mode)
        try:
            work()
        except BaseException:
            with suppress(DeviceError):
                self._call("cuGraphDestroy", self._call("cuStreamEndCapture", self._stream))
            raise
        graph = self._call("cuStreamEndCapture", self._stream)
        try:
            instantiated = self._call("cuGraphInstantiate", graph, 0)
        finally:
            self._call("cuGraphDestroy", graph)

        def replay() -> None:
            self._call("cuGraphLaunch", instantiated, self._stream)

        self._release_with(replay, lambda: self._call("cuGraphExecDestroy", instantiated))
        return replay

    def time(self, work: Work) -> float:
        start, end = self._events
        self._call("cuEventRecord", start, self._stream)
        work()
        self._call("cuEventRecord", end, self._stream)
        self.wait()
        return self._call("cuEventElapsedTime", start, end) / 1e3
