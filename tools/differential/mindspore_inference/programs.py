"""Random networks with control flow and side effects. Each family gives a body, and the inputs of several runs."""

import numpy as np


class _Writer:
    """Statements on the float tensors `x` and `y`. Tests are on integers, so rounding cannot change the path."""

    def __init__(self, t, effects):
        self.t, self.effects, self.loops = t, effects, 0
        self.x, self.limit, self.key = t.floats(2, 3), t.input(2, np.int32), t.input(1, np.int32)
        self.layer = t.op("nn.Dense", 3, 3)
        self.state = t.member("Parameter(ops.zeros((2, 3), ms.float32), name='state')")

    def block(self, depth, counters):
        return [line for _ in range(self.t.number(1, 2)) for line in self.statement(depth, counters)]

    def statement(self, depth, counters):
        kinds = [self.assignment, *[self.branch, self.loop] * (depth > 0), *[self.exit] * bool(counters)]
        return self.t.pick(*kinds)(depth - 1, counters)

    def assignment(self, depth, counters):
        lines = [f"x = ops.tanh({self.layer}(x))", "y = y * 0.5 + x", "x, y = y, x", "y += x", "x = x - y.mean()"]
        writes = [f"ops.assign({self.state}, x)", f"ops.assign_add({self.state}, y * 0.1)", f"y = y + {self.state}"]
        return [self.t.pick(*lines), *[self.t.pick(*writes)] * self.effects]

    def test(self, counters):
        return f"({' + '.join([self.key, *counters])}) % {self.t.number(2, 3)} == {self.t.number(0, 1)}"

    def branch(self, depth, counters):
        lines = [f"if {self.test(counters)}:", *_indented(self.block(depth, counters))]
        return lines + ["else:", *_indented(self.block(depth, counters))] * self.t.flag()

    def exit(self, depth, counters):
        return [
            f"if {self.test(counters)}:",
            f"    {self.t.pick('break', 'continue', 'return y, x * 2')}",
            "y = y - 0.25",
        ]

    def loop(self, depth, counters):
        self.loops += 1
        i = f"i{self.loops}"
        start = self.t.pick("Tensor(0, ms.int32)", f"{self.limit} * 0")
        body = [
            self.t.pick(f"{i} = {i} + 1", f"{i} += 1"),
            *self.block(depth, [*counters, i]),
            *self.assignment(depth, counters),
        ]
        return [f"{i} = {start}", f"while {i} < {self.limit}:", *_indented(body)]

    def program(self, depth):
        first = self.t.pick(self.loop, self.loop, self.branch)(depth - 1, [])
        body = [
            f"x, y = {self.x} + 0, {self.x} * 0.5",
            *first,
            *self.block(depth - 1, []),
            f"return x, y + {self.state}",
        ]
        x = self.t.inputs[self.x]
        return body, [
            [x, np.array(limit, np.int32), np.array(key, np.int32)] for limit, key in enumerate((1, 0, 2, 3, 4))
        ]


def _indented(lines):
    return [f"    {line}" for line in lines]


def control_flow(t):
    return _Writer(t, effects=False).program(depth=3)


def assignments(t):
    return _Writer(t, effects=True).program(depth=2)


def _fixed(t, text, counts=(0, 1, 3)):
    """`text` uses the float tensor x0, the count x1 and the members below."""
    x, _ = t.floats(4, 3), t.input(2, np.int32)
    t.member("Parameter(ops.zeros((4, 3), ms.float32), name='state')")
    t.member("nn.CellList([nn.ReLU(), nn.Dense(3, 3), nn.Tanh(), nn.Sigmoid()])")
    return text.splitlines(), [[t.inputs[x], np.array(count, np.int32)] for count in counts]


_FIXED = {
    "long_loop": """\
i, x = x1 * 0, x0
while i < x1 * 1000:
    x = x * 0.5 + x0
    i += 1
return x, i""",
    "python_counter": """\
i, total = 0, x0[0]
while i < x0.shape[0]:
    total = total * 0.5 + x0[i]
    i += 1
for n in range(x0.shape[0]):
    total = total + x0[n] * n
return total""",
    "indexed_loop": """\
i, y = x1 * 0, ops.zeros_like(x0)
while i < x1:
    y[i] = x0[i] * 2 + y[0]
    i = i + 1
return y""",
    "counters_in_place": """\
i, total = Tensor(0, ms.int32), ops.zeros((4, 3))
while i < x1:
    j, part = Tensor(0, ms.int32), ops.zeros((4, 3))
    while j <= i:
        part += x0
        j += 1
    total += part
    i += 1
return total, i""",
    "chosen_then_written": """\
y = x0 + 1
if x1 > 0:
    y = y * 3
y += x0
return y""",
    "chosen_layer": "return (self.m1[0], self.m1[1], self.m1[2], self.m1[3])[x1](x0)",
    "item_assignment": """\
y = x0 * 1
y[0] = 1.5
y[1:3, ::2] = x0[:2, :2]
y[..., 1] += 2
y[y > 2] = -1
y *= 2
return y, x0""",
    "slice_assignment": """\
y, z = x0 * 1, ops.stack((x0, x0 * 2), 2)
y[1:3] = x0[:2] * 3
y[:, -1] = x0[:, 0]
y[x1] = 7
z[..., 0] = y
z[1:, ::2, 1] = -1
return y, z, z[..., [1, 0]], z[[3, 1], :, [0, 1]], z[1:, x1 % 3]""",
    "scatter_state": """\
old = self.m0 * 1
ops.scatter_add(self.m0, x1.reshape(1), x0[:1])
ops.scatter_nd_update(self.m0, Tensor([[2, 1]], ms.int32), x0[0, :1])
ops.assign_sub(self.m0, x0 * 0.5)
return old, self.m0 * 1""",
}

FAMILIES = {
    "control_flow": control_flow,
    "assignments": assignments,
    **{name: lambda t, text=text: _fixed(t, text) for name, text in _FIXED.items()},
}
