import dataclasses
import pickle

import pytest

from oarlock.immutable import immutable


@immutable
class Base:
    a: int


@immutable
class Derived(Base):
    b: int = 2
    note: str = dataclasses.field(default="", compare=False)


def test_it_behaves_as_a_frozen_dataclass():
    x = Derived(1, note="x")
    assert x == Derived(b=2, a=1) == pickle.loads(pickle.dumps(x)) != Derived(1, 3)
    assert len({x, Derived(1), Base(1)}) == 2
    assert repr(dataclasses.replace(x, b=5)) == "Derived(a=1, b=5)"
    with pytest.raises(AttributeError):
        x.a = 4


@pytest.mark.parametrize("ordered, named", [((), {}), ((1, 2, "", 4), {}), ((1,), {"a": 1}), ((1,), {"c": 1})])
def test_wrong_arguments_are_refused(ordered, named):
    with pytest.raises(TypeError):
        Derived(*ordered, **named)
