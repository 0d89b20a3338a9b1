"""The ops that have CUDA kernels."""

from oarlock.backends.lowering.movement import MOVEMENT
from oarlock.backends.lowering.registry import Lowerings

LOWERINGS = Lowerings(MOVEMENT)
lowers = LOWERINGS.lowers
