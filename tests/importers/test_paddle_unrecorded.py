"""Ops that Paddle exports but cannot run on a CPU, so that their definitions stand in for recorded results."""

import numpy as np
import pytest

import oarlock
from tests.importers.paddle_programs import op, program_desc, variable

rng = np.random.default_rng(0)


def floats(*shape):
    return rng.standard_normal(shape).astype(np.float32)


def computed(type_, slot, inputs, **attributes):
    variables = [variable("y"), *(variable(name, array.shape) for name, array in inputs.items())]
    program = program_desc((variables, [op(type_, {name: name for name in inputs}, {slot: "y"}, **attributes)]))
    return oarlock.Executor(oarlock.load_program(program), device="reference").run(inputs, ["y"])[0]


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


@pytest.mark.parametrize("causal", [False, True])
def test_flash_attention_shares_heads_and_aligns_the_last_positions(causal):
    q, k, v, mask = floats(2, 3, 4, 8), floats(2, 5, 2, 8), floats(2, 5, 2, 8), floats(2, 1, 3, 5)
    scores = np.einsum("bqhd,bkhd->bhqk", q, k.repeat(2, 2)) / 8**0.5 + mask
    weights = softmax(np.where(np.tri(3, 5, 2 if causal else 5), scores, -np.inf))

    got = computed("flash_attn", "out", {"q": q, "k": k, "v": v, "attn_mask": mask}, causal=causal)

    np.testing.assert_allclose(got, np.einsum("bhqk,bkhd->bqhd", weights, v.repeat(2, 2)), atol=1e-5)


def test_masked_softmax_adds_its_mask():
    x, mask = floats(2, 2, 3, 3), floats(2, 1, 3, 3)
    got = computed("fused_softmax_mask", "Out", {"X": x, "Mask": mask})
    np.testing.assert_allclose(got, softmax(x + mask), atol=1e-6)


def test_rms_norm_adds_its_residual_first():
    inputs = {"x": floats(2, 3, 4), "residual": floats(2, 3, 4)}
    inputs |= {name: floats(4) for name in ("bias", "norm_weight", "norm_bias")}
    x = inputs["x"] + inputs["residual"] + inputs["bias"]
    want = x / np.sqrt((x * x).mean(-1, keepdims=True) + 0.25) * inputs["norm_weight"] + inputs["norm_bias"]

    np.testing.assert_allclose(computed("rms_norm", "out", inputs, epsilon=0.25, begin_norm_axis=2), want, atol=1e-5)


def test_boxes_are_clipped_to_the_image_before_its_resizing():
    inputs = {"Input": np.float32([[-3, 2, 25, 18]]), "ImInfo": np.float32([[20, 30, 1.5]])}
    assert computed("box_clip", "Output", inputs).tolist() == [[0, 2, 19, 12]]
