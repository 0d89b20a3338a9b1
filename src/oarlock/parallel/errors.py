"""The one failure that a team recovers from."""


class WorkerLost(Exception):
    """A worker has died, or the others cannot reach it."""
