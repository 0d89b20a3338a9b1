"""Small models, each of which lets a request cause one kind of trouble."""

import numpy as np

from tests.importers.paddle_programs import inference, op, record, variable

TABLE = np.random.default_rng(0).standard_normal((10, 3), np.float32)


def _counting(*body, after):
    """A loop of x[0] turns, which has a float `tile` to work on."""
    return inference(
        [
            *(variable(name, (1,), "int64") for name in "xi"),
            variable("on", (1,), "bool"),
            variable("tile", (128, 128)),
            variable("y", (-1, 128)),
            {"name": "items", "type": {"kind": 13}},
        ],
        [
            op("fill_constant", {}, {"Out": "i"}, shape=[1], dtype=3, value=0.0),
            op("fill_constant", {}, {"Out": "tile"}, shape=[128, 128], dtype=5, value=1.0),
            op("assign", {"X": "tile"}, {"Out": "y"}),
            op("less_than", {"X": "i", "Y": "x"}, {"Out": "on"}),
            op("while", {"Condition": "on", "X": "tile y i x items"}, {"Out": "tile y i on items"}, sub_block=1),
            *after,
        ],
        (
            [],
            [
                op("scale", {"X": "tile"}, {"Out": "tile"}, scale=1.0, bias=1.0),
                *body,
                op("increment", {"X": "i"}, {"Out": "i"}, step=1.0),
                op("less_than", {"X": "i", "Y": "x"}, {"Out": "on"}),
            ],
        ),
    )


PROGRAMS = {
    # An index may be out of range.
    "lookup": inference(
        [variable("x", (-1, -1), "int64"), variable("y", (-1, -1, 3)), variable("w", TABLE.shape, persistable=True)],
        [op("lookup_table_v2", {"Ids": "x", "W": "w"}, {"Out": "y"})],
    ),
    # The rows mix.
    "totals": inference([variable(name, (-1, 2)) for name in "xy"], [op("cumsum", {"X": "x"}, {"Out": "y"}, axis=0)]),
    # The input is the shape of the output.
    "fill": inference(
        [variable("x", (2,), "int64"), variable("y", (-1, -1))],
        [op("fill_constant", {"ShapeTensor": "x"}, {"Out": "y"}, dtype=5, value=7.0)],
    ),
    # A small input makes a huge product, of which little comes out.
    "square": inference(
        [variable("x", (-1, 1)), variable("p", (-1, -1)), variable("y", (-1,))],
        [
            op("matmul_v2", {"X": "x", "Y": "x"}, {"Out": "p"}, trans_y=True),
            op("reduce_max", {"X": "p"}, {"Out": "y"}, dim=[0]),
        ],
    ),
    "count": _counting(after=[op("assign", {"X": "tile"}, {"Out": "y"})]),
    "grow": _counting(op("concat", {"X": "y tile"}, {"Out": "y"}, axis=0), after=[]),
    "append": _counting(
        op("write_to_array", {"X": "tile", "I": "i"}, {"Out": "items"}),
        after=[op("tensor_array_to_tensor", {"X": "items"}, {"Out": "y"}, axis=0)],
    ),
    "conjugate": inference(
        [variable(name, (-1,), "complex64") for name in "xy"], [op("conj", {"X": "x"}, {"Out": "y"})]
    ),
    "noise": inference(
        [variable(name, (-1, 2)) for name in "xy"] + [variable("u", (2,))],
        [
            op("uniform_random", {}, {"Out": "u"}, shape=[2], dtype=5),
            op("elementwise_add", {"X": "x", "Y": "u"}, {"Out": "y"}),
        ],
    ),
}
FOR_EVER = np.array([2**62])


def save(name, folder):
    path = folder / f"{name}.pdmodel"
    path.write_bytes(PROGRAMS[name])
    if name == "lookup":
        path.with_suffix(".pdiparams").write_bytes(record(TABLE))
    return path
