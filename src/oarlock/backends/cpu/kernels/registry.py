"""The ops that have CPU kernels."""

from oarlock.backends.lowering.movement import MOVEMENT
from oarlock.backends.lowering.registry import Lowerings

LOWERINGS = Lowerings(MOVEMENT)
lowers = LOWERINGS.lowers
