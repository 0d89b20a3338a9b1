"""Writes docs/ops.md from the importers' tables of rules. With --check, it only says whether the page is current."""

import argparse
import itertools
import sys
import textwrap
from pathlib import Path

from oarlock.importers import mindir, paddle

PAGE = Path(__file__).resolve().parent.parent / "docs" / "ops.md"

INTRODUCTION = """\
# Supported ops

<!-- Written by `python tools/write_ops_page.py`. -->

These are the op types that oarlock reads, under each format's own names. Loading a file lists, in one
`UnsupportedError`, every op that is not here and every attribute that an op's rule does not know.
[Custom ops](custom-ops.md) can fill a gap.

An op runs on generated kernels or on the slower NumPy reference. `oarlock profile MODEL` shows which.
"""
NOTES = {
    "Paddle ProgramDesc": "`.pdmodel` and `__model__` files, and the training programs of Paddle 1 and 2.",
    "Paddle PIR": "The `.json` files of Paddle 3. An op's in-place twin, with a final underscore, runs too.",
    "MindSpore MindIR": "`.mindir` files.",
}


def section(title, ops):
    yield f"\n## {title}\n\n{NOTES[title]} {len(ops)} ops.\n\n"
    for _, group in itertools.groupby(sorted(ops, key=lambda op: (op.lower(), op)), lambda op: op[0].lower()):
        yield textwrap.fill(", ".join(f"`{op}`" for op in group), 120, initial_indent="- ", subsequent_indent="  ")
        yield "\n"


def page():
    tables = {f"Paddle {name}": ops for name, ops in paddle.supported_ops().items()}
    tables["MindSpore MindIR"] = mindir.supported_ops()
    return INTRODUCTION + "".join(text for table in tables.items() for text in section(*table))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    if not parser.parse_args().check:
        PAGE.write_text(page(), "utf-8")
    elif PAGE.read_text("utf-8") != page():
        sys.exit("docs/ops.md is out of date: run `python tools/write_ops_page.py`")
