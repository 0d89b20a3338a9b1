"""Random instances of losses and of gradients. Each family yields expressions."""

import re

import numpy as np

from tools.differential.mindspore_inference import layers, tensors

_LEFT_OUT = re.compile(
    r"mint\."  # A CPU has hardly any of these gradients; see `by_mint`.
    r"|\b[Tt]anh(shrink)?\(|[Mm]ish\("  # MindSpore's tanh is so rough that its slope is out by 1e-4.
    r"|EmbeddingLookup"  # Its gradient is sparse when exported, and dense when run.
    r"|diagonal|CropAndResize|masked_scatter"  # oarlock refuses their gradient operators.
    r"|:-[12][],]|StridedSlice|ops\.slice|^x\d+\[x\d+\] "  # MindSpore puts their gradients in the wrong places.
    r"|nn\.CTCLoss"  # Its loss is infinite, so the gradient of its sine is NaN.
)
# The equal of each has another gradient: a rough one, a wrong one, and one by the running statistics too.
_UNEQUAL = re.compile(r"mish\(|selu\(|batch_norm\(x\d+, x")


def _gradient(t, expression):
    """Of the sum of the first result's sines, by every input that holds floats."""
    names = [x for x in dict.fromkeys(re.findall(r"\bx\d+\b", expression)) if t.inputs[x].dtype == np.float32]
    listed, first = ", ".join(names), f"(lambda y: y[0] if isinstance(y, tuple) else y)({expression})"
    return names and f"ms.grad(lambda {listed}: ops.sin({first}), {tuple(range(len(names)))})({listed})"


def _gradients_of(family):
    def gradients(t):
        for probe in family(t):
            if isinstance(probe, str) and not _LEFT_OUT.search(f"{probe} {t.used_by(probe)}"):
                yield from filter(None, [_gradient(t, probe)])

    return gradients


def by_mint(t):
    """What a CPU can export but not run, each with an equal that it can."""
    for family in (*layers.FAMILIES.values(), _mint):
        for probe in family(t):
            if not isinstance(probe, str) and _gradient(t, probe[0]) and not _UNEQUAL.search(probe[0]):
                yield tuple(_gradient(t, expression) for expression in probe)


def _mint(t):
    x, y, p = t.floats(4, 3), t.floats(4, 3, low=-2), t.floats(4, 3, low=0.1, high=0.9)
    labels, table, f = t.input([0, 2, 1, 2], np.int32), t.floats(3, 2), "mint.nn.functional"
    for name in ("mse_loss", "l1_loss"):
        yield f"{f}.{name}({x}, {y})", f"ops.{name}({x}, {y})"
    yield f"{f}.cross_entropy({x}, {labels})", f"ops.cross_entropy({x}, {labels})"
    yield f"{f}.softmax({x}, 0)", f"ops.softmax({x}, 0)"
    yield f"{f}.leaky_relu({x}, 0.3)", f"ops.leaky_relu({x}, 0.3)"
    yield f"{f}.elu({x}, 0.7)", f"ops.where({x} > 0, {x}, 0.7 * ops.expm1({x}))"
    yield f"{f}.embedding({labels}, {table})", f"ops.gather({table}, {labels}, 0)"
    gamma, beta, fixed = t.floats(3), t.floats(3), "ops.full((3,), 0.5), ops.full((3,), 2.0)"
    yield f"{f}.batch_norm({x}, {fixed}, {gamma}, {beta})", f"ops.batch_norm({x}, {fixed}, {gamma}, {beta})"
    sign = f"ops.stop_gradient(ops.sign({p} - 0.5))"
    yield f"{t.member('nn.SoftMarginLoss()')}({x}, {sign})", f"ops.softplus(-{x} * {sign}).mean()"


def losses(t):
    x, y, p, q = (
        t.floats(4, 3),
        t.floats(4, 3, low=-2),
        t.floats(4, 3, low=0.1, high=0.9),
        t.floats(4, 3, low=0, high=1),
    )
    labels, weights = t.input([0, 2, 1, 2], np.int32), t.member("Tensor([0.5, 1.0, 2.0])")
    yield f"P.SoftmaxCrossEntropyWithLogits()({x}, {q})[0]"
    yield f"P.SparseSoftmaxCrossEntropyWithLogits()({x}, {labels})"
    yield f"P.SigmoidCrossEntropyWithLogits()({x}, ops.stop_gradient({q}))"
    yield f"P.L2Loss()({x})"
    for reduction in ("none", "mean", "sum"):
        options = f"reduction={reduction!r}"
        weighted = f"nn.BCEWithLogitsLoss({options}, weight=Tensor([3.0, 1, 2]), pos_weight=Tensor([2.0, 4, 1]))"
        yield f"{t.member(weighted)}({x}, {q})"
        yield f"ops.binary_cross_entropy({p}, ops.stop_gradient({q}), {t.pick(None, f'{p} * 0 + 2')}, {options})"
        yield f"ops.smooth_l1_loss({x}, {y}, 1.5, {options})"
        yield f"ops.kl_div({x}, ops.stop_gradient(ops.relu({q} - 0.3)), {options})"
        yield f"{t.member(f'P.NLLLoss({options})')}({x}, {labels}, {weights})[0]"
        yield f"ops.nll_loss({x}, {labels}, {weights}, 1, {options})"
    scores, targets = t.floats(5, 2, 4), t.input([[1, 2], [3, 3]], np.int32)
    lengths, log_p = t.input([5, 2], np.int32), f"ops.log_softmax({scores})"
    yield f"{t.member('P.CTCLossV2()')}({log_p}, {targets}, (5, 4), (2, 2))[0]"
    too_short = f"{log_p}, {targets}, (5, 2), (2, 2)"  # A label and its repeat need three frames.
    yield f"{t.member('P.CTCLossV2(zero_infinity=True)')}({too_short})[0].clip(0, 99)"
    yield f"{t.op('nn.CTCLoss', reduction='sum', zero_infinity=True)}({too_short})"
    places, classes = t.input([[0, 0], [0, 1], [0, 2], [1, 0]], np.int64), t.input([1, 1, 0, 2], np.int32)
    yield f"{t.member('P.CTCLoss()')}({scores}, {places}, {classes}, {lengths})[0]"


def kinks(t):
    """Where a derivative is a matter of convention: bounds, ties, and a variance as small as epsilon."""
    x, y = t.input([[-3, -1, -0.5, 0], [0.5, 1, 3, 6]], np.float32), t.input([-3, 1, 3, 0], np.float32)
    for name in ("relu", "relu6", "hardswish", "hardsigmoid", "hardtanh", "elu", "selu", "leaky_relu", "abs"):
        yield f"ops.{name}({x})"
    yield from (f"ops.hardshrink({x})", f"ops.softshrink({x})", f"ops.prelu({x}, {y})", f"ops.clamp({x}, -1, 3)")
    yield from (f"ops.maximum({x}, {y})", f"ops.minimum({x}, {y})", f"ops.amax(ops.abs({x}))")
    yield f"{t.op('nn.MaxPool2d', 2, 1)}({t.ints(1, 2, 4, 4, low=0, high=1, dtype=np.float32)})"
    yield f"{t.op('nn.GroupNorm', 2, 4)}({t.floats(2, 4, 3, low=0, high=0.01)})"


_DIFFERENTIATED = {**layers.FAMILIES, **tensors.FAMILIES, "losses": losses, "kinks": kinks}
FAMILIES = {
    "losses": losses,
    "by_mint": by_mint,
    **{f"by_{name}": _gradients_of(family) for name, family in _DIFFERENTIATED.items()},
}
