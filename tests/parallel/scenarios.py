"""What test_ray.py does on one local Ray: `oarlock` with the given arguments, while a worker is killed."""

import ipaddress
import itertools
import os
import signal
import sys
from contextlib import contextmanager
from unittest import mock

import psutil

from oarlock.batch import connection
from oarlock.cli import main

KILLED_BEFORE = 21  # This step, which is some after the variables were last fetched.


def check_everything_listens_on_loopback():
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    sockets = [x for process in processes if process.status() != "zombie" for x in process.net_connections("inet")]
    hosts = {x.laddr.ip.removeprefix("::ffff:") for x in sockets if x.status == psutil.CONN_LISTEN}
    assert hosts and all(ipaddress.ip_address(host).is_loopback for host in hosts), hosts


@contextmanager
def watched(address, connected=connection.connected):
    """Ray may be imported only once the command has kept it to this machine."""
    with connected(address):
        import ray

        from oarlock.parallel.team import Team

        run, steps = Team.run, itertools.count(1)

        def disturbed(team, feed, fetch):
            if next(steps) == KILLED_BEFORE:
                check_everything_listens_on_loopback()
                os.kill(ray.get(team.crew.actors[0].__ray_call__.remote(lambda _: os.getpid())), signal.SIGKILL)
            return run(team, feed, fetch)

        with mock.patch.object(Team, "run", disturbed):
            yield


if __name__ == "__main__":
    with mock.patch.object(connection, "connected", watched):
        main(sys.argv[1:])
