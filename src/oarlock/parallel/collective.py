"""Sums over the workers, by Gloo's ring all-reduce. Import it only in a worker.

The binding is xoscar's, since Ray's own Gloo comes from PyTorch. Its rendezvous server is not used, as that listens on
every interface: the workers find each other through Ray's key-value store.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Sequence
from datetime import timedelta

import numpy as np
import ray
from ray.experimental import internal_kv
from xoscar.collective import xoscar_pygloo as gloo

from oarlock.parallel.errors import WorkerLost

# A worker may compile for minutes before it first arrives. The driver learns of a dead one from Ray, much sooner.
_PATIENCE = timedelta(hours=6)
_MEETING_SECONDS, _POLL_SECONDS = 120, 0.01
_NAMESPACE = "oarlock"


class Collective:
    """All workers make one at the same time, with the same `key`. It listens only on the node's own Ray address."""

    def __init__(self, key: str, rank: int, workers: int) -> None:
        transport = gloo.transport.tcp if sys.platform == "linux" else gloo.transport.uv
        board = _Board(key)
        self._context = gloo.rendezvous.Context(rank, workers)
        self._context.setTimeout(timedelta(seconds=_MEETING_SECONDS))
        try:
            device = transport.CreateDevice(transport.attr(ray.util.get_node_ip_address()))
            self._context.connectFullMesh(gloo.rendezvous.CustomStore(board), device)
            self._context.setTimeout(_PATIENCE)
            gloo.barrier(self._context)
        except RuntimeError as error:
            raise WorkerLost(f"the workers could not connect to each other: {error}") from None
        finally:
            board.clear()

    def sum(self, arrays: Sequence[np.ndarray], tag: int = 0) -> list[np.ndarray]:
        """One all-reduce for each type that the arrays travel in. The sums are in that type."""
        sums = list(arrays)
        for dtype in sorted({_carrier(x.dtype) for x in arrays}):
            places = [n for n, x in enumerate(arrays) if _carrier(x.dtype) == dtype]
            flat = np.concatenate([arrays[n].ravel() for n in places], dtype=dtype, casting="unsafe")
            self._sum_in_place(flat.view(flat.real.dtype), tag)
            for n, part in zip(places, np.split(flat, np.cumsum([arrays[n].size for n in places]))):
                sums[n] = part.reshape(arrays[n].shape)
        return sums

    def _sum_in_place(self, flat: np.ndarray, tag: int) -> None:
        address, dtype = flat.ctypes.data, getattr(gloo.GlooDataType_t, f"gloo{flat.dtype.name.title()}")
        try:
            if flat.size:
                gloo.allreduce(self._context, address, address, flat.size, dtype, tag=tag)
        except RuntimeError as error:
            raise WorkerLost(f"an exchange broke off: {error}") from None


def _carrier(dtype: np.dtype) -> str:
    return np.promote_types(dtype, np.float32).name if dtype.kind in "fc" else "int64"


class _Board:
    """Where each worker leaves its address. The binding calls the first three methods by these names."""

    def __init__(self, key: str) -> None:
        self._key = key
        self._posted: list[str] = []

    def set_tcp(self, name: str, data: bytes) -> None:
        internal_kv._internal_kv_put(f"{self._key}/{name}", data, namespace=_NAMESPACE)
        self._posted.append(name)

    def get_tcp(self, name: str) -> bytes | None:
        return internal_kv._internal_kv_get(f"{self._key}/{name}", namespace=_NAMESPACE)

    def wait(self, names: Sequence[str]) -> None:
        deadline = time.monotonic() + _MEETING_SECONDS
        while any(self.get_tcp(name) is None for name in names):
            if time.monotonic() > deadline:
                raise WorkerLost("a worker did not come to meet the others")
            time.sleep(_POLL_SECONDS)

    def clear(self) -> None:
        for name in self._posted:
            internal_kv._internal_kv_del(f"{self._key}/{name}", namespace=_NAMESPACE)
