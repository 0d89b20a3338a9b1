"""Writes docs/ops.md from the importers' tables of rules. With --check, it only says whether the page is current."""

import argparse
import itertools
import sys
import textwrap
from pathlib import Path

from oarlock.importers import mindir, onnx, paddle

PAGE = Path(__file__).resolve().parent.parent / "docs" / "ops.md"

INTRODUCTION = """\
# Supported ops

<!-- Written by `python tools/write_ops_page.py`. -->

These are the op types that oarlock reads, under each format's own names. Loading a file lists, in one
`UnsupportedError`, every op that is not here and every attribute that an op's rule does not know.
[Custom ops](custom-ops.md) can fill a gap.

An op runs on generated kernels or on the slower NumPy reference. `oarlock profile MODEL` shows which.

The pages on [packed sequences](sequences.md#limits), [signals](signals.md) and [ONNX](onnx.md#what-is-refused) say what
is left out of those. Ops for parameter servers, collectives and one vendor's device are left out too.

## NaN and ties

NaN in `argmax` and `relu`, and ties in `topk`, follow NumPy and not Paddle: `argmax` gives the first NaN's index,
`relu` passes NaN on, and `topk` keeps equal values in their order, as a stable sort does.

## Quantised models

A file that Paddle's quantisation tools saved needs no option. A convolution or a product with weights runs on integers
if both operands are quantised to 8 bits or fewer, with one fixed scale for the input.

| Saved by | What the file holds |
|---|---|
| `onnx_format=True`, and `convert` of `paddle.quantization` | `quantize_linear` and `dequantize_linear`. With `only_observer`, both pass their input on |
| Eager quantisation-aware training, as for the slim PP-OCR models | `fake_quantize_dequantize_*`, and float weights that are quantised on loading |
| Static post-training quantisation, and a frozen static graph | `fake_quantize_*`, a product of whole numbers, then `fake_*dequantize_max_abs` |
| `WeightQuantization` | int8, int16 or float16 weights that are declared as float32. Their scales are applied, and products run in floats |
| A training program | The same ops with `is_test` off. They update their scales, and gradients pass straight through |

- Rounding follows `round_type`. Zero points and `qmin` are ignored, as Paddle's kernels ignore them.
- A dequantised value is `q * (scale / 127)` where Paddle has `q * scale / 127`, so it can differ in its last bit.
- NaN is quantised to the lowest integer, where Paddle passes it on.
- A weight that is stored as integers is a variable of that dtype in the scope.
- The scales that an inference model's `abs_max` ops measure are not written back to the scope.
- 8-bit floats, oneDNN's `quantize`, `dequantize` and `requantize`, and the GPU's `weight_only_linear` are refused.

## Paddle's releases

A file gives what the release that wrote it computed on a CPU. A development build writes no version, so its release is
estimated from the file's attributes and its table of op versions; `oarlock inspect` shows the estimate.

| Op | Before | It did this |
|---|---|---|
| `strided_slice`, backward | 2.2 | Stepped forward from the slice's end, and reversed the result |
| `strided_slice`, backward | 3.0 | From 1.8, ran through the first element for an end of -1. From 2.3, stopped short of it for an end further back than the length |
| Average pooling with `exclusive=False` | 2.0 | Divided by the whole window, even where that hangs over the padding |
| `elementwise_mod` of integers | 2.0 | Took the dividend's sign |
| `leaky_relu` | 2.0 | Took the larger of `x` and `alpha * x`, and had the slope `alpha` at 0 |
| `yolo_box` | 2.0 | Took the grid's height for its width too |
| `generate_proposals` | 2.0 | Gave no row of zeros for an image without proposals |
| `adam` | 2.0 | Added epsilon before correcting the second moment's bias |
| `lamb` | 2.6 | Scaled the step of a parameter that does not decay too. Before 2.0, corrected no bias |
| `mish` | 2.2 | Applied its threshold on both sides |
| `quantize_linear` | 2.3.1 | Rounded halves away from zero, and went no lower than -127 |
| `quantize_linear` in training | 2.4 | Took each step's largest magnitude, and no moving average |
| `quantize_linear` in training | 3.0 | Read `moving_rate`, which is 0.9 since |
| `elementwise_floordiv` of integers | 2.5 | Rounded toward zero |
| `dot` | 2.5 | Kept the summed axis |
| Scalar results | 2.6 | Gave most of them the shape `[1]`; the file says which |
| `exp` of integers | 2.6 | Gave integers |
| `put_along_axis_grad` | 2.6 | Gave a gradient to overwritten values |
| `round`, and `grid_sampler` with `nearest` | 3.0 | Rounded halves away from zero |
| `equal`, `not_equal` and `equal_all` of floats | 3.1 | Counted values less than 1e-8 apart as equal |
| `hard_shrink` | 3.1 | Gave 0 exactly at the threshold |
| Gradients of `clip`, `maximum`, `minimum`, `max` and `min` | 3.1 | Gave none at a bound, and did not share one between ties |

These faults of some releases are not reproduced, and the op follows its definition instead:

| Releases | Fault |
|---|---|
| 1.x | `round` takes a half either way, by where it lies in memory |
| Up to 2.4 | `elementwise_pow`, and in 1.x `elementwise_mod`, swap their operands if the first has the lower rank |
| Up to 2.3 | Infinity is not equal to itself |
| 2.0, 2.1 | `group_norm` of five axes, and the gradients of stacked recurrent layers |
| 2.2 | `strided_slice` reads outside the tensor for a bound that lies before it |
| 2.3 | `nms` gives as many indices as there are boxes |
| Up to 2.4 | Fetching an empty tensor loses its shape |
| 3.2 | `dequantize_linear` quantises in PIR. In ProgramDesc, it and `quantize_linear` assume 8 bits if they have no `qmax` |
| Up to 2.5 | Some gradients and updates stray from the definition: `gather`, `scatter`, `put_along_axis` with `add`, `adadelta`, sparse `rmsprop`, `lamb` in 2.0 to 2.2, and `softmax_with_cross_entropy` in 1.7 |
"""  # noqa: E501
NOTES = {
    "Paddle ProgramDesc": "`.pdmodel` and `__model__` files, and the training programs of Paddle 1 and 2.",
    "Paddle PIR": "The `.json` files of Paddle 3. An op's in-place twin, with a final underscore, runs too.",
    "MindSpore MindIR": "`.mindir` files.",
    "ONNX": "[`.onnx` files](onnx.md), from opset 7 to 29.",
}


def section(title, ops):
    yield f"\n## {title}\n\n{NOTES[title]} {len(ops)} ops.\n\n"
    for _, group in itertools.groupby(sorted(ops, key=lambda op: (op.lower(), op)), lambda op: op[0].lower()):
        yield textwrap.fill(", ".join(f"`{op}`" for op in group), 120, initial_indent="- ", subsequent_indent="  ")
        yield "\n"


def page():
    tables = {f"Paddle {name}": ops for name, ops in paddle.supported_ops().items()}
    tables["MindSpore MindIR"] = mindir.supported_ops()
    tables["ONNX"] = onnx.supported_ops()
    return INTRODUCTION + "".join(text for table in tables.items() for text in section(*table))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    if not parser.parse_args().check:
        PAGE.write_text(page(), "utf-8")
    elif PAGE.read_text("utf-8") != page():
        sys.exit("docs/ops.md is out of date: run `python tools/write_ops_page.py`")
