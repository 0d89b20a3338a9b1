"""Programs that give back what they are fed."""

import oarlock
from tests.importers.paddle_programs import op, program_desc, variable


def echo_file(dtype="float32", **shapes):
    feeds = [op("feed", {}, {"Out": name}, col=n) for n, name in enumerate(shapes)]
    fetches = [op("fetch", {"X": name}, {}, col=n) for n, name in enumerate(shapes)]
    return program_desc(([variable(name, shape, dtype) for name, shape in shapes.items()], feeds + fetches))


def echo(dtype="float32", **shapes):
    return oarlock.load_program(echo_file(dtype, **shapes))
