"""What `oarlock serve` costs, against calling the model in the same process.

    python benchmarks/serving.py FOLDER [--checks throughput latency memory]

FOLDER is the one that prepare.py made. It needs Linux, the `serve` extra and an otherwise idle machine, and takes about
three minutes. The exit status is 1 if a target is missed, or an answer is wrong.
"""

import argparse
import json
import os
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

import oarlock
from oarlock.engine.cores import usable_cores

SMALL_MODEL = Path(__file__).parents[1] / "tests/api/fixtures/classifier.pdmodel"
SMALL_FEED = {"x": np.ones((1, 4), np.float32), "offset": np.ones((1, 1), np.int64)}
LEAST_SHARE = 0.8  # Of in-process throughput.
MOST_ADDED = 1e-3  # Seconds.
MOST_GROWTH = 2.0  # MiB, from the first half of the requests to the second.
CLOCK = time.perf_counter


class Server(NamedTuple):
    pid: int
    port: int

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def resident_mebibytes(self) -> float:
        return int(Path(f"/proc/{self.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


@contextmanager
def serving(path: Path, *options: str) -> Iterator[Server]:
    command = [sys.executable, "-m", "oarlock", "serve", f"model={path}", "--port", "0", *options]
    environment = {name: value for name, value in os.environ.items() if name != "OARLOCK_TOKEN"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            if not (ready := next((line for line in process.stdout if line.startswith("ready")), None)):
                sys.exit("the server did not start")
            yield Server(process.pid, int(ready.rpartition(":")[2]))
        finally:
            process.terminate()


def request_for(feed: dict[str, np.ndarray], is_binary: bool = True) -> bytes:
    inputs = [
        {"name": name, "shape": x.shape, "datatype": {"float32": "FP32", "int64": "INT64"}[x.dtype.name]}
        | ({"parameters": {"binary_data_size": x.nbytes}} if is_binary else {"data": x.ravel().tolist()})
        for name, x in feed.items()
    ]
    text = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": is_binary}}).encode()
    body = text + b"".join(x.tobytes() for x in feed.values() if is_binary)
    lengths = f"Content-Length: {len(body)}\r\nInference-Header-Content-Length: {len(text)}"
    return f"POST /v2/models/model/infer HTTP/1.1\r\nHost: localhost\r\n{lengths}\r\n\r\n".encode() + body


class Client:
    """It sends ready-made bytes and reads into one buffer, to take as little as it can of the server's cores."""

    def __init__(self, server: Server) -> None:
        self._socket = socket.create_connection(("127.0.0.1", server.port))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._reader, self._body = self._socket.makefile("rb"), bytearray()

    def ask(self, request: bytes) -> bytearray:
        self._socket.sendall(request)
        status, length = self._reader.readline(), 0
        while line := self._reader.readline().strip():
            if line.startswith(b"content-length:"):
                length = int(line.partition(b":")[2])
        if length != len(self._body):
            self._body = bytearray(length)
        if self._reader.readinto(self._body) != length or b" 200 " not in status:
            sys.exit(f"the server answered {status!r}: {self._body[:200]!r}")
        return self._body

    def close(self) -> None:
        self._reader.close()
        self._socket.close()


class Round(NamedTuple):
    calls: int
    seconds: float
    own_cpu_seconds: float


def side_by_side(callers: list[Callable[[], object]], seconds: float) -> Round:
    """Each calls over and over for so long. The round ends with the last answer."""

    def call(caller: Callable[[], object]) -> int:
        count = 0
        while not count or CLOCK() < start + seconds:
            caller()
            count += 1
        return count

    start, cpu = CLOCK(), time.process_time()
    with ThreadPoolExecutor(len(callers)) as threads:
        calls = sum(threads.map(call, callers))
    return Round(calls, CLOCK() - start, time.process_time() - cpu)


def throughput(arguments: argparse.Namespace) -> bool:
    """The two sides take turns, and each counts its best round."""
    path, shape, cores = arguments.folder / "models" / "ocr-rec.pdmodel", (arguments.rows, 3, 48, 320), usable_cores()
    model, feed = oarlock.load(path), {"x": np.random.default_rng(0).random(shape, np.float32)}
    (expected,), request, shares = model.predict(feed), request_for(feed), []
    print(
        f"ocr-rec on {list(shape)}: {len(request) / 1e6:.1f} MB in, {expected.nbytes / 1e6:.1f} MB out, {cores} cores"
    )
    print("clients  in-process/s  served/s  share  client apart  CPU ms: in-process  server  client")
    with serving(path, "--shape", ",".join(map(str, shape))) as server:
        for count in (1, 8, 64):
            clients, here, served = [Client(server) for _ in range(count)], [], []
            callers = [lambda client=client: client.ask(request) for client in clients]
            side_by_side(callers, 0)
            server_cpu = server.cpu_seconds()
            for _ in range(arguments.rounds):
                # More callers than cores would only slow the side that the server is measured against.
                here.append(side_by_side([lambda: model.predict(feed)] * min(count, cores), arguments.seconds))
                served.append(side_by_side(callers, arguments.seconds))
            server_cpu = (server.cpu_seconds() - server_cpu) / sum(x.calls for x in served)
            with ThreadPoolExecutor(count) as threads:
                for body in threads.map(lambda ask: ask(), callers):
                    answer = np.frombuffer(body[-expected.nbytes :], np.float32)
                    if not np.abs(answer - expected.ravel()).max() < 1e-4:
                        sys.exit("the server's answer differs from the model's")
            for client in clients:
                client.close()

            base, best = (max(rounds, key=lambda x: x.calls / x.seconds) for rounds in (here, served))
            rate, served_rate = base.calls / base.seconds, best.calls / best.seconds
            # A lone client works while the server waits for it. Many take their CPU time from all the cores.
            apart = best.calls / (best.seconds - best.own_cpu_seconds / min(count, cores))
            shares.append(apart / rate)
            cpu = [1e3 * x for x in (base.own_cpu_seconds / base.calls, server_cpu, best.own_cpu_seconds / best.calls)]
            print(
                f"{count:7}  {rate:12.1f}  {served_rate:8.1f}  {served_rate / rate:5.0%}  {apart / rate:12.0%}"
                f"  {cpu[0]:18.1f}  {cpu[1]:6.1f}  {cpu[2]:6.1f}"
            )
    return min(shares) >= LEAST_SHARE


def timed(call: Callable[[], object]) -> list[float]:
    times = []
    for _ in range(5500):
        start = CLOCK()
        call()
        times.append(CLOCK() - start)
    return sorted(times[500:])


def latency(arguments: argparse.Namespace) -> bool:
    """The time added includes the client's own, and the kernel's."""
    model, added = oarlock.load(SMALL_MODEL), []
    here = statistics.median(timed(lambda: model.predict(SMALL_FEED)))
    with serving(SMALL_MODEL) as server, closing(Client(server)) as client:
        for form in ("binary", "JSON"):
            request = request_for(SMALL_FEED, form == "binary")
            times = timed(lambda request=request: client.ask(request))
            median, p99 = statistics.median(times), times[len(times) * 99 // 100]
            added.append(median - here)
            print(
                f"a small request, {form}: {median * 1e3:.3f} ms (p99 {p99 * 1e3:.3f}), against {here * 1e3:.3f} ms"
                f" in-process: {added[-1] * 1e3:.3f} ms added"
            )
    return max(added) < MOST_ADDED


def memory(arguments: argparse.Namespace) -> bool:
    """Eight clients send both forms and ten sizes, and connect anew for each hundredth of the requests."""
    feeds = [{name: x.repeat(rows, 0) for name, x in SMALL_FEED.items()} for rows in range(1, 11)]
    requests, sizes = [request_for(feed, is_binary) for feed in feeds for is_binary in (True, False)], []
    each = arguments.requests // 800

    def visit(first: int) -> None:
        with closing(Client(server)) as client:
            for n in range(first, first + each):
                client.ask(requests[n % len(requests)])

    with serving(SMALL_MODEL) as server, ThreadPoolExecutor(8) as threads:
        cpu = server.cpu_seconds()
        for _ in range(100):
            list(threads.map(visit, range(8)))
            sizes.append(server.resident_mebibytes())
        cpu = (server.cpu_seconds() - cpu) / (800 * each)
    early, late = max(sizes[:50]), max(sizes[50:])
    print(f"{800 * each} requests, {cpu * 1e3:.3f} ms of CPU each: the halves peak at {early:.1f} and {late:.1f} MiB")
    return late - early <= MOST_GROWTH


CHECKS = {"throughput": throughput, "latency": latency, "memory": memory}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--checks", nargs="+", choices=CHECKS, default=list(CHECKS))
    parser.add_argument("--rows", type=int, default=6, help="lines of text in a request to the recogniser")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=4, help="of a round")
    parser.add_argument("--requests", type=int, default=100_000, help="for the check of memory")
    arguments = parser.parse_args()
    if missed := [name for name in arguments.checks if not CHECKS[name](arguments)]:
        sys.exit(f"missed the target: {', '.join(missed)}")


if __name__ == "__main__":
    main()
