"""Lends a ProgramDesc gradient op what it lacks of its forward op, so that its rule can be derived."""

from __future__ import annotations

from collections.abc import Collection

from oarlock.formats.paddle.program import Operation, Program


def lend_operands(program: Program, with_rules: Collection[str]) -> None:
    """The op types `with_rules` make do with what they have. A variable that has changed since is not lent."""
    writers: dict[str, tuple[int, Operation]] = {}
    for n, op in enumerate(program.block.walk()):
        if op.type.endswith("_grad") and op.type not in with_rules:
            seeds = [name for slot, names in op.inputs.items() if slot.endswith("@GRAD") for name in names]
            made = (writers.get(name.rpartition("@GRAD")[0]) for name in seeds)
            for at, forward in filter(None, made):
                if op.type == f"{forward.type}_grad":
                    op.attributes = forward.attributes | op.attributes
                    for slot, names in forward.inputs.items():
                        if all(name not in writers or writers[name][0] < at for name in names):
                            op.inputs.setdefault(slot, names)
        writers.update((name, (n, op)) for names in op.outputs.values() for name in names)
