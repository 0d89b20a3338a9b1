"""Successive turns of a loop as one executable, so that a turn costs only its kernels.

The turns' launches lie end to end. After each turn's comes one that tests the condition, and points the next turn's
inputs at this one's outputs. Outputs have two places each, which the turns write alternately.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from oarlock.engine import abi
from oarlock.engine.executable import BadIndex, Executable
from oarlock.engine.results import ResultSpec
from oarlock.immutable import immutable

_BYTE = np.dtype(np.uint8)


@immutable
class Wiring:
    """How one turn leads to the next, by the numbers of its inputs and outputs."""

    inputs: int
    condition: int  # The output that says whether to go on.
    carried: Sequence[tuple[int, int]]  # An input, and the output that it takes.


class Turns:
    """`end_turn` is the address of the dispatcher's kernel of that name."""

    def __init__(self, turns: Sequence[Executable], wiring: Wiring, end_turn: int) -> None:
        self._turns, outputs = turns, len(turns[0].results)
        first_output = abi.FIRST_ARRAY + wiring.inputs
        moves = [(abi.FIRST_ARRAY + input_, first_output + output) for input_, output in wiring.carried]
        arguments = np.array([first_output, outputs, wiring.condition, len(moves), *np.ravel(moves)], np.int64)
        ending = np.array([[end_turn, arguments.ctypes.data, 1]], np.int64)
        places = [ResultSpec((max(turn.results[n].nbytes for turn in turns),), _BYTE) for n in range(outputs)]
        self._all = replace(
            turns[0],
            launches=np.concatenate([part for turn in turns for part in (turn.launches, ending)]),
            results=places * 2,
            temporary_bytes=max(turn.temporary_bytes for turn in turns),
            scratch_bytes=max(turn.scratch_bytes for turn in turns),
            cycles=sum(turn.cycles for turn in turns),
            held=arguments,
        )

    def run(self, inputs: Sequence[np.ndarray]) -> tuple[int, list[np.ndarray]]:
        """How many turns ran before the condition failed or they ran out, and the outputs of the last."""
        context = self._all.start(inputs)
        self._all.launch(context, 0, len(self._all.launches))
        done = int(context.bases[abi.TURNS])
        if context.has_bad_index:
            raise BadIndex(context, self._turns[done], done)
        places, specs = self._all.finish(context), self._turns[done - 1].results
        written = places[: len(specs)] if done % 2 else places[len(specs) :]
        return done, [np.ndarray(spec.shape, spec.dtype, place) for spec, place in zip(specs, written)]
