"""A real server process on a free port of loopback, and ways to talk to it."""

import http.client
import json
import os
import socket
import subprocess
import sys
import time
from contextlib import closing, contextmanager

import numpy as np
import tritonclient.http as triton
from prometheus_client.parser import text_string_to_metric_families
from tritonclient.utils import np_to_triton_dtype

PATIENCE = 120  # Seconds. Only a test that fails waits so long.


def tensor(name, array):
    array = np.asarray(array)
    datatype = np_to_triton_dtype(array.dtype)
    return {"name": name, "shape": list(array.shape), "datatype": datatype, "data": array.ravel().tolist()}


def message(**inputs):
    return {"inputs": [tensor(name, array) for name, array in inputs.items()]}


def triton_inputs(feed, is_binary=True):
    inputs = [triton.InferInput(name, list(x.shape), np_to_triton_dtype(x.dtype)) for name, x in feed.items()]
    return [each.set_data_from_numpy(x, is_binary) for each, x in zip(inputs, feed.values())]


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


class Server:
    def __init__(self, process):
        self.process, self.lines = process, []
        self.port = int(self.wait_for("listening").rpartition(":")[2])

    def wait_for(self, start):
        for line in self.process.stdout:
            self.lines.append(line.strip())
            if line.startswith(start):
                return line
        raise AssertionError(self.process.stderr.read())

    def connect(self):
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)

    def socket(self):
        return socket.create_connection(("127.0.0.1", self.port), PATIENCE)

    def triton(self, **options):
        return triton.InferenceServerClient(f"127.0.0.1:{self.port}", network_timeout=PATIENCE, **options)

    def send(self, path, body=None, headers=()):
        """A connection that has asked, and not yet read the answer."""
        connection, body = self.connect(), json.dumps(body) if isinstance(body, dict) else body
        connection.request("GET" if body is None else "POST", path, body, dict(headers))
        return connection

    def ask(self, path, body=None, headers=()):
        return answer_of(self.send(path, body, headers))

    def infer(self, model, body, headers=()):
        return self.ask(f"/v2/models/{model}/infer", body, headers)

    def metric(self, name, **labels):
        with closing(self.send("/metrics")) as connection:
            families = text_string_to_metric_families(connection.getresponse().read().decode())
        return sum(x.value for family in families for x in family.samples if (x.name, x.labels) == (name, labels))


def answer_of(connection):
    with closing(connection):
        response = connection.getresponse()
        return response.status, json.loads(response.read())


@contextmanager
def serving(*arguments, is_ready=True, prelude="", **environment):
    """`prelude` is Python that runs first. A server must never print a traceback."""
    script = f"{prelude}\nfrom oarlock.cli import main\nmain()"
    command = [sys.executable, "-c", script, "serve", *map(str, arguments), "--port", "0"]
    environment = {name: value for name, value in os.environ.items() if name != "OARLOCK_TOKEN"} | environment
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, env=environment, **pipes) as process:
        try:
            server = Server(process)
            if is_ready:
                server.wait_for("ready")
            yield server
        finally:
            process.kill()
        assert "Traceback" not in (log := process.stderr.read()), log
