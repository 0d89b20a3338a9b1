"""Saves a network as a Paddle model, without Paddle."""

import math

from oarlock.formats.paddle.program import DTYPE_CODES
from oarlock.formats.paddle.program_desc import SCHEMA
from oarlock.formats.paddle.writer import write_combined

_CODES = {name: code for code, name in DTYPE_CODES.items()}
_FIELDS = {int: (0, "int"), float: (1, "float"), bytes: (2, "string"), list: (3, "ints"), bool: (6, "bool")}
_TENSOR, _VERSION = 7, 2_006_002


class _Block:
    """Writes each kind of layer as Paddle would."""

    def __init__(self):
        self.ops = []

    def op(self, type_, inputs, slot="Out", result=None, **attributes):
        result = result or f"t{len(self.ops)}"
        self.ops.append(
            {
                "type": type_,
                "inputs": [{"name": name, "variables": [x]} for name, x in inputs.items()],
                "outputs": [{"name": slot, "variables": [result]}],
                "attributes": [
                    {"name": name, "type": _FIELDS[type(x)][0], _FIELDS[type(x)][1]: x}
                    for name, x in attributes.items()
                ],
            }
        )
        return result

    def add(self, x, y, axis=-1):
        return self.op("elementwise_add", {"X": x, "Y": y}, axis=axis)

    def relu(self, x):
        return self.op("relu", {"X": x})

    def gelu(self, x):
        return self.op("gelu", {"X": x})

    def reshape(self, x, shape):
        return self.op("reshape2", {"X": x}, shape=shape)

    def conv(self, x, w, bias, stride, pad):
        y = self.op("conv2d", {"Input": x, "Filter": w}, "Output", strides=[stride] * 2, paddings=[pad] * 2)
        return self.add(y, bias, axis=1)

    def dense(self, x, w, bias):
        return self.add(self.op("matmul_v2", {"X": x, "Y": w}), bias)

    def max_pool(self, x, side, stride, pad):
        geometry = {"ksize": [side] * 2, "strides": [stride] * 2, "paddings": [pad] * 2}
        return self.op("pool2d", {"X": x}, pooling_type=b"max", **geometry)

    def mean_pool(self, x):
        return self.op("pool2d", {"X": x}, pooling_type=b"avg", ksize=[1, 1], adaptive=True)

    def embed(self, ids, table):
        return self.op("lookup_table_v2", {"Ids": ids, "W": table})

    def norm(self, x, scale, bias):
        return self.op("layer_norm", {"X": x, "Scale": scale, "Bias": bias}, "Y", begin_norm_axis=2)

    def attention(self, *operands, shape):
        def swapped(x):
            return self.op("transpose2", {"X": x}, axis=[0, 2, 1, 3])

        queries, keys, values = (swapped(self.reshape(x, shape)) for x in operands)
        scores = self.op("matmul_v2", {"X": queries, "Y": keys}, trans_y=True)
        weights = self.op("softmax", {"X": self.op("scale", {"X": scores}, scale=1 / math.sqrt(shape[-1]))}, axis=-1)
        return self.reshape(swapped(self.op("matmul_v2", {"X": weights, "Y": values})), [*shape[:2], -1])


def _variable(name, dtype, shape, **flags):
    return {
        "name": name,
        "type": {"kind": _TENSOR, "tensor": {"desc": {"dtype": _CODES[dtype], "dims": shape}}},
        **flags,
    }


def save(net, path):
    """`path` ends in .pdmodel."""
    block, names = _Block(), {}
    for column, name in enumerate(net.inputs):
        block.op("feed", {}, result=name, col=column)
    first = len(block.ops)
    for kind, result, operands, settings in net.layers:
        names[result] = getattr(block, kind)(*(names.get(x, x) for x in operands), **settings)
    variables = [
        *(_variable(name, x.dtype.name, x.shape) for name, x in net.inputs.items()),
        *(_variable(name, x.dtype.name, x.shape, persistable=True) for name, x in net.weights.items()),
        *(_variable(f"t{n}", "float32", []) for n in range(first, len(block.ops))),
    ]
    block.op("fetch", {"X": names[result]}, result="fetch", col=0)
    message = {"index": 0, "parent": -1, "variables": variables, "ops": block.ops}
    path.write_bytes(SCHEMA.new("ProgramDesc", blocks=[message], version={"number": _VERSION}).SerializeToString())
    write_combined(path.with_suffix(".pdiparams"), net.weights, net.weights.get)
