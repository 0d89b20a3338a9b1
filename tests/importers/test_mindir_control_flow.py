"""Random tangles of branches, loops, switched layers, checks and writes, against Python's own running of them."""

import random
from dataclasses import dataclass

import numpy as np
import pytest

import oarlock
from oarlock import InputError, UnsupportedError
from tests.importers.mindir_files import Model

INT32_ID = 34
FEEDS = [(0, 1, 0), (1, 1, 1), (2, 0, 3), (3, 5, 4)]  # Two variables, and how many backward jumps a run may take.


@dataclass
class Block:
    """The target after the last block returns, and the one after that raises."""

    statements: list  # (kind, variable, number)
    ending: str
    targets: list


def random_blocks(rng):
    kinds = ["add", "add", "swap", "add in place", "alias", "write weight", "read weight", "constant"]
    count, blocks = rng.randint(2, 6), []
    for n in range(count):
        statements = [(rng.choice(kinds), rng.randrange(2), rng.randint(1, 3)) for _ in range(rng.randint(0, 2))]
        ending = rng.choice(["goto", "if", "loop", "layer"])
        targets = [rng.randint(n + 1, count) for _ in range({"goto": 1, "layer": 3}.get(ending, 2))]
        if ending == "loop":
            targets[0] = rng.randint(0, n)
        elif ending != "goto" and rng.random() < 0.3:
            targets[rng.randrange(len(targets))] = count + 1
        blocks.append(Block(statements, ending, targets))
    return blocks


def exported(blocks):
    model = Model(a=("float32", []), b=("float32", []), fuel=("float32", []))
    weight = model.weight("w", np.float32(1))
    functions = [model.function(f"f{n}", "a b fuel") for n in range(len(blocks) + 2)]
    done, fail = functions[-2:]
    done.returns(done.MakeTuple(*done.inputs[:2]))
    fail.returns(getattr(fail, "raise")("ValueError", "refused"))
    for f, block in zip(functions, blocks):
        *x, fuel = f.inputs
        for kind, n, number in block.statements:
            match kind:
                case "add" | "read weight":
                    x[n] = f.Add(x[n], number if kind == "add" else weight)
                case "swap":
                    x.reverse()
                case "add in place":
                    x[n] = f.InplaceAddExt(x[n], number)
                case "alias":
                    x[n] = x[1 - n]
                case "write weight":
                    f.AssignAdd(weight, number)
                case "constant":
                    x[n] = f.constant(np.float32(number))
        to = [functions[n] for n in block.targets]
        match block.ending:
            case "goto":
                f.returns(f.call(to[0].name, *x, fuel))
            case "if":
                f.returns(f.switch(f.Less(f.FloorMod(x[0], 2), 1), (to[0], *x, fuel), (to[1], *x, fuel)))
            case "loop":
                f.returns(f.switch(f.Greater(fuel, 0), (to[0], *x, f.Sub(fuel, 1)), (to[1], *x, fuel)))
            case "layer":
                layers = f.MakeTuple(*(layer.name for layer in to))
                f.returns(f.call(f.SwitchLayer(f.Cast(f.FloorMod(x[0], 3), INT32_ID), layers), *x, fuel))
    g = model.main
    pair = g.call(functions[0].name, *g.inputs)
    model.returns(g.TupleGetItem(pair, 0), g.TupleGetItem(pair, 1), g.Load(weight))
    return model


def interpreted(blocks, a, b, fuel, weight):
    """The two variables and the weight, or None if the run raises."""
    x, at = [np.array([a]), np.array([b])], 0
    while at < len(blocks):
        block = blocks[at]
        for kind, n, number in block.statements:
            match kind:
                case "add" | "read weight":
                    x[n] = x[n] + (number if kind == "add" else weight)
                case "swap":
                    x.reverse()
                case "add in place":
                    x[n] += number
                case "alias":
                    x[n] = x[1 - n]
                case "write weight":
                    weight += number
                case "constant":
                    x[n] = np.array([number])
        if block.ending == "loop":
            at, fuel = block.targets[fuel == 0], max(fuel - 1, 0)
        else:
            at = block.targets[x[0].item() % len(block.targets)]
    return [x[0].item(), x[1].item(), weight] if at == len(blocks) else None


def check_runs(blocks, model):
    weight = 1
    for feed in FEEDS:
        inputs = list(map(np.float32, feed))
        if expected := interpreted(blocks, *feed, weight):
            assert [result.item() for result in model.predict(inputs)] == expected, blocks
            weight = expected[2]
        else:
            with pytest.raises(InputError, match="ValueError: refused"):
                model.predict(inputs)


def test_random_control_flow_runs_as_in_python(tmp_path):
    rng, refusals = random.Random(0), []
    for _ in range(200):
        blocks = random_blocks(rng)
        if not any(interpreted(blocks, *feed, 1) for feed in FEEDS):  # It may raise on every path, and so not load.
            continue
        try:
            check_runs(blocks, oarlock.load(exported(blocks).save(tmp_path / "m.mindir"), device="reference"))
        except UnsupportedError as error:
            refusals.append(str(error))

    assert len(refusals) < 10
    assert all("under another name" in refusal for refusal in refusals)
