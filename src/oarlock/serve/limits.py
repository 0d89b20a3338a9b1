"""What a server grants its clients. docs/serving.md lists these."""

from __future__ import annotations

from oarlock.immutable import immutable

LARGEST_HEAD = 2**16  # Bytes of a request's line and headers.
MOST_JSON_CONTAINERS = 2**20  # Lists and objects. Parsed, each takes over twenty times its text.
MOST_STRINGS = 256  # In a BYTES tensor. Each is an image.
LARGEST_BATCH = 4 << 20  # Bytes of inputs. Larger batches are no faster, and keep their first request waiting.


@immutable
class Limits:
    body: int = 64 << 20  # Bytes.
    memory: int = 2 << 30  # Bytes for one run.
    queue: int = 256  # Requests that wait for one model.
    seconds: float = 60  # For one run.
    batch: int = 32  # Rows.
    patience: float = 75  # Seconds for a client to send a head, to send a body, or to take a tensor.

    @property
    def buffered(self) -> int:
        """Bytes of all the requests and answers that the server holds."""
        return max(self.memory, 2 * self.body)
