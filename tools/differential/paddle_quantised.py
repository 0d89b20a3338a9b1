"""Makes cases of Paddle's quantising ops, and of the files that its tools save. It needs Paddle 2.1 or later.

    python -m tools.differential.paddle_quantised OUT [CASE ...]

Paddle 3 writes PIR, or with FLAGS_enable_pir_api=0 a ProgramDesc. Several of its tools need NumPy 1. What Paddle itself
cannot make or run is left out, and listed in OUT/rejected.txt.

`archives` packs the cases into tests/fixtures/paddle_quantised.tar.xz. That holds all the cases of 2.6.2 and of 3.2.2
in PIR, and some of 2.1.3, 2.3.0, 2.3.1, 2.4.2 and of 3.2.2 in ProgramDesc.
"""

from __future__ import annotations

import argparse
import itertools
import shutil
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import nn, static

from tools.differential.cases import note_rejected, save_case
from tools.differential.paddle_inference import releases
from tools.differential.paddle_inference.isolation import failures
from tools.differential.paddle_inference.recording import _remove_call_stacks
from tools.differential.paddle_inference.releases import flavour
from tools.differential.paddle_training import _fetch_names, _persistables, _save

if releases.VERSION >= (2, 5):
    from paddle import quantization as eager_tools
    from paddle.static import quantization as static_tools
else:
    from paddle.fluid.contrib.slim import quantization as static_tools

    eager_tools = static_tools

# Both are far below one step, so a single number that is rounded the other way fails.
RTOL_OF_OPS, RTOL_OF_MODELS = 5e-7, 1e-5
IMAGE = (4, 6, 6)
PRODUCTS = ["conv2d", "depthwise_conv2d", "mul", "matmul_v2"][: 3 if releases.VERSION < (2, 2) else 4]


def images(seed: int, *batches: int) -> list[np.ndarray]:
    rng = np.random.default_rng(seed)
    return [(rng.integers(-500, 500, (batch, *IMAGE)) / 256).astype("float32") for batch in batches]


def run_saved(folder: Path, feeds: list) -> list:
    paddle.enable_static()
    executor = static.Executor(releases.cpu())
    with static.scope_guard(static.Scope()):
        program, _, fetch = releases.load_model(folder, executor)
        return [executor.run(program, {"x": x}, fetch) for x in feeds]


def record(folder: Path, feeds: list, results: list, labels: list[str], rtol: float) -> None:
    model = "model.json" if (folder / "model.json").exists() else "model.pdmodel"
    if model == "model.pdmodel":
        _remove_call_stacks(folder / model)
    for pickle in folder.glob("*.info"):
        pickle.unlink()
    settings = {"kind": "inference", "producer": f"paddlepaddle {paddle.__version__}", "model": model, "rtol": rtol}
    save_case(folder, [[x] for x in feeds], results, labels, inputs=["x"], runs=len(feeds), **settings)


# Ops one at a time

# Each op's inputs, attributes with their defaults, and outputs, in PIR's order.
_LINEAR = (
    "X Scale ZeroPoint InAccum InState",
    {"quant_axis": -1, "bit_length": 8, "qmin": -128, "qmax": 127, "round_type": 0, "is_test": True}
    | {"only_observer": False},
    "Y OutState OutAccum OutScale",
)
_ROUNDING = {"bit_length": 8, "round_type": 1}
_AVERAGING = (
    "X InScale InAccum InState",
    {"moving_rate": 0.9, "bit_length": 8, "is_test": True, "round_type": 1},
    "Out OutScale OutState OutAccum",
)
OPS = {
    "quantize_linear": _LINEAR,
    "dequantize_linear": _LINEAR,
    "fake_quantize_abs_max": ("X", _ROUNDING, "Out OutScale"),
    "fake_quantize_dequantize_abs_max": ("X", _ROUNDING, "Out OutScale"),
    "fake_channel_wise_quantize_abs_max": ("X", _ROUNDING | {"quant_axis": 0, "is_test": False}, "Out OutScale"),
    "fake_channel_wise_quantize_dequantize_abs_max": ("X", _ROUNDING | {"quant_axis": 0}, "Out OutScale"),
    "fake_quantize_moving_average_abs_max": _AVERAGING,
    "fake_quantize_dequantize_moving_average_abs_max": _AVERAGING,
    "moving_average_abs_max_scale": ("X InAccum InState", {"moving_rate": 0.9, "is_test": True}, _AVERAGING[2]),
    "fake_quantize_range_abs_max": (
        "X InScale Iter",
        {"window_size": 3, "bit_length": 8, "is_test": True, "round_type": 1},
        "Out OutScale OutScales",
    ),
    "fake_dequantize_max_abs": ("X Scale", {"max_range": 127.0}, "Out"),
    "fake_channel_wise_dequantize_max_abs": (
        "X Scales",
        {"quant_bits": [8], "quant_axis": 0, "x_num_col_dims": 1},
        "Out",
    ),
    "dequantize_abs_max": ("X Scale", {"max_range": 127.0}, "Out"),
    "dequantize_log": ("X Dict", {}, "Out"),
}


def op(type_: str, *operands: Any, into: dict[str, Any] | None = None, **attributes: Any) -> list[Any]:
    """`into` gives the variables that a ProgramDesc op overwrites."""
    inputs, defaults, outputs = OPS[type_]
    attributes = defaults | attributes
    slots = dict(itertools.zip_longest(inputs.split(), operands))
    if flavour() == "pir":
        if not type_.startswith("fake"):  # These insist on the state that only training uses.
            slots = {slot: state(0) if x is None else x for slot, x in slots.items()}
        results = getattr(paddle._C_ops, type_)(*slots.values(), *attributes.values())
        return (results[0] if isinstance(results, list | tuple) else results).get_defining_op().results()
    if flavour() == "pd2":
        attributes = {name: value for name, value in attributes.items() if name not in ("qmin", "qmax")}
    block = static.default_main_program().global_block()
    results = {slot: block.create_var(dtype="float32") for slot in outputs.split()} | (into or {})
    given = {slot: x for slot, x in slots.items() if x is not None}
    block.append_op(type=type_, inputs=given, outputs=results, attrs=attributes)
    return list(results.values())


def weight(contents: Any, dtype: str = "float32") -> Any:
    values = np.array(contents, dtype)
    if dtype == "float32":
        return releases.parameter(values)
    return releases.parameter(values.astype("float32")).astype(dtype)


def dequantises() -> bool:
    """In PIR, Paddle 3.2 runs `dequantize_linear` with the kernel of `quantize_linear`."""
    return releases.VERSION >= (2, 3) and flavour() != "pir"


def op_results(x: Any) -> Iterator[tuple[str, Any]]:
    """`x` is [2, 3, 4], and holds quarters. So a scale of top / 2 makes every other element a tie."""
    for bits, rounding in [(8, 0), (8, 1), (4, 0), (4, 1), (16, 0)]:
        top = 2 ** (bits - 1) - 1
        form = {"bit_length": bits, "round_type": rounding}
        for axis, scales in [(-1, [top / 2]), (-1, [0]), (0, [top / 2, 7.3]), (1, [top / 2, 0, 41.7])]:
            scale, zero_point = weight(scales), weight([3] * len(scales))
            if releases.VERSION < (2, 3):
                break
            linear = form | {"quant_axis": axis, "qmin": -top, "qmax": top}
            steps = op("quantize_linear", x, scale, zero_point, **linear)[0]
            yield f"quantize_linear {scales} {linear}", steps
            if dequantises():
                restored = op("dequantize_linear", steps, scale, zero_point, **linear)[0]
                yield f"dequantize_linear {scales} {linear}", restored
        for type_ in OPS:
            if OPS[type_][0] == "X":
                for axes in [{"quant_axis": 0}, {"quant_axis": 1}] if "channel" in type_ else [{}]:
                    into = {}
                    if "is_test" in OPS[type_][1]:  # Saving sets it, and the op then needs scales in its result.
                        if flavour() == "pir":
                            continue
                        into["OutScale"] = weight([top / 2, 7.3, 0][: 2 + axes["quant_axis"]])
                    yield from ((f"{type_} {form} {axes}", y) for y in op(type_, x, into=into, **form, **axes))
            elif "InScale" in OPS[type_][0]:
                yield f"{type_} {form}", op(type_, x, weight([top / 2]), **form)[0]

    one, two, three, four = (weight(np.arange(1, count + 1) * 1.7) for count in (1, 2, 3, 4))
    for type_ in ("quantize_linear", "dequantize_linear") if releases.VERSION >= (2, 3) else ():
        yield f"{type_} only_observer", op(type_, x, one, one, only_observer=True)[0]
    whole = np.arange(-128, 128, 11).reshape(2, 3, 4)
    forms = {"fractions": x, "whole": weight(whole), "too large": weight(whole * 2), "bytes": weight(whole, "int8")}
    for name, y in forms.items() if dequantises() else ():
        yield f"dequantize_linear of {name}", op("dequantize_linear", y, three, three, quant_axis=1)[0]
    for name, y in list(forms.items())[:3]:
        yield f"fake_dequantize_max_abs of {name}", op("fake_dequantize_max_abs", y, one, max_range=1234.5)[0]
        for scales, attributes in [
            ([two], {"quant_axis": 0}),
            ([three], {"quant_axis": 1, "quant_bits": [4]}),
            ([three, one], {"quant_bits": [8, 4]}),
            ([four, one], {"quant_bits": [8, 8], "x_num_col_dims": 2}),
        ][: 3 if releases.VERSION < (2, 3) else 4]:
            type_ = "fake_channel_wise_dequantize_max_abs"
            yield f"{type_} of {name} {attributes}", op(type_, y, scales, **attributes)[0]
    yield "dequantize_abs_max", op("dequantize_abs_max", forms["bytes"], one)[0]
    if releases.VERSION >= (2, 3):
        words = weight(whole * 99, "int16")
        yield "dequantize_abs_max of int16", op("dequantize_abs_max", words, one, max_range=32767.0)[0]
    yield "dequantize_log", op("dequantize_log", forms["bytes"], weight(2 ** (np.arange(128) / -16)))[0]
    yield "moving_average_abs_max_scale", op("moving_average_abs_max_scale", x)[0]


def quarters(seed: int, largest: int) -> np.ndarray:
    return (np.random.default_rng(seed).integers(-4 * largest, 4 * largest + 1, (2, 3, 4)) / 4).astype("float32")


def ops(folder: Path) -> None:
    x = static.data("x", [2, 3, -1])
    labels, results = zip(*op_results(x))
    executor = static.Executor(releases.cpu())
    executor.run(static.default_startup_program())
    releases.save_model(folder, [x], list(results), executor, static.default_main_program())
    feeds = [quarters(0, 80), quarters(1, 5)]
    record(folder, feeds, run_saved(folder, feeds), list(labels), RTOL_OF_OPS)


# Training programs


def windows(main: Any, scope: Any) -> dict[str, np.ndarray]:
    """The variables that `fake_quantize_range_abs_max` reads without naming them as inputs."""
    ops = [] if flavour() == "pir" else main.global_block().ops
    names = [name for op in ops if "OutScales" in op.output_names for name in op.output("OutScales")]
    return {name: np.array(scope.find_var(name).get_tensor()) for name in names}


def record_training(folder: Path, main: Any, results: list, feeds: list, labels: list[str], rtol: float) -> None:
    """The startup program has run."""
    executor, scope = static.Executor(releases.cpu()), static.global_scope()
    fetch = _fetch_names(results)
    files = {
        "startup": _save(static.default_startup_program(), folder / "startup"),
        "main": _save(main, folder / "main"),
    }
    np.savez(folder / "state.npz", **_persistables(main, scope), **windows(main, scope))
    expected = [executor.run(main, {"x": x}, results) for x in feeds]
    np.savez(folder / "final.npz", **_persistables(main, scope), **windows(main, scope))
    settings = {"kind": "training", "producer": f"paddlepaddle {paddle.__version__}", **files, "rtol": rtol}
    save_case(folder, [[x] for x in feeds], expected, labels, inputs=["x"], fetch=fetch, steps=len(feeds), **settings)


def state(*contents: float) -> Any:
    variable = weight(contents)
    variable.stop_gradient = True
    return variable


def learning_results(x: Any) -> Iterator[tuple[str, Any]]:
    for type_ in ("quantize_linear", *(type_ for type_ in OPS if "moving_average" in type_)):
        scale, accum, count = state(1), state(2), state(1.5)
        operands = {"X": x, "Scale": scale, "InScale": scale, "ZeroPoint": state(0), "InAccum": accum, "InState": count}
        into = {"OutScale": scale, "OutAccum": accum, "OutState": count}
        rate = {} if type_ == "quantize_linear" and flavour() == "pir" else {"moving_rate": 0.75}
        results = op(type_, *map(operands.get, OPS[type_][0].split()), into=into, is_test=False, **rate)
        made = dict(zip(OPS[type_][2].split(), results))
        if flavour() == "pir":
            for slot, variable in into.items():
                paddle._C_ops.assign_out_(made[slot], variable)
        is_stateless = type_ == "quantize_linear" and releases.VERSION < (2, 4)
        yield from ((f"{type_} {slot}", made[slot]) for slot in (["Y", "OutScale"] if is_stateless else made))
    results = op("quantize_linear", x, state(1, 1, 1), state(0, 0, 0), quant_axis=1, is_test=False)
    yield from (("quantize_linear by channel", results[n]) for n in (0, 3))
    if flavour() != "pir":  # PIR has no place for what these keep in their results.
        step, scale = static.create_global_var([1], -1, "int64", persistable=True), state(0.001)
        into = {"OutScale": scale, "OutScales": state(0, 0, 0)}
        results = op("fake_quantize_range_abs_max", x, scale, paddle.increment(step), into=into, is_test=False)
        yield from (("fake_quantize_range_abs_max", y) for y in results)
        kept = {"OutScale": state(9, 30)}
        yield "kept scales", op("fake_channel_wise_quantize_abs_max", x, into=kept, is_test=True)[0]


def learning(folder: Path) -> None:
    """The ops that learn scales, and the gradients that pass straight through."""
    x = static.data("x", [2, 3, -1])
    labels, results = map(list, zip(*learning_results(x)))
    trained = [
        op("fake_quantize_dequantize_abs_max", weight(quarters(0, 2)))[0],
        op("fake_channel_wise_quantize_dequantize_abs_max", weight(quarters(1, 2)))[0],
        op("fake_quantize_dequantize_moving_average_abs_max", weight(quarters(2, 2)), state(1.3))[0],
    ]
    if flavour() != "pir":
        trained.append(op("moving_average_abs_max_scale", weight(quarters(3, 2)))[0])
    releases.sgd(1 / 64).minimize(sum((y * y).sum() for y in trained))
    static.Executor(releases.cpu()).run(static.default_startup_program())
    feeds = [quarters(step, largest) for step, largest in enumerate([20, 70, 10, 30, 5, 8, 3, 40])]
    record_training(folder, static.default_main_program(), results, feeds, labels, RTOL_OF_OPS)


# The tools


class Net(nn.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.norm = nn.Conv2D(4, 8, 3, stride=2, padding=1, bias_attr=False), nn.BatchNorm2D(8)
        self.depthwise, self.pointwise = nn.Conv2D(8, 8, 3, padding=1, groups=8), nn.Conv2D(8, 8, 1)
        self.act, self.pool, self.last = nn.Hardswish(), nn.AdaptiveAvgPool2D(1), nn.Linear(8, 5)

    def forward(self, x: Any) -> Any:
        x = F.relu(self.norm(self.first(x)))
        x = x + self.pointwise(self.act(self.depthwise(x)))
        return self.last(self.pool(x).flatten(1))


class Pact(nn.Layer):
    """Clips activations at a learnt bound before they are quantised, as the slim PP-OCR models do."""

    def __init__(self) -> None:
        super().__init__()
        self.bound = self.create_parameter([1], default_initializer=nn.initializer.Constant(1.5))

    def forward(self, x: Any) -> Any:
        return x - F.relu(x - self.bound) + F.relu(-self.bound - x)


class Samples(paddle.io.Dataset):
    def __len__(self) -> int:
        return 4

    def __getitem__(self, index: int) -> dict[str, np.ndarray]:
        return {"x": images(index, 1)[0][0]}


def samples() -> dict[str, Any]:
    if releases.VERSION < (2, 5):
        return {"batch_generator": lambda: ([x] for x in images(0, 2, 2))}
    return {"data_loader": paddle.io.DataLoader(Samples(), batch_size=2, places=releases.cpu())}


def float_model(folder: Path) -> dict[str, str]:
    x = static.data("x", [-1, *IMAGE])
    hidden = F.relu(static.nn.conv2d(x, 8, 3, stride=2))
    y = static.nn.fc(static.nn.conv2d(hidden, 8, 3, padding=1, groups=8, use_cudnn=False) + hidden, 5)
    executor = static.Executor(releases.cpu())
    executor.run(static.default_startup_program())
    releases.save_model(folder, [x], [y], executor, static.default_main_program())
    return {"model_dir": str(folder), "model_filename": "model.pdmodel", "params_filename": "model.pdiparams"}


def record_model(folder: Path, oracle: Path | None = None) -> None:
    """Paddle cannot run every file that it saves. `oracle` then holds the same model in a form that it can."""
    feeds = images(9, 2, 1)
    record(folder, feeds, run_saved(oracle or folder, feeds), [], RTOL_OF_MODELS)


def post_training(folder: Path, **options: Any) -> None:
    if flavour() == "pd3" and "weight_bits" in options:
        raise ValueError("Paddle 3 runs such a file as if it had 8 bits")
    with tempfile.TemporaryDirectory() as scratch:
        tool = static_tools.PostTrainingQuantization(
            static.Executor(releases.cpu()),
            **samples(),
            algo="abs_max",
            quantizable_op_type=PRODUCTS,
            **float_model(Path(scratch)),
            **options,
        )
        tool.quantize()
    tool.save_quantized_model(str(folder), model_filename="model.pdmodel", params_filename="model.pdiparams")
    record_model(folder)


def weights_only(folder: Path, **options: Any) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        tool = static_tools.WeightQuantization(**float_model(Path(scratch)))
        names = "model.pdmodel", "model.pdiparams"
        tool.quantize_weight_to_int(scratch, *names, PRODUCTS[:3], generate_test_model=True, **options)
        shutil.copytree(Path(scratch, "quantized_model"), folder, dirs_exist_ok=True)
        record_model(folder, Path(scratch, "test_model"))


def static_aware(folder: Path, saves: str = "frozen", **config: Any) -> None:
    """`saves` is "training", "frozen" or "bytes"."""
    from paddle.static.quantization import quanter

    config = {"quantize_op_types": PRODUCTS, "onnx_format": False, "window_size": 2, **config}
    x, place = static.data("x", [-1, *IMAGE]), releases.cpu()
    y = Net()(x)
    main, executor = static.default_main_program(), static.Executor(place)
    test = main.clone(for_test=True)
    releases.sgd(1 / 64).minimize((y * y).mean())
    executor.run(static.default_startup_program())
    with releases.unique_name.guard():
        main = quanter.quant_aware(main, place, config, return_program=True)
    with releases.unique_name.guard():
        test = quanter.quant_aware(test, place, config, for_test=True)
    if saves == "training":
        record_training(folder, main, [y], images(0, 2, 1, 2), [], RTOL_OF_MODELS)
        return
    for batch in images(0, *[2] * 8):
        executor.run(main, {"x": batch}, [y])

    def save(program: Any, to: Path) -> None:
        block = program.global_block()
        output = next(block.var(name) for name in (f"{y.name}.dequantized", y.name) if block.has_var(name))
        releases.save_model(to, [block.var("x")], [output], executor, program)

    if saves == "frozen":
        save(quanter.convert(test, place, config), folder)
        record_model(folder)
        return
    with tempfile.TemporaryDirectory() as scratch:
        for program, to in zip(quanter.convert(test, place, config, save_int8=True), (Path(scratch), folder)):
            save(program, to)
        record_model(folder, Path(scratch))


def eager_net() -> Net:
    paddle.disable_static()
    return Net()


def calibrated(net: nn.Layer) -> nn.Layer:
    for batch in images(0, *[2] * 8):
        net(paddle.to_tensor(batch))
    net.eval()
    return net


SPEC = [static.InputSpec([None, *IMAGE], "float32", "x")]


def imperative_aware(folder: Path, **options: Any) -> None:
    net, tool = eager_net(), eager_tools.ImperativeQuantAware(**options)
    tool.quantize(net)
    tool.save_quantized_model(calibrated(net), str(folder / "model"), SPEC)
    record_model(folder)


def imperative_post_training(folder: Path) -> None:
    net = eager_net()
    net.eval()
    config = eager_tools.PTQConfig(eager_tools.AbsmaxQuantizer(), eager_tools.PerChannelAbsmaxQuantizer())
    tool = eager_tools.ImperativePTQ(config)
    tool.save_quantized_model(calibrated(tool.quantize(net)), str(folder / "model"), SPEC)
    record_model(folder)


def layered(folder: Path, is_aware: bool, converts: bool = True) -> None:
    """The newest tools, which wrap layers in observers and quanters."""
    from paddle.quantization import PTQ, QAT, QuantConfig, observers, quanters

    net = eager_net()
    if not is_aware:
        net.eval()
    watcher = quanters.FakeQuanterWithAbsMaxObserver() if is_aware else observers.AbsmaxObserver()
    config = QuantConfig(activation=None, weight=None)
    config.add_type_config([nn.Conv2D, nn.Linear], activation=watcher, weight=watcher)
    tool = (QAT if is_aware else PTQ)(config)
    net = calibrated(tool.quantize(net))
    spec = [static.InputSpec([2, *IMAGE], "float32", "x")]  # In PIR, a converted layer cannot take a free size.
    net, feeds = tool.convert(net) if converts else net, images(9, 2, 2)
    eager = [[net(paddle.to_tensor(x)).numpy()] for x in feeds]
    paddle.jit.save(net, str(folder / "model"), spec)
    paddle.enable_static()
    record(folder, feeds, run_saved(folder, feeds) if dequantises() else eager, [], RTOL_OF_MODELS)


BY_CHANNEL = {"weight_quantize_type": "channel_wise_abs_max"}
BY_TENSOR = {"weight_quantize_type": "abs_max"}
CASES: dict[str, Callable[[Path], None]] = {
    "ops": ops,
    "learning": learning,
    "post_training": partial(post_training, **BY_CHANNEL),
    "post_training_by_tensor": partial(post_training, activation_quantize_type="moving_average_abs_max", **BY_TENSOR),
    "post_training_full": partial(post_training, is_full_quantize=True),
    "post_training_linear": partial(post_training, onnx_format=True),
    "post_training_linear_4_bits": partial(
        post_training, onnx_format=True, weight_bits=4, activation_bits=4, **BY_TENSOR
    ),
    "weights_only": partial(weights_only, **BY_CHANNEL),
    "weights_only_16_bits": partial(weights_only, weight_bits=16, **BY_TENSOR),
    "static_aware": static_aware,
    "static_aware_bytes": partial(static_aware, saves="bytes"),
    "static_aware_measured": partial(static_aware, activation_quantize_type="abs_max", **BY_TENSOR),
    "static_aware_linear": partial(static_aware, onnx_format=True),
    "training": partial(static_aware, saves="training"),
    "training_window": partial(static_aware, saves="training", activation_quantize_type="range_abs_max"),
    "training_linear": partial(static_aware, saves="training", onnx_format=True),
    "imperative_pact": partial(imperative_aware, act_preprocess_layer=Pact, **BY_CHANNEL),
    "imperative_by_tensor": partial(imperative_aware, **BY_TENSOR),
    "imperative_linear": partial(imperative_aware, onnx_format=True, **BY_CHANNEL),
    "imperative_post_training": imperative_post_training,
    "layered_aware": partial(layered, is_aware=True),
    "layered_aware_unconverted": partial(layered, is_aware=True, converts=False),
    "layered_post_training": partial(layered, is_aware=False),
}


def make_case(name: str, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    paddle.enable_static()
    paddle.seed(0)
    CASES[name](folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    args = parser.parse_args()
    if unknown := set(args.cases) - set(CASES):
        parser.error(f"there is no case {min(unknown)}")
    args.out.mkdir(parents=True, exist_ok=True)
    paddle.enable_static()
    for name in args.cases:  # Each in a process of its own, since the tools use the default program and scope.
        folder = args.out / f"{flavour()}-{paddle.__version__}-{name}"
        (reason,) = failures(partial(make_case, folder=folder), [name])
        note_rejected(args.out, folder.name, [name], [reason])
        if reason:
            shutil.rmtree(folder, ignore_errors=True)
        print(f"{folder.name}: {'rejected' if reason else 'recorded'}", flush=True)


if __name__ == "__main__":
    main()
