"""uvicorn's HTTP/1.1, with the limits that it lacks: on a request's head, and on a client that stalls."""

from __future__ import annotations

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from oarlock.serve.limits import LARGEST_HEAD


class Connection(HttpToolsProtocol):
    """A client has the keep-alive time to send each head, and as long whenever the server waits for it to read."""

    _head_bytes: int | None = 0  # None while a body arrives.
    _head_timer: asyncio.TimerHandle | None = None
    _write_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._head_timer = self._abort_later()

    def connection_lost(self, exc: Exception | None) -> None:
        _cancel(self._head_timer)
        _cancel(self._write_timer)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self._head_bytes is not None:
            self._head_bytes += len(data)
        super().data_received(data)
        if (self._head_bytes or 0) > LARGEST_HEAD and not self.transport.is_closing():
            self.send_400_response(f"The request's line and headers are over {LARGEST_HEAD} bytes.")

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        _cancel(self._head_timer)
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        super().on_message_complete()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        if self.cycle.response_complete:  # Or the next request has come already.
            self._head_timer = self._abort_later()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._write_timer = self._abort_later()

    def resume_writing(self) -> None:
        _cancel(self._write_timer)
        super().resume_writing()

    def _abort_later(self) -> asyncio.TimerHandle:
        return self.loop.call_later(self.timeout_keep_alive, self.transport.abort)


def _cancel(timer: asyncio.TimerHandle | None) -> None:
    if timer:
        timer.cancel()
