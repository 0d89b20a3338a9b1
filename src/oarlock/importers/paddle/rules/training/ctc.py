"""Connectionist temporal classification, the loss of text and speech recognisers."""

from oarlock.autodiff import losses
from oarlock.errors import UnsupportedError
from oarlock.importers.paddle.registry import paddle_op
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Value


@paddle_op("warpctc", "_=norm_by_times -> Loss WarpCTCGrad")
def ctc_loss(
    g: GraphBuilder,
    logits: Value,
    label: Value,
    logits_length: Value | None,
    label_length: Value | None,
    *,
    blank: int = 0,
) -> tuple[Value, Value]:
    """Also gives the gradient by `logits`. Both are 0 for a row that has too few frames for its labels."""
    if logits_length is None or label_length is None:
        raise UnsupportedError("it works on packed sequences (LoD); give it padded batches and their lengths")
    return losses.ctc(g, logits, label, logits_length, label_length, blank)


@paddle_op("warpctc_grad", "_ logits_length slope loss_grad slope=WarpCTCGrad _=Logits|blank -> Logits@GRAD")
def ctc_loss_grad(
    g: GraphBuilder, logits_length: Value, slope: Value, loss_grad: Value, *, norm_by_times: bool = False
) -> Value:
    if norm_by_times:
        loss_grad = g.div(loss_grad, g.reshape(g.cast(g.maximum(logits_length, 1), slope.dtype), loss_grad.shape))
    return g.mul(slope, loss_grad)
