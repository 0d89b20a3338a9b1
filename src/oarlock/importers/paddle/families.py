"""Finding an op's rule. Most models use a few families of rules, and start sooner if the others are never imported."""

from __future__ import annotations

from functools import cache

from oarlock.formats.paddle.program import Format
from oarlock.importers.paddle.registry import SIGNATURES, Signature


def find(format_: Format, type_: str) -> Signature | None:
    table = SIGNATURES[format_]
    _load_common()
    if type_ not in table:
        load_all()
    return table.get(type_) or (table.get(type_.removesuffix("_")) if format_ == "PIR" else None)


@cache
def _load_common() -> None:
    from oarlock.importers.paddle.rules import (  # noqa: F401
        activations,
        convolution,
        creation,
        elementwise,
        embedding,
        indexing,
        normalization,
        pooling,
        products,
        reductions,
        resizing,
        shaping,
        slicing,
        unary,
    )


@cache
def load_all() -> None:
    _load_common()
    from oarlock.importers.paddle.rules import (  # noqa: F401
        boxes,
        control,
        detection,
        einsum,
        fused,
        graphs,
        images,
        matrices,
        quantization,
        random,
        recurrent,
        regions,
        sampling,
        sequences,
        signals,
        sorting,
        special,
        statistics,
        training,
        transformers,
        triangles,
    )
