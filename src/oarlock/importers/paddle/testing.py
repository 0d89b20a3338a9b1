"""A training program with its layers in test mode, as Paddle's `clone(for_test=True)` makes it."""

from __future__ import annotations

from dataclasses import replace

from oarlock.importers.paddle.matching import Body, MatchedOp
from oarlock.importers.paddle.source import PaddleSource
from oarlock.importers.source import Source


def in_test_mode(source: Source) -> Source:
    """Dropout drops nothing, and batch norm uses its running statistics. Another format's program stays as it is."""
    if not isinstance(source, PaddleSource):
        return source
    tested = object.__new__(PaddleSource)  # `copy` would go the way of pickling, and match every op to its rule again.
    vars(tested).update(vars(source))
    tested._body, tested.written = _tested_body(source._body), frozenset()
    return tested


def _tested_body(body: Body) -> Body:
    return replace(body, ops=[_tested_op(op) for op in body.ops])


def _tested_op(op: MatchedOp) -> MatchedOp:
    has_mode = op.signature and any(parameter.name == "is_test" for parameter in op.signature.parameters)
    attributes = op.attributes | {"is_test": True} if has_mode else op.attributes
    return replace(op, attributes=attributes, bodies=tuple(map(_tested_body, op.bodies)))
