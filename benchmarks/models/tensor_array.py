"""tensor_array.py OUT: saves a loop that does next to nothing but append to a list, which becomes a tensor array."""

import sys

import numpy as np
import paddle
from paddle import nn
from saving import save

WIDTH, TURNS = 64, 3000


class Fill(nn.Layer):
    def __init__(self):
        super().__init__()
        self.step = self.create_parameter([1, WIDTH], default_initializer=nn.initializer.Constant(0.5))

    def forward(self, row, count):
        rows, turn = [], paddle.zeros([1], "int64")
        while turn < count:
            row, turn = row + self.step, turn + 1
            rows.append(row)
        return paddle.concat(rows)


def main(out):
    row = np.random.default_rng(0).standard_normal((1, WIDTH), "float32")
    save(
        Fill(), f"{out}/tensor-array", {"row": row, "count": np.array([TURNS])}, twin=False
    )  # paddle2onnx has no tensor arrays.


if __name__ == "__main__":
    main(sys.argv[1])
