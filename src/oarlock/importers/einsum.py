"""Einstein summation, as batched matrix products."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Container, Sequence

from oarlock.errors import ShapeError
from oarlock.immutable import immutable
from oarlock.ir import dims
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.dims import Dim
from oarlock.ir.graph import Value


@immutable
class _Term:
    """A tensor with a label for each axis. An ellipsis's axes are labelled by their distance from its end."""

    value: Value
    labels: list[str]

    def sizes(self, labels: Sequence[str]) -> list[Dim]:
        return [self.value.shape[self.labels.index(label)] for label in labels]

    def arranged(self, g: GraphBuilder, labels: Sequence[str]) -> Value:
        return g.transpose(self.value, map(self.labels.index, labels))


def einsum(g: GraphBuilder, x: Sequence[Value], equation: str) -> Value:
    left, arrow, right = equation.replace(" ", "").partition("->")
    if not x or left.count(",") + 1 != len(x):
        raise ShapeError(f"the equation {equation!r} does not have {len(x)} operands")
    terms = [_Term(z, _labels(text, z.rank - len(text) + 3)) for z, text in zip(x, left.split(","))]
    if any(len(term.labels) != term.value.rank for term in terms):
        raise ShapeError(f"the equation {equation!r} does not fit {', '.join(str(z.type) for z in x)}")
    counts = Counter(label for term in terms for label in term.labels)
    if not arrow:
        right = "..." + "".join(sorted(label for label, count in counts.items() if count == 1 and label.isalpha()))
    wanted = _labels(right, sum(label.isdigit() for label in counts))
    if len(set(wanted)) < len(wanted) or not counts.keys() >= set(wanted):
        raise ShapeError(f"the result in {equation!r} has a label that is repeated, or that no operand has")
    result, *rest = (_diagonal(g, term) for term in terms)
    while rest:
        other = rest.pop(0)
        result = _contracted(g, result, other, {*wanted, *(label for term in rest for label in term.labels)})
    return _summed(g, result, wanted).arranged(g, wanted)


def _labels(text: str, elided: int) -> list[str]:
    if not re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", text):
        raise ShapeError(f"{text!r} is not a list of labels")
    before, ellipsis, after = text.partition("...")
    return [*before, *map(str, range(elided if ellipsis else 0, 0, -1)), *after]


def _diagonal(g: GraphBuilder, term: _Term) -> _Term:
    """The term with no label twice."""
    for label, count in Counter(term.labels).items():
        if count > 1:
            same = [axis for axis, other in enumerate(term.labels) if other == label]
            others = [axis for axis in range(term.value.rank) if axis not in same]
            x = g.transpose(term.value, others + same)
            length = x.shape[-1]
            flat = g.reshape(x, (*x.shape[:-count], dims.product([length] * count)))
            step = sum(dims.product([length] * power) for power in range(count))
            term = _Term(g.slice(flat, {-1: (0, length, step)}), [*(term.labels[axis] for axis in others), label])
    return term


def _summed(g: GraphBuilder, term: _Term, kept: Container[str]) -> _Term:
    axes = [axis for axis, label in enumerate(term.labels) if label not in kept]
    return _Term(g.reduce("sum", term.value, axes), [label for label in term.labels if label in kept])


def _contracted(g: GraphBuilder, a: _Term, b: _Term, kept: set[str]) -> _Term:
    a, b = _summed(g, a, kept | set(b.labels)), _summed(g, b, kept | set(a.labels))
    batch = [label for label in a.labels if label in b.labels and label in kept]
    inner = [label for label in a.labels if label not in kept]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    depths = [dims.broadcast_dims(pair) for pair in zip(a.sizes(inner), b.sizes(inner))]

    def matrices(term: _Term, own: list[str]) -> Value:
        x = g.broadcast(term.arranged(g, batch + own + inner), term.sizes(batch + own) + depths)
        return g.reshape(x, (*term.sizes(batch), dims.product(term.sizes(own)), dims.product(depths)))

    left, right = matrices(a, rows), g.move_axis(matrices(b, columns), -1, -2)
    product = g.matmul(left, right) if inner else g.mul(left, right)
    shape = (*product.shape[:-2], *a.sizes(rows), *b.sizes(columns))
    return _Term(g.reshape(product, shape), batch + rows + columns)
