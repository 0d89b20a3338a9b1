"""Gives the gradient of a branch or a loop the values of its forward block, on a stack.

PIR has ops for that, which need only be told that a stack's three values are one variable. In ProgramDesc a gradient
block runs inside the scope that its forward block left behind. So here the forward block gets an op that pushes what
is read from that scope, and the gradient block gets those variables as its arguments.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

from oarlock.errors import FormatError, UnsupportedError
from oarlock.formats.paddle.program import OMITTED, Block, Operation, Program, Variable
from oarlock.importers.paddle import families
from oarlock.importers.paddle.pairing import lend_operands
from oarlock.importers.paddle.registry import SIGNATURES

PUSH = "cf.tuple_push"

# For each gradient op: the slot of the scope, and that of the variables whose gradients it gives.
_SLOTS = {"conditional_block_grad": ("Scope", "Input"), "while_grad": ("StepScopes", "X")}

# ProgramDesc has one op type for tensors and tensor arrays, and reads an array's gradient as it does an array.
_ON_ARRAYS = {"sum": "add_n_array", "slice_grad": "slice_array_dense_grad"}
_GRADIENT_READ = "write_to_array_grad"
ADDED_OPS = frozenset({PUSH, _GRADIENT_READ, *_ON_ARRAYS.values()})  # No ProgramDesc file has these names.


def wire_scopes(program: Program) -> None:
    families.load_all()
    lend_operands(program, SIGNATURES[program.format])  # First, since what is lent may need to be kept.
    ops = list(program.block.walk())
    owners = {name: n for n, op in enumerate(ops) for slot, _ in _SLOTS.values() for name in op.outputs.get(slot, ())}
    last_writes = {name: n for n, op in enumerate(ops) for name in _names(op.outputs.values())}
    first_writes = {name: n for n, op in reversed([*enumerate(ops)]) for name in _names(op.outputs.values())}
    for n, op in reversed([*enumerate(ops)]):  # A block's own ops come before the op that holds it.
        if op.type == "read_from_array" and "X_W" in op.inputs:
            op.type = _GRADIENT_READ
        elif op.type in _ON_ARRAYS and any(_is_array(program, name) for name in _names(op.inputs.values())):
            op.type = _ON_ARRAYS[op.type]
        elif op.type in _SLOTS:
            scope = op.inputs.get(_SLOTS[op.type][0], ())
            start = owners.pop(scope[0], None) if len(scope) == 1 else None
            if start is None or len(op.blocks) != 1 or len(ops[start].blocks) != 1:
                raise _damaged(program, op, "has no forward op of its own")
            changed = [x for x in ops[start].inputs.get("X", ()) if last_writes.get(x, -1) >= start]
            _keep_values(program, ops[start], op, changed)
            given = (name for name in op.inputs.get("Out@GRAD", ()) if first_writes.get(name, n) < n)
            _name_gradients(program, op, set(given))


def _keep_values(program: Program, forward: Operation, backward: Operation, changed: Sequence[str]) -> None:
    """A loop's outer variables are kept as each turn found them, unless one op both reads and writes them."""
    (block,), (gradient_block,), (stack,) = forward.blocks, backward.blocks, backward.inputs[_SLOTS[backward.type][0]]
    in_place = {x for op in block.operations for x in _names(op.inputs.values()) if x in _names(op.outputs.values())}
    local = {_own_name(name): name for name in block.locals}
    kept: dict[str, str] = {}  # By the name that the gradient block reads.
    for name in dict.fromkeys(_read_in(gradient_block)):
        if _own_name(name) in local:
            kept[name] = local[_own_name(name)]
        elif name in changed and name not in in_place and _is_temporary(program, name):
            kept[name] = f"{name}@{stack}"
            block.operations.insert(0, Operation("assign", {"X": (name,)}, {"Out": (kept[name],)}, {}, forward.where))
    pushed = {"stack": (stack,), "values": tuple(kept.values())}
    block.operations.append(Operation(PUSH, pushed, {"Out": (stack,)}, {}, forward.where))
    block.locals |= set(kept.values())
    gradient_block.arguments, gradient_block.locals = tuple(kept), gradient_block.locals | set(kept)


def _name_gradients(program: Program, op: Operation, given: set[str]) -> None:
    """Lines up, for each variable, its gradient before the op, its gradient inside the block, and the op's result.

    `given` are the op's gradients that some op has written. Paddle takes zeros for the others.
    """
    (block,), slot = op.blocks, _SLOTS[op.type][1]
    operands, outputs, outer = op.inputs.get(slot, ()), op.inputs.pop("Out", ()), op.inputs.get("Out@GRAD", ())
    variables = [*operands, *(x for x in outputs if x not in operands and op.type == "while_grad")]
    written = {_own_name(name): name for each in block.operations for name in _names(each.outputs.values())}
    read = {_own_name(name): name for name in _read_in(block)}
    originals = op.attributes.pop("original_output_grad", [*map(_own_name, outer)])
    if not isinstance(originals, list) or len(originals) != len(outer):
        raise _damaged(program, op, "does not name its gradients")
    linked = dict(zip(originals, outer))
    last, inner, carried = [], [], []
    for n, x in enumerate(variables):
        own = f"{_own_name(x)}@GRAD"
        is_carried = own in linked and x in outputs
        last.append(linked[own] if is_carried and linked[own] in given else OMITTED)
        inner.append(written.get(own) or (read.get(own, OMITTED) if is_carried else OMITTED))
        carried += [n] if is_carried and inner[n] else []
        if is_carried and inner[n] and own not in written and not _is_array(program, x):  # The block overwrote `x`.
            block.operations.append(
                Operation("fill_zeros_like", {"X": (inner[n],)}, {"Out": (inner[n],)}, {}, op.where)
            )
    # Paddle names no result for a gradient that the block only reads, though later ops may read it too.
    named = itertools.zip_longest(op.outputs.get(f"{slot}@GRAD", ()), last, fillvalue=OMITTED)
    op.inputs |= {slot: tuple(variables), "Out@GRAD": tuple(last)}
    op.outputs = {f"{slot}@GRAD": tuple(result or before for result, before in named)}
    op.attributes["carried"] = carried
    block.results, block.locals = tuple(inner), block.locals | set(filter(None, inner))


def _own_name(name: str) -> str:
    """Without what the reader adds to a name that hides another."""
    return re.sub(r"(?<!@RENAME)@block\d+$", "", name)


def _is_array(program: Program, name: str) -> bool:
    return program.variables.get(name, Variable("other")).kind == "array"


def _is_temporary(program: Program, name: str) -> bool:
    variable = program.variables.get(name, Variable("other"))
    return variable.kind == "tensor" and not variable.persistable


def _names(slots: Iterable[Sequence[str]]) -> list[str]:
    return [name for names in slots for name in names if name]


def _read_in(block: Block) -> Iterator[str]:
    for op in block.operations:
        yield from _names(op.inputs.values())
        for inner in op.blocks:
            yield from _read_in(inner)
    yield from block.results


def wire_stacks(program: Program) -> None:
    stacks: dict[str, str] = {}  # The variable for each stack, inlet and outlet.
    pushes: dict[str, Operation] = {}
    read = set(_read_in(program.block))
    for op, within in _with_enclosing_types(program.block):
        if op.type == "cf.stack_create" and (made := _names(op.outputs.values())):
            stacks |= dict.fromkeys(made, made[0])
            op.outputs = {"0": (made[0],)}
        elif op.type in (PUSH, "cf.tuple_pop", "cf.has_elements"):
            stack = stacks.get(next(iter(op.inputs.get("0", ())), ""))
            if stack is None or (op.type == PUSH and pushes.setdefault(stack, op) is not op):
                raise _damaged(program, op, "has no stack of its own")
            op.inputs["0"] = (stack,)
            if op.type == "cf.tuple_pop":
                if "while" in within[1:]:
                    raise UnsupportedError(
                        f"{program.label} has the gradient of a loop within a loop or a branch ({op.where}), which "
                        "Paddle 3 builds wrongly and cannot run either; save the program with Paddle 2.6"
                    )
                _pair(program, pushes.pop(stack, None), op, read)
    for unread in pushes.values():
        unread.inputs = unread.outputs = {"0": unread.inputs["0"]}


def _pair(program: Program, push: Operation | None, pop: Operation, read: set[str]) -> None:
    """Gives each one list of values, without those that are never read."""
    pairs: list[tuple[str, str]] = []
    for slot, popped in pop.outputs.items():
        pushed = push.inputs.get(str(int(slot) + 1), ()) if push else ()
        if not read.isdisjoint(filter(None, popped)) and len(pushed) != len(popped):
            raise _damaged(program, pop, "takes values that were not pushed")
        pairs += [(old, new) for old, new in zip(pushed, popped) if new and new in read]
    stack = pop.inputs["0"]
    pop.outputs = {"0": stack, "1": tuple(new for _, new in pairs)}
    if push:
        push.inputs, push.outputs = {"0": stack, "1": tuple(old for old, _ in pairs)}, {"0": stack}


def _with_enclosing_types(block: Block, within: tuple[str, ...] = ()) -> Iterator[tuple[Operation, tuple[str, ...]]]:
    for op in block.operations:
        yield op, within
        for inner in op.blocks:
            yield from _with_enclosing_types(inner, (*within, op.type))


def _damaged(program: Program, op: Operation, problem: str) -> FormatError:
    return FormatError(f"{program.label} is damaged: {op.type} ({op.where}) {problem}")
