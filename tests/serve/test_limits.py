"""Past a limit comes an error in the protocol's form, and the server stays well."""

import gzip
import json
from contextlib import ExitStack, closing

import numpy as np
import pytest

from oarlock.engine.cores import usable_cores
from tests.serve.programs import FOR_EVER
from tests.serve.servers import answer_of, message, serving, triton_inputs, until

WIDTH = max(usable_cores(), 2)
MIB = 2**20


def head(model, length):
    return f"POST /v2/models/{model}/infer HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n".encode()


def counts(server, turns=3):
    status, answer = server.infer("count", message(x=[turns]))
    return status == 200 and set(answer["outputs"][0]["data"]) == {turns + 1}


def load_of(server):
    return [server.metric(f"oarlock_{name}", model="count") for name in ("runs_in_flight", "queue_length")]


def test_a_long_body_is_refused_before_it_is_sent(server):
    with server.socket() as connection:
        connection.sendall(head("totals", 2**40))
        assert connection.recv(4096).startswith(b"HTTP/1.1 413")


@pytest.mark.parametrize(
    "body, headers, cause",
    [
        (lambda: bytes(5 * MIB), {}, "4 MiB (--max-body)"),
        (lambda: iter([bytes(MIB)] * 5), {}, "4 MiB (--max-body)"),
        (lambda: gzip.compress(bytes(5 * MIB)), {"Content-Encoding": "gzip"}, "once inflated"),
        (lambda: b"[" + b"[]," * MIB + b"0]", {}, "lists and objects"),
    ],
    ids=["declared", "chunked", "compressed", "containers"],
)
def test_a_large_body(server, body, headers, cause):
    status, answer = server.infer("totals", body(), headers)
    assert status == 413 and cause in answer["error"]


def test_a_long_head(server):
    with server.socket() as connection:
        connection.sendall(b"GET /v2 HTTP/1.1\r\nX-Long: " + b"a" * 2**16)
        assert connection.recv(4096).startswith(b"HTTP/1.1 400")


@pytest.mark.parametrize(
    "model, large, small",
    [
        ("fill", np.array([50_000, 50_000]), np.array([2, 3])),
        ("square", np.ones((40_000, 1), np.float32), np.ones((4, 1), np.float32)),
        ("grow", FOR_EVER, np.array([1])),
        ("append", FOR_EVER, np.array([1])),
    ],
)
def test_a_small_request_that_needs_much_memory(server, model, large, small):
    status, answer = server.infer(model, message(x=large))
    assert status == 413 and "32 MiB (--max-memory)" in answer["error"]
    assert server.infer(model, message(x=small))[0] == 200


def test_an_answer_that_is_too_large_only_as_json(server):
    status, answer = server.infer("fill", message(x=[2000, 1000]))
    assert status == 413 and "ask for binary outputs" in answer["error"]
    with server.triton() as client:
        filled = client.infer("fill", triton_inputs({"x": np.array([2000, 1000])})).as_numpy("y")
    assert filled.shape == (2000, 1000) and (filled == 7).all()


def test_unfinished_bodies_have_a_limit_together(server):
    with ExitStack() as stack:
        for _ in range(8):
            stack.enter_context(server.socket()).sendall(head("totals", 4 * MIB) + bytes(4 * MIB - 1))
        until(lambda: server.infer("count", message(x=[1]))[0] == 503)
    until(lambda: counts(server))


def test_a_full_queue_refuses_and_clients_that_leave_free_their_places(server):
    gone = server.metric("oarlock_requests_total", model="count", status="499")
    endless = [server.send("/v2/models/count/infer", message(x=FOR_EVER)) for _ in range(WIDTH)]
    until(lambda: load_of(server) == [WIDTH, 0])
    waiting = [server.send("/v2/models/count/infer", message(x=[n])) for n in range(16)]
    until(lambda: load_of(server) == [WIDTH, 16])
    status, answer = server.infer("count", message(x=[1]))
    assert status == 503 and "--max-queue" in answer["error"]
    assert server.infer("fill", message(x=[1, 1]))[0] == 200

    for connection in waiting[2:]:
        connection.close()
    until(lambda: load_of(server) == [WIDTH, 2])
    for connection in endless:
        connection.close()
    assert [answer_of(connection)[1]["outputs"][0]["data"][0] for connection in waiting[:2]] == [1, 2]
    until(lambda: load_of(server) == [0, 0])
    assert server.metric("oarlock_requests_total", model="count", status="499") == gone + WIDTH + 14


def test_a_request_may_set_its_own_timeout(server):
    status, answer = server.infer("count", message(x=FOR_EVER) | {"parameters": {"timeout": 20_000}})
    assert status == 504 and "0.02 s" in answer["error"]
    until(lambda: load_of(server) == [0, 0])


@pytest.fixture(scope="module")
def impatient(saved):
    prelude = "import oarlock.serve.limits as m, functools\nm.Limits = functools.partial(m.Limits, patience=0.5)"
    with serving(saved["count"], saved["fill"], "--timeout", 0.5, prelude=prelude) as running:
        until(lambda: counts(running))  # On a busy machine, compiling may outlast the limit.
        yield running


def test_a_long_run_is_stopped(impatient):
    status, answer = impatient.infer("count", message(x=FOR_EVER))
    assert status == 504 and "0.5 s (--timeout)" in answer["error"]
    until(lambda: load_of(impatient) == [0, 0] and counts(impatient))


def test_clients_that_stall_are_dropped(impatient):
    body = json.dumps(message(x=[4000, 4000]) | {"parameters": {"binary_data_output": True}}).encode()
    until(lambda: impatient.infer("fill", message(x=[4, 4]))[0] == 200)
    with ExitStack() as stack:
        silent, in_head, in_body, not_reading = (stack.enter_context(closing(impatient.socket())) for _ in range(4))
        in_head.sendall(b"GET /v2 HT")
        in_body.sendall(head("count", 10) + b"{")
        ended = impatient.metric("oarlock_request_seconds_count", model="fill")
        not_reading.sendall(head("fill", len(body)) + body)
        assert silent.recv(1) == in_head.recv(1) == b""
        assert in_body.recv(4096).startswith(b"HTTP/1.1 408")
        until(lambda: impatient.metric("oarlock_request_seconds_count", model="fill") > ended)
