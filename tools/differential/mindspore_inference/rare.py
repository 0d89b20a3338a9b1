"""Random instances of MindSpore's special functions, linear algebra and decoding."""

import numpy as np


def special_functions(t):
    unit, positive, x = t.floats(2, 5, low=-1.0, high=1.0), t.floats(2, 5, low=0.3, high=9.0), t.floats(9)
    yield from (f"ops.erfinv({unit})", f"math_ops.Lgamma()({x})", f"math_ops.Digamma()({x})")
    yield from (f"ops.{name}({positive}.astype(ms.float64))" for name in ("lgamma", "digamma"))
    yield from (f"math_ops.Polygamma()({t.member(f'Tensor({order})')}, {positive})" for order in (1, 3))


def matrices(t):
    """`square` is well-conditioned, and `definite` symmetric and positive definite too."""
    a = t.rng.integers(-4, 5, (2, 3, 3)) / 4
    square, definite = (t.input(m + 4 * np.eye(3), np.float32) for m in (a, a @ a.swapaxes(1, 2)))
    columns, tall, wide = t.floats(2, 3, 2), t.floats(2, 4, 3), t.floats(3, 5)
    yield from (f"math_ops.{name}()({square})" for name in ("MatrixDeterminant", "LogMatrixDeterminant"))
    yield from (f"math_ops.MatrixPower({n})({square})" for n in (-2, 0, 5))
    for flag in (False, True):
        yield from (f"math_ops.MatrixInverse({flag})({square})", f"math_ops.MatrixSolve({flag})({square}, {columns})")
        yield from (f"ops.cholesky({definite}, {flag})", f"math_ops.CholeskySolve({flag})({columns}, {square})")
        for x in (tall, wide):
            yield f"math_ops.Qr({flag})({x})"
    for x in (tall, wide):
        yield f"ops.svd({x}, compute_uv=False)"
        yield f"ops.abs(ops.svd({x})[{t.number(1, 2)}])"  # A singular vector may have either sign.


def decoding(t):
    for merge in (False, True):
        for classes in (2, 3, 6):
            scores, lengths = t.floats(9, 4, classes), t.input([9, 1, t.number(2, 8), 5], np.int32)
            yield f"{t.op('P.CTCGreedyDecoder', merge)}({scores}, {lengths})"


FAMILIES = {family.__name__: family for family in (special_functions, matrices, decoding)}
