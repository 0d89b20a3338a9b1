"""Random one-layer ONNX models, with the settings and the stored weights that ONNX's own node tests leave out."""

import numpy as np
from onnx import helper, numpy_helper

MAKERS = {}


def maker(function):
    MAKERS[function.__name__] = function
    return function


class Case:
    """Builds a model. Its inputs' sizes are fixed, or free along the axes that are named."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.nodes, self.inputs, self.stored, self.feed, self.opset = [], [], [], {}, 21
        self.has_free_sizes = self.chance()

    def chance(self, odds=0.5):
        return bool(self.rng.random() < odds)

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def ints(self, low, high, count=None):
        return self.rng.integers(low, high + 1, count).tolist()

    def floats(self, *shape):
        return (self.rng.integers(-128, 129, shape) / 64).astype(np.float32)  # Short numbers keep the record small.

    def bytes(self, dtype, *shape):
        return self.rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape).astype(dtype)

    def input(self, array, free=()):
        name = f"i{len(self.inputs)}"
        shape = [None if self.has_free_sizes and axis in free else size for axis, size in enumerate(array.shape)]
        self.inputs.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape))
        self.feed[name] = array
        return name

    def image(self, array):
        return self.input(array, [0, *range(2, array.ndim)])

    def node(self, op, *inputs, outputs=1, **attributes):
        """An array among the inputs is stored in the file, and None is left out."""
        names = [self._named(x) for x in inputs]
        results = [f"t{len(self.nodes)}_{n}" for n in range(outputs)]
        self.nodes.append(helper.make_node(op, names, results, **attributes))
        return results if outputs > 1 else results[0]

    def model(self, results):
        outputs = map(helper.make_empty_tensor_value_info, [results] if isinstance(results, str) else results)
        graph = helper.make_graph(self.nodes, "case", self.inputs, list(outputs), self.stored)
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, ir_version=10, opset_imports=opsets)

    def _named(self, x):
        if x is None or isinstance(x, str):
            return x or ""
        self.stored.append(numpy_helper.from_array(np.asarray(x), f"c{len(self.stored)}"))
        return self.stored[-1].name

    def window(self, rank, dilates=True):
        """Its attributes, and an image size that it fits."""
        kernel, strides = self.ints(1, 3, rank), self.ints(1, 3, rank)
        found = {"kernel_shape": kernel, "strides": strides}
        if self.chance(0.3):
            found |= {"auto_pad": self.pick("SAME_UPPER", "SAME_LOWER", "VALID")}
            found |= {"strides": list(map(min, kernel, strides))}
        else:
            found |= {"pads": [self.ints(0, k - 1) for k in kernel * 2]}
            found |= {"dilations": self.ints(1, 2, rank)} if dilates else {}
        return found, self.ints(5, 7 if rank > 1 else 12, rank)


@maker
def conv(c):
    (window, size), groups = c.window(c.ints(1, 3)), c.pick(1, 2)
    channels, filters = c.ints(1, 2, 2)
    x, w = c.floats(1, channels * groups, *size), c.floats(filters * groups, channels, *window["kernel_shape"])
    return c.node("Conv", c.image(x), w, c.floats(len(w)) if c.chance() else None, group=groups, **window)


@maker
def conv_transpose(c):
    (window, size), groups = c.window(c.ints(1, 2)), c.pick(1, 2)
    if "pads" in window:
        window["output_padding"] = [c.ints(0, stride - 1) for stride in window["strides"]]
        if c.chance(0.3):
            axes = zip(size, window["strides"], window["kernel_shape"], window.pop("pads"))
            window["output_shape"] = [(n - 1) * stride + k - cut for n, stride, k, cut in axes]
    x, w = c.floats(1, 2 * groups, *size), c.floats(2 * groups, 1, *window["kernel_shape"])
    return c.node("ConvTranspose", c.image(x), w, c.floats(groups), group=groups, **window)


@maker
def deformable_conv(c):
    groups, parts, stride, pad = c.pick(1, 2), c.pick(1, 2), c.pick(1, 2), c.pick(0, 1)
    size = (3 + pad) // stride + 1, 2 // stride + 1
    x, offsets, mask = c.floats(2, 4, 5, 5), c.floats(2, parts * 12, *size), c.floats(2, parts * 6, *size)
    operands = c.image(x), c.floats(2, 4 // groups, 2, 3), c.image(offsets), c.floats(2), c.image(mask)
    return c.node("DeformConv", *operands, group=groups, offset_group=parts, strides=[stride] * 2, pads=[pad, 0, 0, 0])


@maker
def pool(c):
    op = c.pick("MaxPool", "AveragePool", "LpPool")
    counts_padding = op == "AveragePool" and c.chance()
    window, size = c.window(c.ints(1, 3), dilates=not counts_padding)
    window |= {"ceil_mode": int(c.chance())} if "pads" in window else {}
    window |= {"MaxPool": {"storage_order": c.pick(0, 1)}, "LpPool": {"p": c.pick(1, 2, 3)}}.get(op, {})
    window |= {"count_include_pad": 1} if counts_padding else {}
    return c.node(op, c.image(c.floats(1, 2, *size)), outputs=c.pick(1, 2) if op == "MaxPool" else 1, **window)


@maker
def normalization(c):
    op = c.pick("BatchNormalization", "InstanceNormalization", "GroupNormalization", "LayerNormalization", "LRN")
    x = c.floats(2, 4, *c.ints(2, 3, 2 if op == "LRN" else c.ints(1, 3)))
    if op == "LRN":
        return c.node(op, c.image(x), size=c.pick(1, 3, 5), alpha=0.5)
    if op == "LayerNormalization":
        axis = c.ints(1, x.ndim - 1)
        return c.node(op, c.input(x, [0]), c.floats(*x.shape[axis:]), c.floats(*x.shape[axis:]), axis=axis, outputs=3)
    statistics = [c.floats(4), abs(c.floats(4))] if op == "BatchNormalization" else []
    groups = {"num_groups": c.pick(1, 2, 4)} if op == "GroupNormalization" else {}
    return c.node(op, c.image(x), c.floats(4), c.floats(4), *statistics, epsilon=0.01, **groups)


@maker
def resize(c):
    mode, x = c.pick("nearest", "nearest", "linear", "cubic"), c.floats(1, 2, *c.ints(2, 7, 2))
    scales = np.float32([1, 1, *(c.pick(0.5, 0.7, 1, 1.5, 2, 2, 3, 2.3) for _ in range(2))])
    if mode != "cubic" and c.chance(0.15):
        c.opset = c.pick(9, 10)
        op, scales = ("Upsample", scales.clip(1)) if c.opset == 9 else ("Resize", scales)
        return c.node(op, c.image(x), scales, mode=mode)
    modes = "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric tf_crop_and_resize"
    options = {"mode": mode, "coordinate_transformation_mode": (coordinates := c.pick(*modes.split()))}
    if mode == "nearest":
        options["nearest_mode"] = c.pick("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
        if coordinates == "half_pixel_symmetric":  # Its middle is a tie, which ONNX Runtime's rounding errors decide.
            options["coordinate_transformation_mode"] = "half_pixel"
    elif mode == "cubic":
        options |= {"cubic_coeff_a": c.pick(-0.75, -0.5), "exclude_outside": c.pick(0, 0, 1)}
    if mode != "nearest" and coordinates == "half_pixel" and c.chance():
        options["antialias"] = 1
    roi = np.float32([0, 0, 0.125, -0.25, 1, 1, 0.875, 1.125]) if coordinates == "tf_crop_and_resize" else None
    # Unlike ONNX's reference, ONNX Runtime copies if no size changes, and crops no axis that keeps its size.
    keeps_size = (np.floor(scales * x.shape) == x.shape)[2:]
    if c.chance() or keeps_size.all() or (roi is not None and keeps_size.any()):
        sizes = [1, 2, x.shape[2] + 1, c.pick(*(n for n in range(1 + (mode == "nearest"), 10) if n != x.shape[3]))]
        return c.node("Resize", c.image(x), roi, None, np.int64(sizes), **options)
    return c.node("Resize", c.image(x), roi, scales, **options)


@maker
def grid_sample(c):
    mode = c.pick("linear", "nearest", "cubic")
    rank = 2 if mode == "cubic" else c.ints(2, 3)
    x, grid = c.floats(2, 2, *c.ints(2, 4, rank)), c.floats(2, *[3] * rank, rank)
    options = {"padding_mode": c.pick("zeros", "border", "reflection"), "align_corners": c.pick(0, 1)}
    return c.node("GridSample", c.image(x), c.input(grid, [0, 1]), mode=mode, **options)


@maker
def recurrent(c):
    op, direction = c.pick("RNN", "GRU", "LSTM"), c.pick("forward", "reverse", "bidirectional")
    count, width = 1 + (direction == "bidirectional"), {"RNN": 3, "GRU": 9, "LSTM": 12}[op]
    options = {"linear_before_reset": c.pick(0, 1)} if op == "GRU" else {}
    peepholes = c.floats(count, 9) if op == "LSTM" and c.chance(0.2) else None
    if c.chance(0.2):
        names = {"RNN": ["LeakyRelu"], "GRU": ["HardSigmoid", "Softsign"], "LSTM": ["HardSigmoid", "Tanh", "Softsign"]}
        options |= {"activations": names[op] * count, "activation_alpha": [0.25, 0.125][:count]}
        options |= {"activation_beta": [0.5, 0.375][:count]}
    options |= {"clip": 0.75} if c.chance(0.2) else {}
    options |= {"input_forget": 1} if op == "LSTM" and c.chance(0.2) else {}
    x, weights = c.input(c.floats(4, 2, 2), [0, 1]), [c.floats(count, width, n) / 2 for n in (2, 3)]
    lengths = c.input(np.int32(c.ints(1, 4, 2)), [0]) if c.chance() else None
    states = [c.input(c.floats(count, 2, 3), [1]) if c.chance() else None for _ in range(1 + (op == "LSTM"))]
    operands = [x, *weights, c.floats(count, 2 * width), lengths, *states, *([peepholes] if op == "LSTM" else [])]
    return c.node(op, *operands, outputs=1 + len(states), hidden_size=3, direction=direction, **options)


@maker
def attention(c):
    c.opset, shared, rows, past = 23, c.pick(1, 2, 4), c.pick(1, 3, 9), c.pick(0, 2)
    q, k, v = (c.input(c.floats(2, heads, rows, 2), [0, 2]) for heads in (4, shared, shared))
    shape = c.pick(None, (rows, past + rows), (2, 1, rows, past + rows), (2, 4, rows, past + rows))
    mask = shape and c.floats(*shape)
    if shape and c.chance():
        mask = (mask > -1) | (np.arange(past + rows) == 0)
    cache = [c.input(c.floats(2, shared, past, 2), [0, 2]) for _ in range(2 * bool(past))]
    mask = shape and c.input(mask, [len(shape) - 2, len(shape) - 1])
    return c.node("Attention", q, k, v, mask, *cache, outputs=3 if past else 1, is_causal=c.pick(0, 1))


@maker
def suppression(c):
    boxes, scores = c.floats(2, 12, 4), c.rng.permutation(72).reshape(2, 3, 12).astype(np.float32)
    limits = np.int64([c.pick(0, 2, 2**62)]), np.float32([c.pick(0, 0.1, 0.5)]), np.float32([c.pick(-1, 30, 99)])
    is_centred = c.pick(0, 1)
    boxes = c.input(abs(boxes) if is_centred else boxes, [0, 1])
    return c.node("NonMaxSuppression", boxes, c.input(scores, [0, 2]), *limits, center_point_box=is_centred)


@maker
def regions(c):
    x, corners = c.image(c.floats(2, 2, 6, 5)), np.sort(c.floats(3, 2, 2) * 3 + 4, 1).reshape(3, 4)
    if c.chance(0.3):
        rois = c.input(np.concatenate([np.float32([[0], [1], [0]]), corners], 1), [0])
        return c.node("MaxRoiPool", x, rois, pooled_shape=[2, 3], spatial_scale=0.5)
    c.opset, mode = c.pick(10, 16), c.pick("avg", "max")
    options = {"mode": mode, "sampling_ratio": c.ints(mode == "max", 2), "output_height": 2, "output_width": 3}
    return c.node("RoiAlign", x, c.input(corners, [0]), c.input(np.int64([0, 1, 0]), [0]), **options)


@maker
def signals(c):
    parts = c.pick(1, 2)
    x, onesided = c.input(c.floats(2, 14, parts), [0, 1]), c.pick(0, 1) if parts == 1 else 0
    if parts == 1 and c.chance():
        window = c.node(c.pick("HannWindow", "HammingWindow", "BlackmanWindow"), np.int64(6), periodic=c.pick(0, 1))
        return c.node("STFT", x, np.int64(c.ints(1, 7)), window, onesided=onesided)
    length = c.pick(None, np.int64(9), np.int64(16))
    return c.node("DFT", x, length, np.int64(1), onesided=onesided, inverse=0 if onesided else c.pick(0, 1))


def _product(c, w_dtype):
    """A convolution's or a matrix product's input shape, weights, axis of filters and attributes."""
    if c.chance():
        depth = c.pick(3, 8, 300)
        return (2, 3, depth), c.bytes(w_dtype, depth, 3), 1, {}
    (window, size), groups = c.window(2), c.pick(1, 1, 2, 4)
    return (1, 4, *size), c.bytes(w_dtype, 4, 4 // groups, *window["kernel_shape"]), 0, window | {"group": groups}


@maker
def dynamic_quantization(c):
    shape, w, axis, options = _product(c, c.pick(np.int8, np.uint8))
    w, count = w // 2, w.shape[axis] if axis and c.chance() else None  # Full bytes can saturate in ONNX Runtime.
    w_zero_point = c.bytes(w.dtype, *([count] if count else [])) * w.dtype.type(c.chance())
    x = c.input(c.floats(*shape) + np.float32(c.rng.random()), [0])
    q, scale, zero_point = c.node("DynamicQuantizeLinear", x, outputs=3)
    sums = c.node("ConvInteger" if options else "MatMulInteger", q, w, zero_point, w_zero_point, **options)
    return sums if c.chance(0.3) else c.node("Mul", c.node("Cast", sums, to=1), scale)


@maker
def static_quantization(c):
    dtype = c.pick(np.int8, np.uint8)
    shape, w, axis, options = _product(c, c.pick(dtype, np.int8))
    w, count = w // 2, [w.shape[axis]] if c.chance() else []
    x = c.input(c.bytes(dtype, *shape), [0]), np.float32(0.0625), c.bytes(dtype)
    w_zero_point = np.full(count, c.ints(0, 127) if w.dtype == np.uint8 else 0, w.dtype)
    w, y = (
        (w, (2.0 ** c.rng.integers(-8, -6, count)).astype(np.float32), w_zero_point),
        (np.float32(0.5), c.bytes(dtype)),
    )
    if c.chance():
        bias = [np.int32(c.ints(-999, 999, 4))] if options else []
        return c.node("QLinearConv" if options else "QLinearMatMul", *x, *w, *y, *bias, **options)
    operands = c.node("DequantizeLinear", *x), c.node("DequantizeLinear", *w, axis=axis)
    q = c.node("QuantizeLinear", c.node("Conv" if options else "MatMul", *operands, **options), *y)
    return c.node("QuantizeLinear", c.node("Relu", c.node("DequantizeLinear", q, *y)), *y)


def _quantized_layer(op, attributes=lambda c: {}, operands=1):
    """A family for one of ONNX Runtime's own ops. Random scales keep results away from ties."""

    def make(c):
        dtype = c.pick(np.int8, np.uint8)

        def steps(size):
            return np.float32(size * c.rng.uniform(1, 2)), c.bytes(dtype) // dtype(2)

        given = [each for _ in range(operands) for each in (c.input(c.bytes(dtype, 2, 3, 4, 5), [0]), *steps(0.02))]
        result = steps(0.05 if operands > 1 else 0.005)
        inputs = [*result, *given] if op == "QLinearConcat" else [*given, *result]
        return c.node(op, *inputs, domain="com.microsoft", **attributes(c))

    MAKERS[op] = make


_quantized_layer("QLinearAdd", operands=2)
_quantized_layer("QLinearMul", operands=2)
_quantized_layer("QLinearConcat", lambda c: {"axis": c.ints(-3, 3)}, operands=3)
_quantized_layer("QLinearSigmoid")
_quantized_layer("QLinearLeakyRelu", lambda c: c.pick({}, {"alpha": 0.3}))
_quantized_layer("QLinearSoftmax", lambda c: {"axis": c.ints(1, 3), "opset": c.pick(11, 13)})
_quantized_layer("QLinearGlobalAveragePool", lambda c: {"channels_last": c.ints(0, 1)})
_quantized_layer(
    "QLinearAveragePool",
    lambda c: (
        {"kernel_shape": [2, 3], "strides": c.ints(1, 2, 2), "pads": c.ints(0, 1, 4)}
        | {"count_include_pad": c.ints(0, 1), "channels_last": c.ints(0, 1)}
    ),
)


@maker
def quantized_gemm(c):
    trans_a, trans_b, count = c.ints(0, 1), c.ints(0, 1), c.pick([], [3])
    a = c.input(c.bytes(np.uint8, *((8, 2) if trans_a else (2, 8)))), np.float32(0.031), c.bytes(np.uint8)
    w = c.bytes(np.int8, *((3, 8) if trans_b else (8, 3))) // 2
    b = w, c.rng.uniform(0.01, 0.02, count).astype(np.float32), np.zeros(count, np.int8)
    bias, result = c.pick(None, np.int32(c.ints(-999, 999, 3))), c.pick([], [np.float32(0.11), np.uint8(120)])
    attributes = {"transA": trans_a, "transB": trans_b, "alpha": c.pick(1.0, 0.7)}
    return c.node("QGemm", *a, *b, bias, *result, domain="com.microsoft", **attributes)
