import math

import numpy as np
import pytest

from oarlock.ir.recording import Recording, Unrecordable, cached, current, fixed, least, most, replayed


@replayed
def halves(n):
    return (n // 2, n - n // 2) if n > 3 else (n, 0)


@cached
def clipped(n):
    return n if n < 5 else 5


def sums(a, b):
    first, second = halves(a * b)
    if a % 2 == 0:
        return [-(-a // b), 2 - first, math.ceil(second / 3), a * 0, a // 1]
    return [least(a, b) * 1, most(3, a - b) + 0, clipped(b), a > b, (a + 47) & -16]


@pytest.mark.parametrize("recorded_at", [(2, 3), (3, 2), (7, 9)])
def test_a_replay_agrees_or_declines(recorded_at):
    recording = Recording(recorded_at)
    replay = recording.finish(sums(*recording.arguments))
    outcomes = {(a, b): replay(a, b) for a in range(9) for b in range(1, 10)}

    assert all(got in (None, tuple(sums(*given))) for given, got in outcomes.items())
    assert 10 < sum(map(bool, outcomes.values())) < len(outcomes)


@pytest.mark.parametrize(
    "use",
    [
        int,
        float,
        hash,
        range,
        np.arange,
        np.array,
        lambda n: np.array_equal([n], [2]),
        lambda n: np.array([n, 1], np.int64),
        lambda n: [0, 1, 2][n],
        lambda n: np.ones(2) * n,
        lambda n: [0] * n,
    ],
)
def test_a_number_cannot_slip_out_of_a_recording(use):
    with pytest.raises(Unrecordable):
        use(Recording([2]).arguments[0])


def test_numpy_scalars_are_recorded_as_operands():
    recording = Recording([2])
    (n,) = recording.arguments
    replay = recording.finish([np.int64(3) * n, n * np.True_, n == np.True_, np.float32(1.5) < n])
    assert (replay(1), replay(2)) == ((3, 1, True, False), (6, 2, False, True))


def test_looking_at_a_value_leaves_no_guard():
    recording = Recording([2])
    assert recording.finish(current(recording.arguments[0]) + 1)(9) == 3


@pytest.mark.parametrize("use", [fixed, lambda n: int(f"{n}"), lambda n: int(str([n])[1])])
def test_taking_the_plain_value_makes_the_replay_serve_only_that(use):
    recording = Recording([2])
    replay = recording.finish(use(recording.arguments[0]) + 1)
    assert (replay(2), replay(3)) == (3, None)


def test_a_recorded_number_does_not_pass_for_an_int():
    assert not isinstance(Recording([2]).arguments[0], int)
