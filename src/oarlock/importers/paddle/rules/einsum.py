"""Einstein summation."""

from oarlock.importers.complex_rules import takes_complex
from oarlock.importers.einsum import einsum
from oarlock.importers.paddle.registry import paddle_op
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Value


@paddle_op("einsum", "x=Operands -> Out _ XShape")
@takes_complex
def summation(g: GraphBuilder, x: list[Value], *, equation: str) -> tuple[Value, None, list[Value]]:
    """The last result hands the operands on to the gradient."""
    return einsum(g, x, equation), None, x
