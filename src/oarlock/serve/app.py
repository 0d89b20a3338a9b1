"""The protocol's routes, as an ASGI application."""

from __future__ import annotations

import time

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

import oarlock
from oarlock.engine.budget import MemoryLimit
from oarlock.engine.cores import usable_cores
from oarlock.serve.access import Access
from oarlock.serve.errors import Refusal, quoted
from oarlock.serve.inference import Buffers, Inference
from oarlock.serve.limits import Limits
from oarlock.serve.metrics import Metrics
from oarlock.serve.models import ServedModel
from oarlock.serve.protocol import VERSION
from oarlock.serve.scheduler import Scheduler

_GONE = 499  # In the metrics, as in nginx's log: the client left before its answer.
_ERROR_HEADERS = {401: {"www-authenticate": "Bearer"}, 408: {"connection": "close"}, 503: {"retry-after": "1"}}


class App:
    """It answers from the start, and is ready once each of the `names` has been given its model."""

    def __init__(self, names: list[str], limits: Limits, access: Access) -> None:
        self._names, self._limits, self._access = names, limits, access
        self._width = max(usable_cores(), 2)  # Even on one core, a slow request must not hold up all others.
        self._schedulers: dict[str, Scheduler] = {}
        self._metrics, self._buffers = Metrics(names), Buffers(limits.buffered)
        self.memory = MemoryLimit(limits.memory)
        routes = []
        for model in ("/v2/models/{name}", "/v2/models/{name}/versions/{version}"):
            routes += [
                Route(f"{model}/infer", _Endpoint(self._infer), methods=["POST"]),
                Route(f"{model}/ready", self._model_ready),
                Route(model, self._model_metadata),
            ]
        routes += [
            Route("/v2", self._server_metadata),
            Route("/v2/", self._server_metadata),
            Route("/v2/health/live", self._live),
            Route("/v2/health/ready", self._ready),
            Route("/metrics", self._show_metrics),
        ]
        self._router = Router(routes, redirect_slashes=False)

    def add(self, model: ServedModel) -> None:
        metrics = self._metrics.of[model.name]
        self._schedulers[model.name] = Scheduler(model, self._limits, self.memory, metrics, self._width)

    def close(self) -> None:
        for scheduler in self._schedulers.values():
            scheduler.close()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["app"] = self  # With this, Starlette's router raises its errors, and does not answer them in plain text.
        try:
            self._access.check(scope["path"], Headers(scope=scope))
            await self._router(scope, receive, send)
            return
        except Refusal as refusal:
            response = _error(str(refusal), refusal.status)
        except HTTPException as error:
            response = _error(f"{error.detail}: {scope['method']} {quoted(scope['path'])}", error.status_code)
            response.headers.update(error.headers or {})
        await response(scope, receive, send)

    async def _infer(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, start, status = Request(scope, receive), time.perf_counter(), 500
        name = self._name(request)
        try:
            await Inference(request, self._scheduler(name), self._limits, self._buffers).respond(send)
            status = 200
        except ClientDisconnect:
            status = _GONE
        except Exception as error:
            refusal = error if isinstance(error, Refusal) else self._scheduler(name).model.refusal(error)
            status, error.__traceback__ = refusal.status, None  # Or its frames' arrays would wait for the collector.
            await _error(str(refusal), status)(scope, receive, send)
        finally:
            self._metrics.requests.labels(name, str(status)).inc()
            self._metrics.of[name].request_seconds.observe(time.perf_counter() - start)

    def _name(self, request: Request) -> str:
        name, version = request.path_params["name"], request.path_params.get("version", VERSION)
        if name not in self._names:
            raise Refusal(f"there is no model {quoted(name)}; the models are {', '.join(map(repr, self._names))}", 404)
        if version != VERSION:
            raise Refusal(f"model {name!r} has no version {quoted(version)}, only {VERSION!r}", 404)
        return name

    def _scheduler(self, name: str) -> Scheduler:
        if name not in self._schedulers:
            raise Refusal(f"model {name!r} is still loading", 503)
        return self._schedulers[name]

    async def _model_metadata(self, request: Request) -> Response:
        return JSONResponse(self._scheduler(self._name(request)).model.metadata)

    async def _model_ready(self, request: Request) -> Response:
        is_ready = (name := self._name(request)) in self._schedulers
        return JSONResponse({"name": name, "ready": is_ready}, 200 if is_ready else 503)

    async def _server_metadata(self, request: Request) -> Response:
        return JSONResponse({"name": "oarlock", "version": oarlock.__version__, "extensions": ["binary_tensor_data"]})

    async def _live(self, request: Request) -> Response:
        return JSONResponse({"live": True})

    async def _ready(self, request: Request) -> Response:
        is_ready = len(self._schedulers) == len(self._names)
        return JSONResponse({"live": True, "ready": is_ready}, 200 if is_ready else 503)

    async def _show_metrics(self, request: Request) -> Response:
        return Response(generate_latest(self._metrics.registry), media_type=CONTENT_TYPE_LATEST)


class _Endpoint:
    """Starlette gives a function or a method only a request, and any other callable the whole exchange."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._app(scope, receive, send)


def _error(message: str, status: int) -> Response:
    return JSONResponse({"error": message}, status, _ERROR_HEADERS.get(status))
