"""One inference request, from the first byte of its body to the last of its answer."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from functools import partial

from starlette.requests import ClientDisconnect, Request
from starlette.types import Send

from oarlock.serve.errors import Refusal, mebibytes
from oarlock.serve.limits import Limits
from oarlock.serve.models import Query
from oarlock.serve.protocol import JSON_LENGTH, Answer, read_json_length
from oarlock.serve.scheduler import Scheduler

_QUICK_JSON, _QUICK_BODY = 2**14, 2**22  # Bytes. Up to these, decoding takes less time than asking a thread to.
_SMALL_PIECE = 2**16  # Bytes. Smaller parts of an answer are joined, and larger ones are sent from where they lie.


class Buffers:
    """Counts the bytes that all requests hold outside their runs: first a body, then inputs, then an answer."""

    def __init__(self, limit: int) -> None:
        self.limit, self.held = limit, 0


class Inference:
    def __init__(self, request: Request, scheduler: Scheduler, limits: Limits, buffers: Buffers) -> None:
        self._request, self._scheduler, self._limits = request, scheduler, limits
        self._buffers, self._held = buffers, 0

    async def respond(self, send: Send) -> None:
        """If it raises, it has sent nothing."""
        try:
            answer = await self._answer(await self._query(await self._body()))
            self._hold(sum(map(len, answer.parts)), must=True)
            await _send(answer, send)
        finally:
            self._hold(0, must=True)

    def _hold(self, nbytes: int, must: bool = False) -> None:
        others = self._buffers.held - self._held
        if not must and others + nbytes > self._buffers.limit:
            held = mebibytes(self._buffers.limit)
            raise Refusal(f"the server holds its limit of {held} of requests and answers; try again later", 503)
        self._buffers.held, self._held = others + nbytes, nbytes

    async def _body(self) -> bytes:
        self._check_size(int(self._request.headers.get("content-length", 0)))
        chunks = []
        try:
            async with asyncio.timeout(self._limits.patience):
                async for chunk in self._request.stream():
                    self._check_size(self._held + len(chunk))
                    self._hold(self._held + len(chunk))
                    chunks.append(chunk)
        except TimeoutError:
            raise Refusal(f"the body did not arrive within {self._limits.patience:g} s", 408) from None
        return b"".join(chunks)

    def _check_size(self, nbytes: int) -> None:
        if nbytes > self._limits.body:
            raise Refusal(f"the body is over the limit of {mebibytes(self._limits.body)} (--max-body)", 413)

    async def _query(self, body: bytes) -> Query:
        headers, model, seconds = self._request.headers, self._scheduler.model, self._limits.seconds
        encoding = headers.get("content-encoding", "").lower().removeprefix("identity")
        json_length = read_json_length(headers.get(JSON_LENGTH))
        is_small = (json_length or len(body)) <= _QUICK_JSON and len(body) <= _QUICK_BODY
        is_quick = is_small and not encoding and not model.images.names
        with self._scheduler.decoding(partial(model.read, body, encoding, json_length), is_quick) as query:
            if not await self._is_done(query, seconds):
                raise Refusal(f"the request was not decoded within the limit of {seconds:g} s (--timeout)", 504)
        self._hold(query.result().nbytes)
        return query.result()

    async def _answer(self, query: Query) -> Answer:
        with self._scheduler.submitted(query) as answer:
            if not await self._is_done(answer, seconds := query.wishes.seconds):
                raise Refusal(f"there was no answer within the request's own timeout of {seconds:g} s", 504)
        return answer.result()

    async def _is_done(self, work: asyncio.Future, seconds: float | None) -> bool:
        """Waits for it, but raises as soon as the client has gone."""
        if work.done():
            return True
        departure = asyncio.ensure_future(self._request.receive())  # After the body, nothing else can come.
        try:
            await asyncio.wait([work, departure], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
            if departure.done() and not work.done():
                raise ClientDisconnect
        finally:
            departure.cancel()
        return work.done()


async def _send(answer: Answer, send: Send) -> None:
    headers = [(b"content-length", b"%d" % sum(map(len, answer.parts)))]
    if answer.json_length is None:
        headers.append((b"content-type", b"application/json"))
    else:
        headers += [(b"content-type", b"application/octet-stream"), (JSON_LENGTH.encode(), b"%d" % answer.json_length)]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    for piece in _pieces(answer.parts):
        await send({"type": "http.response.body", "body": piece, "more_body": True})
    await send({"type": "http.response.body"})  # It waits for a slow reader, whose answer must count until then.


def _pieces(parts: list[bytes | memoryview]) -> Iterator[bytes | memoryview]:
    small: list[bytes | memoryview] = []
    for part in parts:
        if len(part) < _SMALL_PIECE:
            small.append(part)
            continue
        yield from (b"".join(small), part)
        small = []
    yield b"".join(small)
