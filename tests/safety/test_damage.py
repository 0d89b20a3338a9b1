"""Any bytes give a result or an OarlockError. `tools/fuzz.py` searches for longer."""

import random

import numpy as np
import pytest

from oarlock import InputError
from oarlock.ir.lists import Items
from oarlock.ir.ops.control import ListRead, ListWrite
from tests.safety.damage import FORMATS, edited, outcome, samples, scrambled


def small_samples(format_):
    """The shorter half, for speed."""
    found = sorted(samples(format_), key=lambda sample: len(sample.program))
    return found[: len(found) // 2]


@pytest.mark.parametrize("format_", FORMATS)
def test_scrambled_bytes(format_):
    rng, outcomes = random.Random(0), set()
    for sample in rng.choices(small_samples(format_), k=150):
        files = [sample.program, sample.params]
        which = rng.choice([0, 0, 1]) if sample.params else 0
        files[which] = scrambled(files[which], rng)
        outcomes.add(outcome(*files, sample.inputs, "reference"))
    assert outcomes == {"ran", "refused"}


@pytest.mark.parametrize("device, count", [("reference", 100), ("cpu", 25)])
@pytest.mark.parametrize("format_", FORMATS)
def test_files_that_parse_but_make_no_sense(format_, device, count):
    rng = random.Random(count)
    chosen = rng.choices(small_samples(format_)[: count // 6], k=count)

    outcomes = {outcome(edited(format_, x.program, rng), x.params, x.inputs, device) for x in chosen}

    assert outcomes == {"ran", "refused"}


@pytest.mark.parametrize("index", [[], [0, 0], [np.nan], [np.inf]])
def test_a_tensor_array_takes_one_index(index):
    x = np.zeros(2)
    with pytest.raises(InputError, match="one whole number"):
        ListRead((2,)).reference(Items([x]), np.array(index))
    with pytest.raises(InputError, match="one whole number"):
        ListWrite().reference(Items([x]), np.array(index), x)
