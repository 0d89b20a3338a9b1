"""Worker processes that take turns. Each is stopped between its turns, so its spinning threads slow no other."""

import json
import os
import signal
import subprocess
import tempfile
from contextlib import suppress


class Died(Exception):
    """A worker ended without replying."""

    def __init__(self, status, log):
        super().__init__(f"exit status {status}")
        self.log = log


class Worker:
    """Runs `command`, with one more argument: the descriptor to reply on, as engines print on the usual ones.

    Requests and replies are lines of JSON. `stack` ends the process.
    """

    def __init__(self, stack, command, settings, folder=None):
        reading, writing = os.pipe()
        self._replies = stack.enter_context(open(reading))  # noqa: SIM115
        self._log = stack.enter_context(tempfile.TemporaryFile("w+", errors="replace"))  # noqa: SIM115
        self._process = subprocess.Popen(
            [*command, str(writing)],
            stdin=subprocess.PIPE, stdout=self._log, stderr=self._log, bufsize=0, pass_fds=[writing],
            env=os.environ | settings, cwd=folder,
        )  # fmt: skip
        stack.enter_context(self._process)
        stack.callback(self._process.kill)
        os.close(writing)

    def ask(self, request):
        self._process.send_signal(signal.SIGCONT)  # First, since a request may be longer than the pipe.
        with suppress(BrokenPipeError):  # It was killed while it waited, which `listen` reports.
            self._process.stdin.write(f"{json.dumps(request)}\n".encode())
        return self.listen()

    def listen(self):
        if not (line := self._replies.readline()):
            status = self._process.wait()
            self._log.seek(0)
            raise Died(status, self._log.read())
        self._process.send_signal(signal.SIGSTOP)
        return json.loads(line)
