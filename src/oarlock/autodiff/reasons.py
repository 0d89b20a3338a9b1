"""The ops that have no derivative, and why."""

from oarlock.autodiff.registry import no_derivative
from oarlock.ir.ops.attention import Attention
from oarlock.ir.ops.beams import BeamPaths, BeamStep
from oarlock.ir.ops.bits import Bitcast
from oarlock.ir.ops.control import Check, EmptyList, ListLength
from oarlock.ir.ops.custom import Custom
from oarlock.ir.ops.decoding import PackedViterbi
from oarlock.ir.ops.distances import EditDistance
from oarlock.ir.ops.distributions import Sample
from oarlock.ir.ops.factorisations import RowOrder
from oarlock.ir.ops.fused import Chain, Fused, Piped
from oarlock.ir.ops.gradients import BinWinners, PoolWinners
from oarlock.ir.ops.indexing import FirstEqual, NonZero, Reorder
from oarlock.ir.ops.movement import Overwrite
from oarlock.ir.ops.narrow import IntegerProduct, IntegerSums, Widened
from oarlock.ir.ops.planar import Planar
from oarlock.ir.ops.random import Uniform
from oarlock.ir.ops.reduction import ArgReduce
from oarlock.ir.ops.resize import ResizeIntegers
from oarlock.ir.ops.sequences import Fitting, ListReadOffsets
from oarlock.ir.ops.sizes import Iota, ReadSizes, SizeTensor
from oarlock.ir.ops.stacks import HasFrames
from oarlock.ir.ops.subpixel import DepthToSpace
from oarlock.ir.ops.suppression import Decay, Suppress

no_derivative("it gives no floats", ArgReduce, BinWinners, Check, HasFrames, ListLength, NonZero, PoolWinners)
no_derivative("it gives no floats", FirstEqual, IntegerSums, PackedViterbi, ReadSizes, ResizeIntegers, Suppress)
no_derivative(
    "it takes no floats", EditDistance, EmptyList, Fitting, Iota, ListReadOffsets, RowOrder, SizeTensor, Uniform
)
no_derivative("it only ranks a decoder's guesses; train on the scores that go into it", BeamPaths, BeamStep)
no_derivative("its draws are no smooth function of their law's parameter", Sample)
no_derivative("a number's bits are no smooth function of it", Bitcast)
no_derivative("it is a custom op", Custom)
no_derivative("it only ranks a detector's boxes; train on the scores that go into it", Decay)
no_derivative(
    "passes make it, and they run after differentiation",
    *(Attention, Chain, DepthToSpace, Fused, IntegerProduct, Overwrite, Piped, Planar, Reorder, Widened),
)
