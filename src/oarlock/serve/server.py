"""A server's life: it listens, loads and warms its models, serves, and at a signal finishes what it has taken."""

from __future__ import annotations

import asyncio
import ipaddress
import signal
import socket
from collections.abc import Callable, Mapping
from types import FrameType

import uvicorn

from oarlock.engine.budget import Budget, OverBudget, Stopped
from oarlock.errors import InputError, UnsupportedError
from oarlock.serve.access import Access
from oarlock.serve.app import App
from oarlock.serve.connection import Connection
from oarlock.serve.limits import Limits
from oarlock.serve.models import ServedModel

Loaders = Mapping[str, Callable[[], ServedModel]]  # By the models' names.


def listen(host: str, port: int, token: bytes | None, is_open: bool) -> tuple[socket.socket, Access]:
    """`is_open` says that the user wants no token, whoever can reach the port."""
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if not (token or is_open or ipaddress.ip_address(address[0]).is_loopback):
            advice = "set OARLOCK_TOKEN, give --token-file, or give --no-token to let all of them in"
            raise InputError(f"other machines can reach {host}, so the server needs a token: {advice}")
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot listen on {host}, port {port}: {getattr(error, 'strerror', error)}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Connections inherit it.
    return listener, Access(token, None if is_open else host)


class _Uvicorn(uvicorn.Server):
    """A signal ends it once its clients have their answers. A second drops them, which stops their runs."""

    last_signal: int | None = None

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        if self.last_signal:
            asyncio.get_running_loop().call_soon_threadsafe(self._drop_clients)
        self.last_signal, self.should_exit = sig, True

    def _drop_clients(self) -> None:
        for connection in list(self.server_state.connections):
            connection.transport.abort()


class Server:
    """`tell` gets a line for each stage."""

    def __init__(
        self, loaders: Loaders, listener: socket.socket, access: Access, limits: Limits, tell: Callable[[str], None]
    ) -> None:
        self._loaders, self._listener, self._limits, self._tell = loaders, listener, limits, tell
        self._app = App(list(loaders), limits, access)
        config = uvicorn.Config(
            self._app,
            http=Connection,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=limits.patience,  # type: ignore[arg-type]
        )
        self._uvicorn = _Uvicorn(config)

    def run(self) -> None:
        """Returns after SIGTERM. After Ctrl-C it raises `KeyboardInterrupt`, and if a model cannot load, that error."""
        with asyncio.Runner(loop_factory=self._uvicorn.config.get_loop_factory()) as runner:
            runner.run(self._serve())
        if self._uvicorn.last_signal == signal.SIGINT:
            raise KeyboardInterrupt

    async def _serve(self) -> None:
        loading = asyncio.create_task(self._load())
        try:
            await self._uvicorn.serve([self._listener])
        finally:
            loading.cancel()
            self._app.close()
        if loading.done():
            loading.result()

    async def _load(self) -> None:
        try:
            host, port = self._listener.getsockname()[:2]
            url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
            self._tell(f"listening on {url}")
            for name, load in self._loaders.items():
                model = await asyncio.to_thread(load)
                warmth = await self._warm_up(model)
                self._app.add(model)
                batching = f"not batched: {model.why_unbatched}" if model.why_unbatched else "batched"
                self._tell(f"{name}: {warmth}; {batching}" + "".join(f"; images as {x!r}" for x in model.images.names))
            self._tell(f"ready on {url}")
        except Exception:
            self._uvicorn.should_exit = True
            raise

    async def _warm_up(self, model: ServedModel) -> str:
        """Dummies do not suit every model, so one that they fail on is served cold."""
        budget = Budget(self._app.memory)
        timer = asyncio.get_running_loop().call_later(self._limits.seconds, budget.stop)
        try:
            await asyncio.to_thread(model.warm_up, budget)
        except Stopped:
            return "not warm: its run on dummies passed --timeout"
        except (InputError, UnsupportedError, OverBudget) as error:
            return f"not warm: {model.refusal(error)}"
        finally:
            timer.cancel()
            budget.stop()
        return "warm"
