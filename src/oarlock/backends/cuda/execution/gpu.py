"""What the back end asks of a GPU. Work goes into one queue, and is done in order."""

from __future__ import annotations

import os
import threading
import weakref
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from oarlock.backends.cuda.codegen.kernel import Kernel
from oarlock.backends.cuda.execution.memory import Block, WorkingMemory
from oarlock.errors import DeviceError

SCRATCH_PARAMETERS = 2  # Triton adds these pointers to every kernel's own. Ours never read them.

Work = Callable[[], object]  # Puts something in the queue.


class KernelFailure(DeviceError):
    """The GPU refused a binary or crashed in it, and would do so again."""


@dataclass(eq=False)
class DeviceWeight:
    """A constant on the GPU. Its elements there, times `scale`, are the constant's."""

    block: Block
    scale: float


class Gpu(ABC):
    """One for each device in a process. Everything but `claimed` is for use while it is claimed."""

    name: str
    processors: int  # Streaming multiprocessors.
    capability = 80  # For sm_80.
    gpus_in_machine = 1
    fingerprint: str | None = None  # Identifies a real GPU, and the software between it and oarlock.

    def __init__(self) -> None:
        self.memory = WorkingMemory(self.allocate, self.allocate_pinned)
        # Each form of each constant is here once, for as long as any segment uses it.
        self.weights: weakref.WeakValueDictionary[Hashable, DeviceWeight] = weakref.WeakValueDictionary()
        self._process, self._lock = os.getpid(), threading.RLock()
        self._claims = 0  # How deeply the claims of the thread that has the lock are nested.
        self._garbage: deque[Work] = deque()  # Calls that give memory and graphs back to the driver.
        self._functions: dict[Kernel, Any] = {}

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Gives the calling thread the GPU's queue and working memory to itself. Other threads wait."""
        self.check_process()
        with self._lock, self._current():
            self._claims += 1
            try:
                yield
            except BaseException:
                with suppress(DeviceError):
                    self.wait()  # The next claimant reuses the memory that queued work writes to.
                raise
            finally:
                try:
                    if self._claims == 1:
                        self._collect()
                finally:
                    self._claims -= 1

    def check_process(self) -> None:
        if os.getpid() != self._process:
            raise DeviceError(
                "CUDA cannot be used in a process that was forked after its parent had used it; "
                "start workers with multiprocessing's 'spawn' method, and load the model in each"
            )

    def function(self, kernel: Kernel) -> Any:
        """The kernel, compiled and loaded, for `launch`."""
        if kernel not in self._functions:
            self._functions[kernel] = self._load(kernel)
        return self._functions[kernel]

    def upload(self, array: np.ndarray) -> Block:
        block = self.allocate(array.nbytes)
        self.write([(block.address, array)])
        return block

    def write(self, arrays: Iterable[tuple[int, np.ndarray]]) -> None:
        """Copies each array to its address on the device, and waits until all are there."""
        dense = [(address, np.ascontiguousarray(array)) for address, array in arrays if array.size]
        for address, array in dense:
            self.to_device(address, array.ctypes.data, array.nbytes)
        self.wait()

    def _release_with(self, owner: object, release: Work) -> None:
        """Has `release` called once nothing refers to `owner`."""
        weakref.finalize(owner, self._discard, release).atexit = False

    def _discard(self, release: Work) -> None:
        """Python may call this on any thread and at any time, even while a graph is being captured.

        So `release` waits for the end of a claim. If no one has the GPU, an empty claim is made for it.
        """
        self._garbage.append(release)
        if os.getpid() == self._process and self._lock.acquire(blocking=False):
            try:
                if not self._claims:
                    with suppress(DeviceError), self.claimed():
                        pass
            finally:
                self._lock.release()

    def _collect(self) -> None:
        while self._garbage:
            with suppress(DeviceError):  # A device that has failed says so at its next use.
                self._garbage.popleft()()

    @abstractmethod
    def _current(self) -> AbstractContextManager[None]:
        """Makes this GPU the one that the calling thread's driver calls go to."""

    @abstractmethod
    def _load(self, kernel: Kernel) -> Any: ...

    @abstractmethod
    def allocate(self, nbytes: int) -> Block:
        """Device memory, aligned to `ALIGNMENT`."""

    @abstractmethod
    def allocate_pinned(self, nbytes: int) -> Block:
        """Page-locked host memory."""

    @abstractmethod
    def to_device(self, destination: int, source: int, nbytes: int) -> None: ...

    @abstractmethod
    def to_host(self, destination: int, source: int, nbytes: int) -> None: ...

    @abstractmethod
    def launch(self, function: Any, tasks: int, parameters: int) -> None:
        """`parameters` is the address of an array that holds the address of each argument."""

    @abstractmethod
    def wait(self) -> None:
        """Returns when the queue is empty."""

    @abstractmethod
    def capture(self, work: Work) -> Work:
        """The same work as one CUDA graph. Nothing runs yet."""

    @abstractmethod
    def time(self, work: Work) -> float:
        """Does the work, and gives the seconds that it took."""
