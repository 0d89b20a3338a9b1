import weakref

import numpy as np
import pytest

from oarlock.ir.lists import Items


@pytest.mark.parametrize("seed", range(5))
def test_every_version_keeps_its_elements(seed):
    rng, versions = np.random.default_rng(seed), [(Items(), [])]
    for n in range(300):
        items, plain = versions[-1 if rng.random() < 0.8 else rng.integers(len(versions))]
        at = int(rng.integers(len(plain) + 3))
        padded = plain + [None] * (at + 1 - len(plain))
        versions.append((items.written(at, n), [*padded[:at], n, *padded[at + 1 :]]))
    assert all(list(items) == plain and len(items) == len(plain) for items, plain in versions)


def test_appending_copies_nothing():
    items = Items([0])
    elements = items._elements
    for n in range(1, 100):
        items = items.written(n, n)
    assert items._elements is elements


def test_an_old_version_keeps_few_of_the_later_elements_alive():
    first = items = Items([None, None])
    written = []
    for _ in range(100):
        items = items.written(0, x := np.zeros(1))
        written.append(weakref.ref(x))
    assert list(first) == [None, None] and sum(ref() is not None for ref in written) <= 6
