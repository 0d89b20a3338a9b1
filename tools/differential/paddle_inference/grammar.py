"""Recipes: Python expressions with random choices in them, one to a line. An indented line continues the one above.

{a|b|c}         one of these. They nest, and may be empty.
{1..4}          a whole number in this range, both ends included
{k := a|b}      a choice that is remembered, for {k} to repeat
{* a|b|c}       each of these, in an instance of its own. It may be remembered too: {* k := a|b}
a ; b           just b, which may repeat choices that a has made
$name           the text of the line "$name = ...", from the same file or from common.txt
@pd2,pir ...    a recipe for these flavours only
"""

from __future__ import annotations

import random
import re
from collections.abc import Iterator
from pathlib import Path

RECIPES = Path(__file__).with_name("recipes")
_COMMON = RECIPES / "common.txt"


def families(folder: Path) -> list[str]:
    return sorted(path.stem for path in folder.glob("*.txt") if path != _COMMON)


def instances(folder: Path, family: str, flavour: str, seed: int) -> Iterator[str]:
    """An expression for each recipe. A recipe's choices depend on nothing but its text and the seed."""
    lines = [*_lines(_COMMON), *_lines(folder / f"{family}.txt")]
    definitions = dict(line.split(" = ", 1) for line in lines if re.match(r"\$\w+ = ", line))
    for line in lines:
        flavours, recipe = line[1:].split(" ", 1) if line.startswith("@") else (flavour, line)
        if flavour in flavours.split(",") and line.split(" = ")[0] not in definitions:
            for variant in _variants(recipe):
                yield _Expansion(definitions, random.Random(f"{seed} {variant}")).of(variant).split(" ; ")[-1]


def _lines(file: Path) -> list[str]:
    text = re.sub(r"(?m)^ *#.*\n", "", file.read_text())
    return [line for line in re.sub(r"\n +", " ", text).splitlines() if line]


def _variants(recipe: str) -> list[str]:
    each = re.search(r"\{\* (\w+ := )?", recipe)
    if not each:
        return [recipe]
    options, rest = _options(recipe[each.end() :])
    head = f"{recipe[: each.start()]}{{{each[1] or ''}"
    return [variant for option in options for variant in _variants(f"{head}{option}}}{rest}")]


def _options(text: str) -> tuple[list[str], str]:
    """Splits the text after an opening brace into that choice's options, and what follows it."""
    options, depth = [""], 0
    for n, letter in enumerate(text):
        depth += (letter == "{") - (letter == "}")
        if depth < 0:
            return [option.strip() for option in options], text[n + 1 :]
        if letter == "|" and depth == 0:
            options.append("")
        else:
            options[-1] += letter
    raise ValueError(f"a brace is not closed in {text!r}")


class _Expansion:
    def __init__(self, definitions: dict[str, str], rng: random.Random) -> None:
        self._definitions, self._rng = definitions, rng
        self._remembered: dict[str, str] = {}

    def of(self, text: str) -> str:
        mark = re.search(r"\$\w+|\{(?:(\w+) := )?", text)
        if not mark:
            return text
        rest = text[mark.end() :]
        if mark[0].startswith("$"):
            chosen = self.of(self._definitions[mark[0]])
        else:
            options, rest = _options(rest)
            chosen = self._choose(options)
            if mark[1]:
                self._remembered[mark[1]] = chosen
        return text[: mark.start()] + chosen + self.of(rest)

    def _choose(self, options: list[str]) -> str:
        option = self._rng.choice(options)
        bounds = re.fullmatch(r"(-?\d+)\.\.(-?\d+)", option)
        if bounds:
            return str(self._rng.randint(int(bounds[1]), int(bounds[2])))
        return self._remembered[option] if len(options) == 1 and option in self._remembered else self.of(option)
