"""Takes the ops that only name and group values out of a program, and leaves both formats in one form.

In that form ops read and overwrite named variables, and a slot holds a list of them. ProgramDesc is nearly there.
In PIR, a parameter's value becomes the variable of its name, a list becomes its elements, and the result of an
in-place op becomes the variable that it overwrites.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from oarlock.errors import FormatError
from oarlock.formats.paddle.program import OMITTED, Block, Operation, Program, Slots, Variable
from oarlock.formats.paddle.program_desc import name_in_file
from oarlock.importers.paddle import families

WIRING_OPS = {
    "ProgramDesc": ("feed", "fetch"),
    "PIR": (
        "builtin.combine", "builtin.parameter", "builtin.set_parameter", "builtin.shadow_output", "builtin.slice",
        "builtin.split", "cf.yield", "data", "feed", "fetch",
    ),
}  # fmt: skip

# ProgramDesc has one op type for tensors and tensor arrays. These get rules of their own, named as in PIR.
ARRAY_OPS: dict[tuple[str, ...], str] = {
    ("slice", "array", "tensor"): "slice_array_dense",
    ("slice", "array", "array"): "slice_array",
    ("strided_slice", "array", "array"): "slice_array",
    ("reverse", "array", "array"): "reverse_array",
}

# Paddle's optimiser notes what it fuses into an op in the op's attributes, and does not always give it a new name.
FUSED_FC = "fused_fc"
_FUSED_FORMS = {
    "fc": FUSED_FC, "matmul": "fused_matmul", "matmul_v2": "fused_matmul", "softplus": "fused_softplus",
    "conv2d": "fused_conv2d", "depthwise_conv2d": "fused_conv2d", "conv3d": "fused_conv3d",
    "conv2d_transpose": "conv2d_transpose_bias", "transpose2": "fused_transpose",
    **{f"elementwise_{name}": f"fused_elementwise_{name}" for name in ("add", "sub", "mul", "div")},
}  # fmt: skip
_FUSIONS = (
    "fuse_activation", "fuse_relu", "fuse_brelu", "fuse_residual_connection", "fused_reshape_X", "fused_reshape_Y",
    "fused_reshape_Out", "fused_reshape2_shape", "fused_squeeze2_axes", "fused_unsqueeze2_axes", "padding_weights",
)  # fmt: skip
_ONEDNN = "onednn_op."  # PIR's dialect for it. The ops mean what their namesakes do.
_INT8_SCALES = ("scale_x", "scale_y", "scale_in", "scale_in_eltwise", "scale_weights", "scale_out")

_MEASURING_QUANTISERS = frozenset({
    "fake_quantize_abs_max", "fake_quantize_dequantize_abs_max", "fake_channel_wise_quantize_abs_max",
    "fake_channel_wise_quantize_dequantize_abs_max",
})  # fmt: skip
_STATEFUL_QUANTISERS = frozenset({
    "fake_quantize_moving_average_abs_max", "fake_quantize_dequantize_moving_average_abs_max", "quantize_linear",
    "moving_average_abs_max_scale", "fake_quantize_range_abs_max", "fake_channel_wise_quantize_abs_max",
})  # fmt: skip


@dataclass
class Wired:
    program: Program
    op_counts: Counter[str]  # As in the file.
    inputs: list[str] = field(default_factory=list)  # Empty if the file does not list them.
    outputs: list[tuple[str, str]] = field(default_factory=list)  # Each one's name, and its variable.
    aliases: dict[str, str] = field(default_factory=dict)  # Other names under which variables can be fetched.
    scratch: frozenset[str] = frozenset()  # Persistables whose new values need not outlast a run.


def wire_program_desc(program: Program) -> Wired:
    wired = Wired(program, Counter(op.type for op in program.block.walk()))
    operations = program.block.operations

    def by_column(type_: str) -> list[Operation]:
        return sorted((op for op in operations if op.type == type_), key=lambda op: _attribute(program, op, "col", int))

    wired.inputs = [_only(program, op, op.outputs, "Out") for op in by_column("feed")]
    wired.outputs = [(_only(program, op, op.inputs, "X"),) * 2 for op in by_column("fetch")]
    program.block.operations = [op for op in operations if op.type not in WIRING_OPS["ProgramDesc"]]
    _reset_box_offsets(program.block)
    for op in program.block.walk():
        if op.type == "write_to_array":  # It reads the array too, but does not say so.
            op.inputs["Array"] = op.outputs.get("Out", ())
        elif op.type in ("slice", "strided_slice", "reverse"):
            op.type = ARRAY_OPS.get((op.type, *_kinds(program, op)), op.type)
        elif op.type == "where" and op.inputs.keys() == {"Condition"}:  # Its name until Paddle 1.7.
            op.type = "where_index"
        elif op.type == "auc" and op.attributes.get("slide_steps") == 0:
            _free_histograms(program, op)
        elif op.type == "recurrent":
            _wire_steps(program, op)
        elif "OutScale" in op.outputs:
            _wire_quantiser(op)
        else:
            _rename_if_fused(op)
            _redeclare_fused_weights(program, op)
    if wired.outputs:
        wired.scratch = _measured_scales(program)
    return wired


def _wire_steps(program: Program, op: Operation) -> None:
    """A `StaticRNN`'s block has a variable for one step of each input and output, which hides the whole."""
    before, after = (_attribute(program, op, name, list) for name in ("ex_states", "states"))
    for block in op.blocks:
        own = {name_in_file(name): name for name in block.locals}
        block.arguments, block.results = (
            tuple(own.get(name_in_file(str(name)), name) for name in names)
            for names in ((*op.inputs.get("inputs", ()), *before), (*after, *op.outputs.get("outputs", ())))
        )


def _rename_if_fused(op: Operation) -> None:
    setting = op.attributes.get
    if op.type in _FUSED_FORMS and (
        any(map(setting, _FUSIONS))
        or setting("fused_output_scale", 1) != 1
        or setting("activation_type", "") not in ("", "relu")
    ):
        op.type = _FUSED_FORMS[op.type]


def _redeclare_fused_weights(program: Program, op: Operation) -> None:
    """The optimiser declares weights that it has joined in the shape of a part, and padded ones as `bool[]`."""
    if op.type == "multihead_matmul":
        ranks = {"W": 3, "Bias": 2}
    elif op.attributes.get("padding_weights"):
        ranks = {"W": 2}
    else:
        return
    for slot, rank in ranks.items():
        for name in program.variables.keys() & op.inputs.get(slot, ()):
            old = program.variables[name]
            program.variables[name] = replace(old, dtype=old.dtype if old.shape else "float32", shape=(None,) * rank)


def _free_histograms(program: Program, op: Operation) -> None:
    """They are declared as the op leaves them, but the startup program may make them in another shape."""
    for name in program.variables.keys() & _flat(op.outputs.get(slot, ()) for slot in ("StatPosOut", "StatNegOut")):
        program.variables[name] = replace(program.variables[name], shape=None)


def _reset_box_offsets(block: Block) -> None:
    """Paddle 1.8 can give an op its boxes' offsets as an operand. That means what a `lod_reset` before it would."""
    for at, op in reversed(list(enumerate(block.operations))):
        for inner in op.blocks:
            _reset_box_offsets(inner)
        if op.type in ("roi_align", "roi_pool") and op.inputs.keys() >= {"ROIs", "RoisLod"}:
            operands, packed = {"X": op.inputs["ROIs"], "Y": op.inputs.pop("RoisLod")}, (f"ROIs of {op.where}",)
            block.operations.insert(at, Operation("lod_reset", operands, {"Out": packed}, {}, op.where))
            block.locals, op.inputs["ROIs"] = block.locals | set(packed), packed


def _wire_quantiser(op: Operation) -> None:
    """Some quantisers read a result's last value without saying so, and outside training they change no state."""
    if op.attributes.get("is_test", op.type == "quantize_linear"):
        if op.type == "fake_channel_wise_quantize_abs_max":
            op.inputs["LastScale"] = op.outputs["OutScale"]
        if op.type in _STATEFUL_QUANTISERS:
            op.outputs = {slot: names for slot, names in op.outputs.items() if slot in ("Out", "Y")}
    elif "OutScales" in op.outputs:
        op.inputs["LastScales"] = op.outputs["OutScales"]


def _measured_scales(program: Program) -> frozenset[str]:
    """The scales that every run measures afresh. If they counted as state, the model would pass for one in training."""
    read: set[str] = set()
    measured: set[str] = set()
    for op in program.block.walk():
        read.update(*op.inputs.values())
        if op.type in _MEASURING_QUANTISERS:
            measured.update(name for name in op.outputs.get("OutScale", ()) if name not in read)
    return frozenset(measured)


def _kinds(program: Program, op: Operation) -> list[str]:
    """Whether an op's operand, and then its result, is a tensor or a tensor array."""
    names = *op.inputs.get("Input", ()), *op.inputs.get("X", ()), *op.outputs.get("Out", ())
    return [program.variables[name].kind for name in names if name in program.variables]


def wire_pir(program: Program) -> Wired:
    return _PirWiring(program).wired


class _PirWiring:
    def __init__(self, program: Program) -> None:
        self._program, self._variables = program, program.variables
        self._meaning: dict[str, tuple[str, ...]] = {}  # The variables that a value stands for, if not itself.
        self._fetches: list[tuple[int, str, str]] = []
        self.wired = wired = Wired(program, Counter(op.type for op in program.block.walk()))
        self._is_startup = not any(wired.op_counts[type_] for type_ in ("data", "feed", "fetch"))
        program.block = self._block(program.block)
        wired.outputs = [fetch[1:] for fetch in sorted(self._fetches, key=lambda fetch: fetch[0])]
        wired.aliases |= {value: names[0] for value, names in self._meaning.items() if len(names) == 1}
        wired.aliases |= reversed(wired.outputs)

    def _block(self, block: Block) -> Block:
        operations: list[Operation] = []
        results: tuple[str, ...] = ()
        for op in block.operations:
            op.inputs = {slot: self._resolved(values) for slot, values in op.inputs.items()}
            if op.type == "cf.yield":
                results = _flat(op.inputs.values())
            elif op.type in WIRING_OPS["PIR"]:
                operations += self._wire(op)
            else:
                operations.append(self._name_slots(op))
        elements = {name for name in self._resolved(block.locals) if name.partition("[")[0] in block.locals}
        return Block(operations, block.locals | elements, block.arguments, results)

    def _resolved(self, values: Iterable[str]) -> tuple[str, ...]:
        return _flat(self._meaning.get(value, (value,)) for value in values)

    def _wire(self, op: Operation) -> list[Operation]:
        """Notes what a wiring op means, and gives the copy that it makes, if any."""
        operands, results = _flat(op.inputs.values()), _flat(op.outputs.values())
        match op.type, operands, results:
            case "builtin.combine", _, [result] if len(operands) <= len(op.inputs):  # No lists of lists.
                self._meaning[result] = operands
            case "builtin.split", _, _ if len(operands) == len(results):
                self._meaning |= {result: (operand,) for operand, result in zip(operands, results) if result}
            case "builtin.slice", _, [result] if 0 <= self._attribute(op, "index", int) < len(operands):
                self._meaning[result] = (operands[op.attributes["index"]],)
            case "builtin.parameter" | "data" | "feed", [], [result] if result:
                name, variable = self._attribute(op, "name", str), self._variables.pop(result)
                self._meaning[result], self._variables[name] = (name,), variable
                if op.type != "builtin.parameter" and not variable.persistable and name not in self.wired.inputs:
                    self.wired.inputs.append(name)
            case "fetch", [_], [result] if result:
                self._fetches.append((self._attribute(op, "col", int), self._attribute(op, "name", str), result))
                return [_copy(op, operands[0], result)]
            case "builtin.set_parameter", [operand], []:
                return self._store(op, operand, self._attribute(op, "parameter_name", str))
            case "builtin.shadow_output", [operand], []:
                name = self._attribute(op, "output_name", str)
                if self._is_startup or self._variables.get(name, Variable("other")).persistable:
                    return self._store(op, operand, name)
                self.wired.aliases[name] = operand
            case _:
                raise _damaged(self._program, op, "has the wrong operands or results")
        return []

    def _store(self, op: Operation, value: str, name: str) -> list[Operation]:
        self._variables[name] = replace(self._variables.get(value, Variable("other")), persistable=True)
        return [] if value == name else [_copy(op, value, name)]

    def _name_slots(self, op: Operation) -> Operation:
        op.blocks = tuple(map(self._block, op.blocks))
        if op.type.startswith(_ONEDNN):  # Its scales apply only between `quantize` ops, which are refused.
            op.type = op.type.removeprefix(_ONEDNN)
            op.attributes = {name: item for name, item in op.attributes.items() if name not in _INT8_SCALES}
            _rename_if_fused(op)
        if op.type in ("if", "while"):  # Any number of operands and results, which make one list each.
            state = _flat(names for slot, names in op.inputs.items() if slot != "0")
            op.inputs = {"0": op.inputs.get("0", ()), **({"1": state} if state else {})}
            op.outputs = {"0": _flat(self._result(value) for (value,) in op.outputs.values())}
            return op
        signature = families.find("PIR", op.type)
        overwritten: dict[str, tuple[str, ...]] = {}
        if signature and (op.type.endswith("_") or op.type == "array_pop"):
            operands = {name: op.inputs.get(str(n), ()) for n, name in enumerate(signature.operands) if name != "_"}
            targets = signature.results or signature.operands[:1]
            overwritten = {str(n): operands.get(target, ()) for n, target in enumerate(targets)}
        for slot, (value,) in op.outputs.items():
            if value and overwritten.get(slot):
                self._meaning[value] = overwritten[slot]
            op.outputs[slot] = overwritten.get(slot) or self._result(value)
        return op

    def _result(self, value: str) -> tuple[str, ...]:
        if not value or self._variables[value].kind != "list":
            return (value,)
        elements = {f"{value}[{n}]": element for n, element in enumerate(self._variables[value].elements)}
        self._variables |= elements
        self._meaning[value] = tuple(elements)
        return tuple(name if element.kind != "other" else OMITTED for name, element in elements.items())

    def _attribute(self, op: Operation, name: str, kind: type) -> Any:
        return _attribute(self._program, op, name, kind)


def _flat(groups: Iterable[tuple[str, ...]]) -> tuple[str, ...]:
    return tuple([name for group in groups for name in group])


def _copy(op: Operation, source: str, target: str) -> Operation:
    return Operation("assign", {"0": (source,)}, {"0": (target,)}, {}, op.where)


def _damaged(program: Program, op: Operation, problem: str) -> FormatError:
    return FormatError(f"{program.label} is damaged: {op.type} ({op.where}) {problem}")


def _attribute(program: Program, op: Operation, name: str, kind: type) -> Any:
    if not isinstance(op.attributes.get(name), kind):
        raise _damaged(program, op, f"has no {name!r}")
    return op.attributes[name]


def _only(program: Program, op: Operation, slots: Slots, slot: str) -> str:
    if len(slots.get(slot, ())) != 1:
        raise _damaged(program, op, f"does not have one {slot!r}")
    return slots[slot][0]
