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
    if format_ == "PIR" and type_ not in table:
        type_ = type_.removesuffix("_")
    if type_ not in table and type_.endswith("_grad"):
        from oarlock.importers.paddle.rules.training.deriving import fallback

        return fallback(format_, type_)
    return table.get(type_)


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
        retired,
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
