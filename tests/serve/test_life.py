"""Starting, who may ask, and stopping."""

import json
import shutil
import signal
import socket
import sys

import pytest

from oarlock.cli import main
from oarlock.cli.commands.serve import _named
from oarlock.serve.server import listen
from tests.api.classifier import FIXTURES, MODEL, recorded
from tests.serve.programs import FOR_EVER
from tests.serve.servers import answer_of, message, serving, triton_inputs, until

needs_signals = pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot send these signals")

# Each model loads only once a line has come on standard input.
GATED_LOADING = """
import oarlock
oarlock.load = lambda *a, load=oarlock.load, **k: (input(), load(*a, **k))[1]
"""


@pytest.fixture
def refused(capsys, monkeypatch):
    monkeypatch.delenv("OARLOCK_TOKEN", raising=False)

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(["serve", "--port", "0", *map(str, arguments)])
        return stop.value.code, capsys.readouterr().err

    return run


def is_listening(server):
    try:
        server.socket().close()
    except ConnectionError:
        return False
    return True


def test_names(tmp_path):
    (tmp_path / "net.json").mkdir()
    arguments = ["a/first.pdmodel", "a/second.v2", "third/__model__", "fourth/.", "fifth=a/b", tmp_path / "net.json"]
    assert list(_named(list(map(str, arguments)))) == ["first", "second.v2", "third", "fourth", "fifth", "net.json"]


@pytest.mark.parametrize(
    "arguments, status, cause",
    [
        ([MODEL, FIXTURES / "classifier.json"], 2, "two models have the name 'classifier'"),
        ([f"a/b={MODEL}"], 2, "cannot be part of a URL"),
        ([MODEL, "--timeout", "nan"], 2, "over 0 seconds"),
        ([MODEL, f"b={MODEL}", "--params", MODEL], 2, "one model"),
        ([MODEL, "--host", "0.0.0.0"], 1, "needs a token"),
        ([MODEL, "--token-file", FIXTURES / "absent"], 1, "cannot read the token"),
        ([FIXTURES / "absent.pdmodel"], 1, "absent.pdmodel does not exist"),
        ([MODEL, "--device", "abacus"], 1, "no device 'abacus'"),
    ],
)
def test_a_server_that_cannot_start_says_why(refused, arguments, status, cause):
    got, error = refused(*arguments)
    assert got == status and cause in error


def test_a_port_that_is_taken(refused):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        status, error = refused(MODEL, "--port", taken.getsockname()[1])
    assert status == 1 and "cannot listen on 127.0.0.1" in error


def test_an_empty_token_does_not_open_the_server(refused, monkeypatch):
    monkeypatch.setenv("OARLOCK_TOKEN", " ")
    status, error = refused(MODEL)
    assert status == 1 and "one word" in error


@pytest.mark.parametrize(
    "headers, status",
    [
        *(({"Host": host}, 200) for host in ("localhost", "LOCALHOST:1", "127.0.0.1:80", "[::1]:80")),
        *(({"Host": host}, 403) for host in ("page.example", "localhost.page.example", "127.0.0.1.example", "[", "")),
        *(({"Origin": origin}, 403) for origin in ("https://page.example", "null", "http://localhost:3000")),
    ],
)
def test_without_a_token_web_pages_are_kept_out(server, headers, status):
    assert server.ask("/v2/models/fill", headers=headers)[0] == status
    assert server.infer("fill", message(x=[1, 1]), headers)[0] == status


def test_no_token_admits_any_host():
    listener, access = listen("127.0.0.1", 0, None, is_open=True)
    listener.close()
    assert (access.token, access.host) == (None, None)


def test_readiness_and_tokens(saved, tmp_path):
    (tmp_path / "token").write_text("sesame\n")
    shutil.copytree(
        saved["lookup"].parent, tmp_path / "words", ignore=lambda _, names: [n for n in names if "lookup" not in n]
    )
    arguments = MODEL, tmp_path / "words", "--token-file", tmp_path / "token", "--shape", "x=2,4", "--threads", 1
    bearer = {"Authorization": "Bearer sesame", "Host": "proxy.example"}
    with serving(*arguments, is_ready=False, prelude=GATED_LOADING) as server, server.triton() as client:
        for loaded in ("classifier", "words"):
            assert client.is_server_live() and not client.is_server_ready()
            assert not client.is_model_ready(loaded, headers=bearer)
            assert server.infer(loaded, b"{}", bearer)[0] == 503
            print(file=server.process.stdin, flush=True)
            assert server.wait_for(loaded) == f"{loaded}: warm; batched\n"
            assert client.is_model_ready(loaded, headers=bearer)
        assert client.is_server_ready()

        assert (
            len(client.infer("classifier", triton_inputs(recorded()[0]), headers=bearer).get_response()["outputs"]) == 2
        )
        for wrong in ({}, *({"Authorization": x} for x in ("Bearer sesam", "Bearer ", "Basic sesame", "Bearer \xe9"))):
            for path, body in [("/v2/models/words/infer", b"{}"), ("/metrics", None), ("/v2/models/absent", None)]:
                assert server.ask(path, body, wrong)[0] == 401


@needs_signals
def test_sigterm_finishes_what_is_in_flight(saved):
    body = json.dumps(message(x=[5])).encode()
    with serving(saved["count"]) as server:
        arriving, idle = server.connect(), server.socket()
        arriving.putrequest("POST", "/v2/models/count/infer")
        arriving.putheader("Content-Length", len(body))
        arriving.endheaders(body[:9])
        running = server.send("/v2/models/count/infer", message(x=FOR_EVER))
        until(lambda: server.metric("oarlock_runs_in_flight", model="count") == 1)

        server.process.terminate()
        until(lambda: not is_listening(server))
        arriving.send(body[9:])
        assert answer_of(arriving)[1]["outputs"][0]["data"][0] == 6
        assert server.process.poll() is None
        running.close()
        assert server.process.wait() == 0
        idle.close()


@needs_signals
def test_a_second_ctrl_c_does_not_wait(saved):
    with serving(saved["count"], "--timeout", 10**6) as server:
        running = server.send("/v2/models/count/infer", message(x=FOR_EVER))
        until(lambda: server.metric("oarlock_runs_in_flight", model="count") == 1)
        server.process.send_signal(signal.SIGINT)
        until(lambda: not is_listening(server))
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait() == 130
        running.close()
