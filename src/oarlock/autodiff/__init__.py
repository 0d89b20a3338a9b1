"""Reverse-mode differentiation of the IR. A derivative is made of ordinary ops, so it can be differentiated again.

`gradients(g, outputs, seeds, wanted)` differentiates what `g` has built so far, such as a whole imported model, by any
number of values in one sweep:

    weight = g.parameter(...)  # Not a constant, which would be folded into whatever reads it.
    loss = ...
    (by_weight,) = gradients(g, [loss], [g.constant(1, loss.dtype)], [weight])

`pull_back(g, function, inputs, seeds)` differentiates one function at `inputs`, which may be constants. That is how a
file's gradient op follows from its forward rule.

**Adding a derivative.** Write it in a module of this package, and add that module to the import below.

    @derivative(Softplus)
    def _softplus(g: GraphBuilder, op: Softplus, at: Applied, n: int) -> Value | None:
        return g.mul(at.dy, g.elementwise("sigmoid", at.x))  # The gradient by operand `n`. None is zero.

    no_derivative("its results are indices", ArgSort)

`registry` has these words. Every IR op needs the one or the other, and a derivative needs a case in
tests/autodiff/cases.py, which checks it to the second order.
"""

from oarlock.autodiff import (  # noqa: F401  (importing them registers them)
    arithmetic,
    control,
    factorisations,
    images,
    lists,
    movement,
    packed,
    products,
    quantization,
    reasons,
    recurrent,
    reductions,
    signals,
)
from oarlock.autodiff.tape import gradients, pull_back

__all__ = ["gradients", "pull_back"]
