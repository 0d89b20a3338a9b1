"""Writes the table of PIR's gradient ops, from the header in an installed Paddle 3 that names every op's operands.

python tools/write_gradient_layouts.py PADDLE/include/paddle/fluid/pir/dialect/operator/ir/pd_op.h
"""

from __future__ import annotations

import argparse
import re
import textwrap
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from string import ascii_lowercase, ascii_uppercase

TABLE = Path(__file__).parents[1] / "src/oarlock/importers/paddle/gradient_layouts.py"
HEAD = '''"""What PIR's gradient ops take and give, since a file does not say.

In the layout of `foo_grad`, `a`, `b` and so on are the operands of `foo`, each `_` is one of its results, and `A`, `B`
and so on are its results' gradients. After the arrow come the operands whose gradients the op gives.
An op is listed only if it has all of the operands and attributes of `foo`.

`tools/write_gradient_layouts.py` writes this file.
"""

'''


@dataclass
class Op:
    operands: list[str]
    results: list[str]
    attributes: set[str]


def read_ops(header: str) -> dict[str, Op]:
    ops = {}
    for text in header.split("\nclass ")[1:]:
        name, built = re.search(r'return "pd_op\.(\w+)"', text), re.search(r"void Build\((.*)\);", text)
        if name and built:
            operands = re.findall(r"(\w+)\(\) \{ return operand_source", text)
            arguments = re.findall(r"(\w+)(?:=(?:\{.*?\}|[^,]*))?(?:, |$)", built[1])[2:]
            attributes = {word for word in arguments if not word.endswith("_")} - set(operands)
            ops[name[1]] = Op(operands, re.findall(r"(\w+)\(\) \{ return result", text), attributes)
    return ops


def layout_of(forward: Op, backward: Op) -> str | None:
    operands = dict(zip(forward.operands, ascii_lowercase))
    letters = dict.fromkeys(forward.results, "_") | operands
    letters |= {f"{result}_grad": letter for result, letter in zip(forward.results, ascii_uppercase)}
    taken = [letters.get(name, "?") for name in backward.operands]
    given = [operands.get(name.removesuffix("_grad"), "?") for name in backward.results]
    is_whole = set(forward.operands) <= set(backward.operands) and forward.attributes <= backward.attributes
    return " ".join([*taken, "->", *given]) if is_whole and "?" not in taken + given else None


def table_of(ops: dict[str, Op]) -> str:
    names = defaultdict(list)
    for name, op in sorted(ops.items()):
        is_dense = not re.search(r"_sp_?$|_sr$", name)
        if is_dense and f"{name}_grad" in ops and (layout := layout_of(op, ops[f"{name}_grad"])):
            names[layout].append(name)
    lines = []
    for layout, group in sorted(names.items(), key=lambda entry: (len(entry[0]), entry[0])):
        line = f'    "{layout}": "{" ".join(group)}",'
        if len(line) > 120:
            *full, last = textwrap.wrap(" ".join(group), 108)
            line = "\n".join(
                [f'    "{layout}": (', *(f'        "{part} "' for part in full), f'        "{last}"', "    ),"]
            )
        lines.append(line)
    return HEAD + "\n".join(["LAYOUTS = {", *lines, "}  # fmt: skip\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("header", type=Path)
    TABLE.write_text(table_of(read_ops(parser.parse_args().header.read_text())))


if __name__ == "__main__":
    main()
