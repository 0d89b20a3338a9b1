"""Joining a Ray cluster, or starting one that keeps to this machine."""

from __future__ import annotations

import importlib.util
import logging
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

from oarlock.errors import DeviceError

_PATIENCE = 10  # Seconds.
_MULTI_NODE = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"  # At 0 Ray keeps to loopback, on Linux too.


@contextmanager
def connected(address: str | None) -> Iterator[None]:
    if address:
        _check_reachable(address)
    if not all(map(importlib.util.find_spec, ("ray", "pyarrow", "pandas"))):
        raise DeviceError("Ray Data is not installed; install oarlock with its `ray` extra")
    with ExitStack() as stack:
        options = {"address": address} if address else stack.enter_context(_keeping_to_this_machine())
        import ray

        stack.callback(ray.shutdown)
        try:
            ray.init(**options, logging_level=logging.ERROR, log_to_driver=False)
        except Exception as error:  # Ray raises this very class when a busy machine is slow to start it.
            raise DeviceError(f"cannot {f'join Ray at {address}' if address else 'start Ray'}: {error}") from None
        yield


@contextmanager
def _keeping_to_this_machine() -> Iterator[dict[str, Any]]:
    """Options for `ray.init`. By default Ray would listen on the network, and ask clouds' metadata servers about it."""
    if "ray" in sys.modules and os.environ.get(_MULTI_NODE) != "0":  # Ray reads it once, when it is imported.
        raise DeviceError(f"cannot keep Ray to this machine, since it was imported without {_MULTI_NODE}=0")
    os.environ |= {_MULTI_NODE: "0", "RAY_USAGE_STATS_ENABLED": "0"}
    os.environ.setdefault("RAY_BACKEND_LOG_LEVEL", "fatal")  # Every actor pool logs an error.
    # Ray starts its API server even without a dashboard, and that process asks three clouds' metadata addresses even
    # with usage statistics off. No setting stops either, so this one private name is patched. If a later Ray lacks
    # it, the patch fails and Ray is not started.
    with mock.patch("ray._private.node.Node.start_api_server"):
        # On a machine with TPUs, Ray would ask the metadata server about them.
        yield {"address": "local", "include_dashboard": False, "resources": {"TPU": 0}}


def _check_reachable(address: str) -> None:
    """Ray itself would go on trying for minutes."""
    if "://" in address:
        raise DeviceError(
            f"Ray Data cannot work through {address}; run on a node of the cluster, with HOST:PORT or auto"
        )
    if address == "auto":
        return
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and int(port) < 2**16):
        raise DeviceError(f"{address!r} is not the address of a Ray cluster: give HOST:PORT or auto")
    try:
        socket.create_connection((host.strip("[]"), int(port)), _PATIENCE).close()
    except (OSError, UnicodeError) as error:
        raise DeviceError(f"cannot reach Ray at {address}: {error}") from None
