"""Makes cases of the fused layers in `paddle.incubate`. Run it with a Python that has `paddlepaddle-gpu` 2.6.

    python -m tools.differential.paddle_fused_layers OUT

That build exports these without a GPU, but runs them only on one.
So expected results come from its plain layers.
"""

import sys
from pathlib import Path

import numpy as np
import paddle
from paddle import nn
from paddle.incubate import nn as fused

from tools.differential.cases import save_case
from tools.differential.paddle_inference.recording import RTOL, _remove_call_stacks

WIDTH, HEADS = 8, 2


class Net(nn.Layer):
    def forward(self, x, mask):
        return self.function(x, mask)


def encoder(before: bool, packed: bool) -> tuple:
    plain = nn.TransformerEncoderLayer(
        WIDTH, HEADS, 6, activation="gelu" if before else "relu", normalize_before=before
    )
    attention = fused.FusedMultiHeadAttention(WIDTH, HEADS, normalize_before=before, transpose_qkv_wb=packed)
    rest = fused.FusedFeedForward(WIDTH, 6, activation="gelu" if before else "relu", normalize_before=before)
    _draw_weights(plain)
    parts = plain.self_attn.q_proj, plain.self_attn.k_proj, plain.self_attn.v_proj
    weights = paddle.concat([part.weight for part in parts], 1)
    norm1 = (attention.pre_ln_scale, attention.pre_ln_bias) if before else (attention.ln_scale, attention.ln_bias)
    norm2 = (rest._ln1_scale, rest._ln1_bias) if before else (rest._ln2_scale, rest._ln2_bias)
    for targets, sources in (
        ((attention.qkv_weight,), (weights if packed else weights.T,)),
        ((attention.qkv_bias,), (paddle.concat([part.bias for part in parts]),)),
        ((attention.linear_weight, attention.linear_bias), plain.self_attn.out_proj.parameters()),
        ((rest._linear1_weight, rest._linear1_bias), plain.linear1.parameters()),
        ((rest._linear2_weight, rest._linear2_bias), plain.linear2.parameters()),
        (norm1, plain.norm1.parameters()),
        (norm2, plain.norm2.parameters()),
    ):
        for target, source in zip(targets, sources):
            target.set_value(source.reshape(target.shape))
    return [plain, attention, rest], plain, lambda x, mask: rest(attention(x, attn_mask=mask))


def small_layers() -> tuple:
    dense, norm = fused.FusedLinear(WIDTH, WIDTH, transpose_weight=True), fused.FusedBiasDropoutResidualLayerNorm(WIDTH)
    add = fused.FusedDropoutAdd(0.25, "downscale_in_infer")
    _draw_weights(dense), _draw_weights(norm)

    def plain(x, mask):
        y = (x @ dense.weight.T + dense.bias) * 0.75 + x
        return nn.functional.layer_norm(y + norm.linear_bias + x, WIDTH, norm.ln_scale, norm.ln_bias) + mask.mean()

    return [dense, norm, add], plain, lambda x, mask: norm(add(dense(x), x), x) + mask.mean()


def _draw_weights(layer: nn.Layer) -> None:
    for parameter in layer.parameters():
        parameter.set_value(paddle.randint(-16, 17, parameter.shape).astype("float32") / 32)


def record(folder: Path, layers: list, plain, function) -> None:
    net = Net()
    net.layers, net.function = nn.LayerList(layers), function
    net.eval()
    specs = [
        paddle.static.InputSpec([None, None, WIDTH], name="x"),
        paddle.static.InputSpec([None, 1, 1, None], name="mask"),
    ]
    paddle.jit.save(net, str(folder / "model"), specs)
    _remove_call_stacks(folder / "model.pdmodel")
    (folder / "model.pdiparams.info").unlink()
    rng = np.random.default_rng(0)
    feeds = [
        [rng.standard_normal(shape, "float32") for shape in ((n, t, WIDTH), (n, 1, 1, t))] for n, t in ((1, 3), (2, 4))
    ]
    expected = [[plain(*map(paddle.to_tensor, feed)).numpy()] for feed in feeds]
    settings = {"kind": "inference", "producer": f"paddlepaddle {paddle.__version__}", "model": "model.pdmodel"}
    save_case(folder, feeds, expected, [], **settings, inputs=["x", "mask"], runs=len(feeds), rtol=RTOL)


if __name__ == "__main__":
    paddle.seed(0)
    out = Path(sys.argv[1])
    record(out / "pd2-incubate-norm-after", *encoder(before=False, packed=False))
    record(out / "pd2-incubate-norm-before", *encoder(before=True, packed=True))
    record(out / "pd2-incubate-small", *small_layers())
