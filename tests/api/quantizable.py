"""Small models whose layers are wide enough to gain from narrow numbers, and samples for them."""

from pathlib import Path

import numpy as np

from tests.api.classifier import FIXTURES
from tests.importers.mindir_files import Model
from tests.importers.paddle_programs import inference, op, record, variable

RECIPES = FIXTURES / "recipes"
STORED_MODEL, STORED_RECIPE = RECIPES / "dense.pdmodel", RECIPES / "dense.recipe.json"
WIDTH = 64


def samples(count, seed=0, shape=(16, WIDTH)):
    return list(np.random.default_rng(seed).standard_normal((count, *shape), np.float32))


def write_samples(folder, count):
    Path(folder).mkdir()
    for n, sample in enumerate(samples(count)):
        np.save(Path(folder, f"{n}.npy"), sample)


def distance(got, wanted):
    """The measure that `tolerance` bounds."""
    got, wanted = np.asarray(got, np.float64), np.asarray(wanted, np.float64)
    return np.linalg.norm(got - wanted) / np.linalg.norm(wanted)


def matrix(rng, rows, columns):
    return rng.standard_normal((rows, columns), np.float32) / np.float32(np.sqrt(rows))


def save_paddle(path, weights, ops, *blocks, temporaries=()):
    """A program from x [?, WIDTH] to y. Variables that are not in `temporaries` are float32 matrices."""
    declared = {"x": variable("x", (-1, WIDTH))} | {item["name"]: item for item in temporaries}
    declared |= {name: variable(name, w.shape, persistable=True) for name, w in weights.items()}
    for name in (name for item in ops for slot in item["outputs"] for name in slot["variables"]):
        declared.setdefault(name, variable(name, (-1, -1)))
    path.write_bytes(inference(list(declared.values()), ops, *blocks))
    path.with_suffix(".pdiparams").write_bytes(b"".join(record(weights[name]) for name in sorted(weights)))
    return path


def product(x, w, out):
    return op("matmul_v2", {"X": x, "Y": w}, {"Out": out})


def relu(x, out):
    return op("relu", {"X": x}, {"Out": out})


def paddle_dense(path, seed=0):
    """The layers "a", "b" and "y", with ReLUs between them."""
    rng = np.random.default_rng(seed)
    weights = {"wa": matrix(rng, WIDTH, 96), "wb": matrix(rng, 96, 64), "wy": matrix(rng, 64, 32)}
    ops = [
        product("x", "wa", "a"),
        relu("a", "ra"),
        product("ra", "wb", "b"),
        relu("b", "rb"),
        product("rb", "wy", "y"),
    ]
    return save_paddle(path, weights, ops)


def mindir_dense(path):
    rng, model = np.random.default_rng(0), Model(x=("float32", (16, WIDTH)))
    main, (x,) = model.main, model.main.inputs
    hidden = main.ReLU(main.MatMul(x, model.weight("wa", matrix(rng, WIDTH, 64))))
    model.returns(main.MatMul(hidden, model.weight("wy", matrix(rng, 64, 32))))
    return model.save(path)


def paddle_detector(path):
    """The layers "corners" and "logits" give a box and its scores for each row, and NMS chooses among them."""
    rng = np.random.default_rng(0)
    weights = {"wa": matrix(rng, WIDTH, 96), "wc": matrix(rng, 96, 4), "wl": matrix(rng, 96, 32)}
    ops = [
        product("x", "wa", "a"),
        relu("a", "ra"),
        product("ra", "wc", "corners"),
        product("ra", "wl", "logits"),
        op("reshape2", {"X": "corners"}, {"Out": "boxes"}, shape=[1, -1, 4]),
        op("reshape2", {"X": "logits"}, {"Out": "rows"}, shape=[1, -1, 32]),
        op("transpose2", {"X": "rows"}, {"Out": "scores"}, axis=[0, 2, 1]),
        op(
            "multiclass_nms3",
            {"BBoxes": "boxes", "Scores": "scores"},
            {"Out": "y"},
            score_threshold=0.5,
            nms_top_k=-1,
            keep_top_k=-1,
        ),
    ]
    return save_paddle(path, weights, ops)


def paddle_loop(path):
    """The layer "a", then a loop that multiplies by "wl" three times."""
    rng = np.random.default_rng(0)
    weights = {"wa": matrix(rng, WIDTH, 96), "wl": matrix(rng, 96, 96)}
    test = op("less_than", {"X": "turn", "Y": "turns"}, {"Out": "more"})
    body = [
        product("y", "wl", "next"),
        op("assign", {"X": "next"}, {"Out": "y"}),
        op("increment", {"X": "turn"}, {"Out": "turn"}, step=1.0),
        test,
    ]
    ops = [
        product("x", "wa", "a"),
        relu("a", "y"),
        op("fill_constant", {}, {"Out": "turn"}, shape=[1], dtype=3, value=0.0),
        op("fill_constant", {}, {"Out": "turns"}, shape=[1], dtype=3, value=3.0),
        test,
        op("while", {"Condition": "more", "X": "y wl turn turns"}, {"Out": "y turn more"}, sub_block=1),
    ]
    scalars = [variable("turn", (1,), "int64"), variable("turns", (1,), "int64"), variable("more", (1,), "bool")]
    return save_paddle(path, weights, ops, ([variable("next", (-1, 96))], body), temporaries=scalars)


def paddle_quantised(path):
    """One layer, whose input is rounded as in a file that PaddleSlim saved."""
    weights = {"w": matrix(np.random.default_rng(0), WIDTH, 32), "scale": np.float32([4]), "zero": np.float32([0])}
    ops = [
        op(type_, {"X": x, "Scale": "scale", "ZeroPoint": "zero"}, {"Y": y}, quant_axis=-1, bit_length=8)
        for type_, x, y in [("quantize_linear", "x", "q"), ("dequantize_linear", "q", "rounded")]
    ]
    return save_paddle(path, weights, [*ops, product("rounded", "w", "y")])
