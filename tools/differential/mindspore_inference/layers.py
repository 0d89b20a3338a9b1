"""Random instances of MindSpore's layers. Each family yields expressions; see `__main__`."""

import mindspore as ms
import numpy as np


def image(t, channels=2, axes=2, low=5, high=8):
    return t.floats(t.number(1, 2), channels, *t.numbers(axes, low - 2 * (axes == 3), high - 3 * (axes == 3)))


def convolutions(t):
    for mode in ("same", "valid", "pad"):
        for axes in (1, 2, 3):
            group = t.pick(1, 2) if axes < 3 else 1
            size, stride, dilation = (
                t.numbers(axes, 1, top)[0 if axes == 1 else slice(None)] for top in (3 - axes // 3, 3, 2)
            )
            padding = 0 if mode != "pad" else t.number(1, 2) if axes == 1 else t.numbers(2 * axes, 0, 1)
            options = {"stride": stride, "pad_mode": mode, "padding": padding, "dilation": dilation, "group": group}
            for name in (f"nn.Conv{axes}d", f"nn.Conv{axes}dTranspose"):
                yield f"{t.op(name, 2, 4, size, has_bias=t.flag(), **options)}({image(t, axes=axes)})"
    yield f"{t.op('nn.Conv2d', 3, 3, 3, group=3)}({image(t, 3)})"
    yield f"{t.op('nn.Conv2dTranspose', 2, 2, 3, 2, 'pad', 1, output_padding=1)}({image(t)})"
    yield f"{t.op('nn.Conv3dTranspose', 2, 2, 2, 2, 'pad', 1, output_padding=1)}({image(t, axes=3)})"
    x, w, bias = image(t), t.floats(4, 1, 3, 2), t.floats(4)
    stride, padding, dilation = t.numbers(2, 1, 2), t.numbers(2, 0, 2), t.numbers(2, 1, 2)
    sides = tuple(pad for pad in padding for _ in range(2))
    plain = t.op("P.Conv2D", 4, (3, 2), 1, "pad", sides, stride, dilation, 2)
    expected = f"ops.bias_add({plain}({x}, {w}), {bias})"
    yield f"mint.nn.functional.conv2d({x}, {w}, {bias}, {stride}, {padding}, {dilation}, 2)", expected
    yield f"gen.Convolution()({x}, {w}, {bias}, {stride}, {padding}, {dilation}, False, (0, 0), 2)", expected
    same = t.op("P.Conv2D", 4, (3, 2), pad_mode="same", group=2)
    yield f"mint.nn.functional.conv2d({x}, {w}, None, 1, 'same', 1, 2)", f"{same}({x}, {w})"
    x, w = t.floats(1, 2, 3, 4), t.floats(2, 3, 3, 3)
    gradient = t.op("P.Conv2DTranspose", 2, 3, "pad", 1, stride=2)
    yield f"mint.nn.functional.conv_transpose2d({x}, {w}, None, 2, 1, 1)", f"{gradient}({x}, {w}, (1, 3, 6, 8))"


def pooling(t):
    for kind in ("Max", "Avg"):
        for mode in ("same", "valid"):
            yield f"{t.op(f'nn.{kind}Pool1d', t.number(1, 3), t.number(1, 3), mode)}({image(t, axes=1)})"
            yield f"{t.op(f'nn.{kind}Pool2d', t.numbers(2, 1, 4), t.numbers(2, 1, 3), mode)}({image(t)})"
            yield f"{t.op(f'P.{kind}Pool3D', t.numbers(3, 1, 3), t.numbers(3, 1, 2), mode)}({image(t, axes=3)})"
        for axes in (1, 2, 3):
            layer = t.op(f"nn.{kind}Pool{axes}d", 3, t.number(1, 3), "pad", t.number(0, 1), ceil_mode=t.flag())
            yield f"{layer}({image(t, axes=axes)})"
    for divisor in (0, 0, 5):
        pool = t.op(
            "P.AvgPool3D", (1, 3, 2), t.numbers(3, 1, 3), "pad", (0, 0, 1, 1, 1, 1), t.flag(), t.flag(), divisor
        )
        yield f"{pool}({image(t, axes=3)})"
    yield f"{t.op('P.MaxPool3D', 2, 2, 'pad', (0, 0, 1, 1, 1, 1), t.flag())}({image(t, axes=3)})"
    results = "[0]" if ms.__version__ == "2.0.0" else ""  # That release's indices mix up channels.
    yield f"ops.max_pool2d({image(t)}, 2, {t.number(1, 2)}, 1, {t.number(1, 2)}, True, {t.flag()}){results}"
    yield f"{t.op('P.MaxPoolWithArgmaxV2', (3, 2), (2, 1), (1, 0), (1, 2), t.flag())}({image(t)}){results}"
    for size in (1, (3, 2), (None, 3)):
        yield f"{t.op('nn.AdaptiveAvgPool2d', size)}({image(t)})"
        yield f"{t.op('nn.AdaptiveMaxPool2d', size)}({image(t)})"
    yield f"{t.op('nn.AdaptiveAvgPool3d', (2, 1, 3))}({image(t, axes=3)})"
    yield f"{t.op('nn.AdaptiveAvgPool1d', 3)}({t.floats(1, 2, 6)})"
    x, ceil, counts = image(t), t.flag(), t.flag()
    yield (
        f"mint.nn.functional.avg_pool2d({x}, 3, 2, 1, {ceil}, {counts})",
        f"ops.avg_pool2d({x}, 3, 2, 1, {ceil}, {counts})",
    )
    yield f"mint.nn.functional.max_pool2d({x}, 3, 2, 1, 1, {ceil})", f"ops.max_pool2d({x}, 3, 2, 1, 1, False, {ceil})"
    yield f"gen.MaxPoolWithMask((3, 2), (2, 1), (1, 0))({x})[0]", f"ops.max_pool2d({x}, (3, 2), (2, 1), (1, 0))"
    yield f"gen.MaxPoolWithIndices((3, 2), (2, 1), (1, 0))({x})[0]", f"ops.max_pool2d({x}, (3, 2), (2, 1), (1, 0))"
    yield f"mint.nn.functional.adaptive_avg_pool2d({x}, (2, 3))", f"ops.adaptive_avg_pool2d({x}, (2, 3))"


def resizing(t):
    for corners, centres in ((False, False), (True, False), (False, True)):
        x, size = image(t, low=2, high=5), t.numbers(2, 1, 9)
        yield f"{t.op('P.ResizeBilinear', size, corners, centres)}({x})"
        yield f"{t.op('P.ResizeBilinearV2', corners, centres)}({x}, {size})"
        yield f"{t.op('P.ResizeNearestNeighbor', size, corners)}({x})"
        yield f"{t.op('P.ResizeNearestNeighborV2', corners, centres)}({x}, Tensor({list(size)}, ms.int32))"
    for mode, axes in (("nearest", 1), ("nearest", 2), ("nearest", 3), ("nearest-exact", 2), ("area", 2)):
        yield f"ops.interpolate({image(t, axes=axes, high=6)}, {t.numbers(axes, 2, 7)}, mode={mode!r})"
    for mode, axes in (("linear", 1), ("bilinear", 2), ("trilinear", 3), ("bicubic", 2)):
        for corners in (False, True):
            yield f"ops.interpolate({image(t, axes=axes, high=6)}, {t.numbers(axes, 2, 7)}, None, {mode!r}, {corners})"
    x = image(t, low=3, high=4)
    yield f"ops.interpolate({x}, scale_factor=2.0, mode='bilinear', recompute_scale_factor=True)"
    yield f"ops.interpolate({image(t, axes=3, high=6)}, scale_factor=(1.5, 0.7, 1.0), mode='trilinear')"
    yield f"mint.nn.functional.interpolate({x}, scale_factor={t.pick(1.5, 2.0, 2.6)})"
    yield (
        f"mint.nn.functional.interpolate({x}, (5, 7), mode='bilinear')",
        f"ops.interpolate({x}, (5, 7), mode='bilinear')",
    )
    regions = t.input([[0, 0.5, 1.2, 7.5, 6.3], [1, 3.0, 2.0, 4.2, 9.1]], np.float32)
    for samples in (1, 2):
        yield f"{t.op('P.ROIAlign', 2, 3, 0.5, samples, t.number(0, 1))}({t.floats(2, 2, 5, 6)}, {regions})"
    yield f"ops.grid_sample({t.floats(1, 2, 2, 3, 4)}, {t.floats(1, 2, 1, 2, 3, low=-1.2, high=1.1)})"
    for mode in ("bilinear", "nearest"):
        for padding in ("zeros", "border", "reflection"):
            grid = t.floats(2, 2, 3, 2, low=-1.7, high=1.6)
            yield f"ops.grid_sample({t.floats(2, 2, 3, 4)}, {grid}, {mode!r}, {padding!r}, {t.flag()})"


def blocks(t):
    x = t.floats(2, 2, 5, 4)
    yield f"{t.op('P.DepthToSpace', 2)}({t.floats(1, 8, 2, 3)})"
    yield f"{t.op('P.SpaceToDepth', 2)}({t.floats(1, 2, 4, 6)})"
    yield f"{t.op('P.SpaceToBatchND', [2, 3], [[1, 0], [1, 1]])}({x})"
    yield f"{t.op('P.BatchToSpaceND', [2, 1], [[1, 0], [0, 1]])}({x})"
    yield f"ops.batch_to_space_nd({x}, [1, 2], [[0, 0], [2, 1]])"
    taps = f"ops.unfold({x}, (2, 3), (2, 1), 0, (2, 1)).reshape(2, 2, 6, 4).swapaxes(1, 2).reshape(2, 12, 2, 2)"
    yield f"{t.op('nn.Unfold', [1, 2, 3, 1], [1, 2, 1, 1], [1, 2, 1, 1])}({x})", taps
    yield f"ops.unfold({x}, (2, 3), (2, 1), (1, 0), (1, 2))"
    yield f"mint.nn.functional.unfold({x}, 2, 1, 1, 2)", f"ops.unfold({x}, 2, 1, 1, 2).reshape(2, 8, -1)"
    yield from (f"ops.diagonal({x}, {t.number(-2, 2)}, 3, 2)", f"ops.cdist({x}[0], {x}[1])")
    x = t.floats(2, 8, 2, 3)
    yield f"ops.pixel_shuffle({x}, 2)"
    yield f"gen.PixelShuffle()({x}, 2)", f"ops.pixel_shuffle({x}, 2)"


def regions(t):
    image, boxes = t.floats(2, 5, 6, 2), t.input([[0.1, 0.2, 0.83, 0.71], [0.9, -0.2, 0.3, 1.15]], np.float32)
    for method in ("bilinear", "nearest"):
        crop = t.op("P.CropAndResize", method, 1.5)
        size = t.numbers(2, 2, 4)  # For a size of 1, MindSpore 2.0 finds every place outside the image.
        yield f"{crop}({image}, {boxes}, {t.ints(2, low=0, high=1)}, {size})"
    for corners in (False, True):
        yield f"ops.affine_grid({t.floats(2, 2, 3)}, (2, 1, 3, 4), {corners})"
    lows = t.rng.random((5, 2)) * 9
    boxes = t.input(np.c_[lows, lows + t.rng.random((5, 2)) * 9], np.float32)
    yield from (f"{t.op('P.IOU', mode)}({boxes}, {boxes}[:3] * 1.25)" for mode in ("iou", "iof"))
    decode = t.op("P.BoundingBoxDecode", (14, 12), (0.0, 0.1, 0.0, 0.1), (0.1, 0.1, 0.5, 0.5), 0.5)
    yield f"{decode}({boxes}, {t.floats(5, 4)})"
    for name in ("max", "min"):
        yield f"ops.unsorted_segment_{name}({t.floats(5, 2)}, {t.input([2, 0, 1, 0, 2], np.int32)}, 3)"
    yield from (f"ops.unique({t.ints(9, low=-2, high=3, dtype=dtype)})" for dtype in (np.int32, np.int64))


def padding(t):
    x = t.floats(1, 2, 3, 4)
    for mode in ("CONSTANT", "REFLECT", "SYMMETRIC"):
        yield f"{t.op('nn.Pad', ((0, 0), (0, 0), t.numbers(2, 0, 2), t.numbers(2, 0, 2)), mode)}({x})"
    for mode in ("constant", "reflect", "replicate", "circular"):
        yield f"ops.pad({x}, {t.numbers(4, 0, 2)}, {mode!r})"
    yield f"ops.pad({x}, {t.numbers(4, -1, 2)}, value=1.5)"
    yield f"{t.op('nn_ops.PadV3', 'constant', False)}({x}, Tensor({list(t.numbers(4, 0, 2))}), Tensor(2.0, ms.float32))"
    for layer in ("ZeroPad2d", "ReflectionPad2d", "ReplicationPad2d"):
        yield f"{t.op(f'nn.{layer}', t.numbers(4, 0, 2))}({x})"
    for mode in ("constant", "reflect", "replicate"):
        pads = t.numbers(4, 0, 2)
        yield f"mint.nn.functional.pad({x}, {pads}, {mode!r})", f"ops.pad({x}, {pads}, {mode!r})"


def normalization(t):
    for axes in (1, 2, 3):
        yield f"{t.op(f'nn.BatchNorm{axes}d', 3, eps=0.01)}({image(t, 3, axes, high=5 + axes // 3)})"
    yield f"{t.op('nn.BatchNorm1d', 3)}({t.floats(2, 3)})"
    yield f"{t.op('nn.LayerNorm', (4,), epsilon=0.01)}({t.floats(2, 3, 4)})"
    yield f"{t.op('nn.LayerNorm', (3, 4), 1, 1)}({t.floats(2, 3, 4)})"
    yield f"{t.op('nn.GroupNorm', 2, 4)}({t.floats(2, 4, 2, 3)})"
    yield f"{t.op('P.L2Normalize', t.axis(3), 0.5)}({t.floats(2, 3, 4)})"
    yield f"{t.op('P.LRN', t.number(1, 2), 1.5, 0.3, 0.75)}({t.floats(1, 5, 2, 3)})"
    yield f"{t.op('nn.Dropout', p=0.3)}({t.floats(3)})"
    x, gamma, beta, mean, variance = t.floats(2, 4, 4), t.floats(4), t.floats(4), t.floats(4), t.floats(4, low=0.5)
    layer_norm = t.op("P.LayerNorm", -1, -1, 0.01)
    yield f"mint.nn.functional.layer_norm({x}, (4,), {gamma}, {beta}, 0.01)", f"{layer_norm}({x}, {gamma}, {beta})[0]"
    yield f"ops.rms_norm({x}, {gamma}, 0.01)[0]", f"{x} / ops.sqrt(({x} * {x}).mean(-1, True) + 0.01) * {gamma}"
    expected = f"(({x}.swapaxes(1, 2) - {mean}) / ops.sqrt({variance} + 0.01) * {gamma} + {beta}).swapaxes(1, 2)"
    yield f"mint.nn.functional.batch_norm({x}, {mean}, {variance}, {gamma}, {beta}, eps=0.01)", expected


def activations(t):
    x = t.floats(2, 4, 3, low=-8.0, high=8.0)
    plain = "ReLU ReLU6 Sigmoid Tanh HSigmoid HSwish SiLU ELU Mish GELU FastGelu SeLU Softsign LogSigmoid Tanhshrink"
    for name in plain.split():
        yield f"{t.op(f'nn.{name}')}({x})"
    for name in ("LeakyReLU", "CELU", "HShrink", "SoftShrink"):
        yield f"{t.op(f'nn.{name}', t.pick(0.3, 1.5))}({x})"
    for name in ("Softmax", "LogSoftmax", "Softmin"):
        yield f"{t.op(f'nn.{name}', t.axis(3))}({x})"
    for layer in (t.op("nn.GELU", False), t.op("nn.PReLU", 4), t.op("nn.PReLU"), t.op("nn.GLU", 1), t.op("P.Softplus")):
        yield f"{layer}({x})"
    yield from (f"ops.hardtanh({x}, -2.0, 3.0)", f"ops.threshold({x}, 1.0, -4.0)", f"ops.glu({x}, 1)")
    for call in ("leaky_relu({}, 0.2)", "elu({}, 1.0)", "selu({})", "mish({})", "gelu({})", "logsigmoid({})"):
        yield f"mint.nn.functional.{call.format(x)}", f"ops.{call.format(x)}"
    yield f"mint.nn.functional.gelu({x}, approximate='tanh')", f"ops.gelu({x}, 'tanh')"
    yield f"mint.nn.functional.softplus({x}, 2, 5)", f"ops.softplus({x}, 2, 5)"
    yield f"mint.nn.functional.hardtanh({x}, -2.0, 3.0)", f"ops.hardtanh({x}, -2.0, 3.0)"
    yield f"mint.nn.functional.threshold({x}, 1.0, -4.0)", f"ops.threshold({x}, 1.0, -4.0)"


def products(t):
    for flip_a in (False, True):
        flip_b = t.flag()
        a, b = (2, 3)[:: 1 - 2 * flip_a], (3, 4)[:: 1 - 2 * flip_b]
        yield f"{t.op('P.MatMul', flip_a, flip_b)}({t.floats(*a)}, {t.floats(*b)})"
        yield f"{t.op('P.BatchMatMul', flip_a, flip_b)}({t.floats(2, 2, *a)}, {t.floats(2, 2, *b)})"
    for a, b in (((3,), (3,)), ((2, 3), (3,)), ((3,), (2, 3, 2)), ((2, 1, 2, 3), (3, 3, 2))):
        yield f"{t.pick('ops', 'mint')}.matmul({t.floats(*a)}, {t.floats(*b)})"
    x, a, b = t.floats(2), t.floats(2, 3), t.floats(3, 2)
    yield f"{t.op('nn.Dense', 3, 2, has_bias=t.flag())}({t.floats(2, 2, 3)})"
    yield from (f"ops.dense({a}, {a}, {x})", f"ops.outer({x}, {t.floats(3)})", f"ops.ger({x}, {x})")
    yield f"mint.addmm({x}, {a}, {b}, beta=0.5, alpha=2)", f"0.5 * {x} + 2 * ({a} @ {b})"
    yield f"ops.einsum('ij,jk->ki', {a}, {b})", f"ops.matmul({a}, {b}).T"
    yield f"{t.op('nn.Embedding', 5, 3, t.flag())}({t.ints(2, 3, low=0, high=4)})"
    ids = t.ints(2, 2, low=0, high=2)
    yield f"mint.nn.functional.embedding({ids}, {b})", f"ops.gather({b}, {ids}, 0)"


def sequences(t):
    for name in ("LSTM", "GRU", "RNN"):
        options = {"has_bias": t.flag(), "batch_first": t.flag(), "bidirectional": t.flag()}
        yield f"{t.op(f'nn.{name}', 3, 2, t.number(1, 2), **options)}({t.floats(2, 3, 3)})"
    lengths = t.ints(2, low=1, high=3)
    yield f"{t.op('nn.LSTM', 3, 2, bidirectional=True)}({t.floats(3, 2, 3)}, None, {lengths})"
    state = t.floats(2, 2)
    yield f"{t.op('nn.LSTMCell', 3, 2)}({t.floats(2, 3)}, ({state}, {state}))"
    state, w = t.floats(2, 2, 2), t.floats(2 * 8 * (3 + 2 + 1), 1, 1, low=-0.5, high=0.5)
    yield f"{t.op('P.LSTM', 3, 2, 1, True, True, 0.0)}({t.floats(3, 2, 3)}, {state}, {state}, {w})[:3]"
    x = t.floats(3, 2, 4)
    yield f"{t.op('nn.MultiheadAttention', 4, 2)}({x}, {x}, {x}, attn_mask=ops.triu(ops.ones((3, 3)), 1) > 0)"


FAMILIES = {
    family.__name__: family
    for family in (
        *(convolutions, pooling, resizing, blocks, regions, padding),
        *(normalization, activations, products, sequences),
    )
}
