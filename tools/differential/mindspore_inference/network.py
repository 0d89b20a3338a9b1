"""Networks written as source text, which is what MindSpore's graph compiler reads, and saved as cases."""

import importlib.util
import re
import sys
import tempfile
from collections import ChainMap
from pathlib import Path

import mindspore as ms
import numpy as np
from mindspore.train.mind_ir_pb2 import ModelProto

from tools.differential import cases

_MODULE = """\
import mindspore as ms
import numpy as np
from mindspore import Parameter, Tensor, nn, ops
from mindspore.ops import operations as P
from mindspore.ops.operations import array_ops, image_ops, math_ops, nn_ops

mint = getattr(ms, "mint", None)
gen = getattr(ops, "auto_generate", None)


class Net(nn.Cell):
    def __init__(self):
        super().__init__()
        {members}

    def construct(self, {inputs}):
        {body}
"""


class Draft:
    """Draws the inputs and members of a network. Each method gives the text by which the body refers to its result."""

    def __init__(self, rng=None, inputs=(), members=()):
        self.rng, self.inputs, self.members = rng, dict(inputs), dict(members)

    @classmethod
    def union(cls, drafts):
        drafts = list(drafts)
        return cls(None, ChainMap(*(d.inputs for d in drafts)), ChainMap(*(d.members for d in drafts)))

    def used_by(self, *texts):
        words = set(re.findall(r"self\.\w+|\w+", " ".join(texts)))
        return Draft(
            None, *([item for item in table.items() if item[0] in words] for table in (self.inputs, self.members))
        )

    def __str__(self):
        inputs = (f"{name}: {x.dtype}{list(x.shape)}" for name, x in self.inputs.items())
        return ", ".join([*(f"{name} = {source}" for name, source in self.members.items()), *inputs])

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def flag(self):
        return self.pick(False, True)

    def number(self, low, high):
        """From `low` to `high`, both included."""
        return int(self.rng.integers(low, high + 1))

    def numbers(self, count, low, high):
        return tuple(self.number(low, high) for _ in range(count))

    def axis(self, rank):
        return self.number(-rank, rank - 1)

    def input(self, array, dtype=None):
        name = f"x{len(self.inputs)}"
        self.inputs[name] = np.asarray(array, dtype)
        return name

    def floats(self, *shape, low=-3.0, high=3.0):
        """All different, so that no result depends on how ties are broken."""
        size = int(np.prod(shape))
        return self.input(low + (high - low) * (self.rng.permutation(size).reshape(shape) + 0.37) / size, np.float32)

    def ints(self, *shape, low=-9, high=9, dtype=np.int32):
        return self.input(self.rng.integers(low, high + 1, shape), dtype)

    def bools(self, *shape):
        return self.input(self.rng.random(shape) < 0.5)

    def member(self, source):
        name = f"self.m{len(self.members)}"
        self.members[name] = source
        return name

    def op(self, name, /, *arguments, **options):
        """A layer or a primitive, made once in `__init__`."""
        listed = [*map(repr, arguments), *(f"{key}={value!r}" for key, value in options.items())]
        return self.member(f"{name}({', '.join(listed)})")


def build(draft, body):
    """A network in inference mode. A parameter's random contents depend only on its name."""
    members = [f"{name} = {source}" for name, source in draft.members.items()]
    inputs = ", ".join(draft.inputs)
    source = _MODULE.format(members="\n        ".join(members), inputs=inputs, body="\n        ".join(body))
    with tempfile.NamedTemporaryFile("w", prefix="net", suffix=".py", dir=".", delete=False) as file:
        file.write(source)
    spec = importlib.util.spec_from_file_location(Path(file.name).stem, file.name)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    net = module.Net()
    for name, parameter in net.parameters_and_names():
        values = np.random.default_rng(list(name.encode())).integers(-16, 17, parameter.shape) / 32
        is_variance = "variance" in name or "running_var" in name
        parameter.set_data(ms.Tensor(np.abs(values) + 0.5 if is_variance else values, parameter.dtype))
    net.set_train(False)
    return net


def run(net, arrays):
    """The results, op by op as Python would give them, flattened depth first."""

    def flattened(item):
        if isinstance(item, (tuple, list)):
            return [leaf for part in item for leaf in flattened(part)]
        return [item.asnumpy().copy() if isinstance(item, ms.Tensor) else np.asarray(item)]

    ms.set_context(mode=ms.PYNATIVE_MODE)
    return flattened(net(*(ms.Tensor(array.copy()) for array in arrays)))


def export(net, arrays, folder, free_axes=()):
    def example(array):
        shape = [None if axis in free_axes else size for axis, size in enumerate(array.shape)]
        tensor = ms.Tensor(array)
        return ms.Tensor(shape=shape, dtype=tensor.dtype) if None in shape else tensor

    ms.set_context(mode=ms.GRAPH_MODE)
    ms.export(net, *map(example, arrays), file_name=str(folder / "model"), file_format="MINDIR")


def save_case(folder, runs, labels):
    """`runs` holds the inputs and the results of each run. `labels` say where the results come from."""
    settings = {
        "kind": "inference",
        "format": "mindir",
        "producer": f"mindspore {ms.__version__}",
        "model": "model.mindir",
        "inputs": [info.name for info in ModelProto.FromString((folder / "model.mindir").read_bytes()).graph.input],
        "runs": len(runs),
        "rtol": 1e-4,
    }
    cases.save_case(folder, *zip(*runs), labels, **settings)
