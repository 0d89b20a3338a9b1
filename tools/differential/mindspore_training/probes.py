"""Random instances of losses, of gradients and of the rarer operators. Each family yields expressions."""

import re

import numpy as np

from tools.differential.mindspore_inference import layers, tensors


def _gradient(t, expression):
    """Of the sum of the result's sines, by every input that holds floats."""
    names = [x for x in dict.fromkeys(re.findall(r"\bx\d+\b", expression)) if t.inputs[x].dtype == np.float32]
    listed = ", ".join(names)
    return f"ms.grad(lambda {listed}: ops.sin({expression}).sum(), {tuple(range(len(names)))})({listed})"


def _gradients_of(family):
    def gradients(t):
        return (_gradient(t, probe) for probe in family(t) if isinstance(probe, str) and "mint." not in probe)

    return gradients


def losses(t):
    x, y, p, q = t.floats(4, 3), t.floats(4, 3, low=-2), t.floats(4, 3, low=0.1, high=0.9), t.floats(4, 3, low=0, high=1)
    labels, weights = t.input([0, 2, 1, 2], np.int32), t.member("Tensor([0.5, 1.0, 2.0])")
    yield f"P.SoftmaxCrossEntropyWithLogits()({x}, {q})[0]"
    yield f"P.SparseSoftmaxCrossEntropyWithLogits()({x}, {labels})"
    yield f"P.SigmoidCrossEntropyWithLogits()({x}, ops.stop_gradient({q}))"
    yield f"P.L2Loss()({x})"
    for reduction in ("none", "mean", "sum"):
        options = f"reduction={reduction!r}"
        yield f"{t.member(f'nn.BCEWithLogitsLoss({options}, weight=Tensor([3.0, 1, 2]), pos_weight=Tensor([2.0, 4, 1]))')}({x}, {q})"
        yield f"ops.binary_cross_entropy({p}, ops.stop_gradient({q}), {t.pick(None, f'{p} * 0 + 2')}, {options})"
        yield f"ops.smooth_l1_loss({x}, {y}, 1.5, {options})"
        yield f"ops.kl_div({x}, ops.stop_gradient(ops.relu({q} - 0.3)), {options})"
        yield f"{t.member(f'P.NLLLoss({options})')}({x}, {labels}, {weights})[0]"
        yield f"ops.nll_loss({x}, {labels}, {weights}, 1, {options})"
        yield f"{t.member(f'nn.SoftMarginLoss({options})')}({x}, ops.stop_gradient(ops.sign({y})))"
    scores, targets = t.floats(5, 2, 4), t.input([[1, 2], [3, 3]], np.int32)
    for reduction in ("none", "mean"):
        yield f"{t.member(f'nn.CTCLoss(reduction={reduction!r})')}(ops.log_softmax({scores}), {targets}, (5, 4), (2, 2))"


def rare(t):
    x, unit = t.floats(2, 5, low=-3.7), t.floats(5, low=-0.95, high=0.95)
    yield from (f"ops.erfinv({unit})", f"ops.lgamma({x})", f"ops.digamma({x})")
    yield f"ops.polygamma({t.member('Tensor(2)')}, {unit} + 2)"
    a = t.rng.integers(-4, 5, (2, 3, 3)) / 4
    m, s, y = t.input(a + 3 * np.eye(3), np.float32), t.input(a @ a.swapaxes(1, 2) + np.eye(3), np.float32), t.floats(2, 3, 2)
    for flag in (False, True):
        yield from (f"ops.cholesky({s}, {flag})", f"ops.cholesky_solve({y}, {m}, {flag})")
        yield from (f"ops.matrix_solve({m}, {y}, {flag})", f"{t.op('math_ops.MatrixInverse', flag)}({m})")
        yield f"{t.op('math_ops.Qr', flag)}({y})"
    yield from (f"ops.det({m})", f"ops.slogdet(-{m})", f"{t.op('math_ops.MatrixPower', t.pick(-2, 3))}({m})")
    yield from (f"ops.svd({y}, compute_uv=False)", f"ops.abs(ops.svd({y})[1])", f"ops.abs(ops.svd({y}, True)[2])")
    scores, lengths = t.floats(7, 3, 3), t.input([7, 0, 5], np.int32)
    yield from (f"ops.ctc_greedy_decoder({scores}, {lengths}, {flag})" for flag in (False, True))


_DIFFERENTIATED = {**layers.FAMILIES, **tensors.FAMILIES, "losses": losses}
FAMILIES = {"losses": losses, "rare": rare, **{f"by_{name}": _gradients_of(f) for name, f in _DIFFERENTIATED.items()}}
