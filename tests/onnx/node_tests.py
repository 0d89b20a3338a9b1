"""The node tests that the `onnx` package generates, and what oarlock makes of each."""

import contextlib
import importlib
import io
import pkgutil
import warnings
from dataclasses import replace
from functools import cache

import numpy as np
import onnx
from onnx.backend.test.case import node as generators

import oarlock

FAMILIES = sorted(module.name for module in pkgutil.iter_modules(generators.__path__) if not module.ispkg)
FORMS = ["given", "free", "weights"]
_RANDOM = {"Bernoulli", "Dropout", "RandomUniformLike"}


def family_of(op):
    """The module that generates an op's cases. Those of a few ops are in a module of another name."""
    return next((name for name in FAMILIES if name.replace("_", "") == op.replace("_", "").lower()), op)


@cache
def cases_of(family):
    """Generating every case takes long, so each module is imported by itself. It adds its cases to one list."""
    before = len(generators._NodeTestCases)
    with warnings.catch_warnings(), np.errstate(all="ignore"), contextlib.redirect_stdout(io.StringIO()):
        warnings.simplefilter("ignore")
        importlib.import_module(f"{generators.__name__}.{family}")
    return generators._NodeTestCases[before:]


def is_counted(case):
    """Whether it is of the default domain, and takes and gives only plain numeric tensors."""
    graph = case.model.graph
    codes = [info.type.tensor_type.elem_type for info in (*graph.input, *graph.output)]
    is_default = all(node.domain in ("", "ai.onnx") for node in graph.node)
    return is_default and all(
        0 < code <= onnx.TensorProto.BFLOAT16 and code != onnx.TensorProto.STRING for code in codes
    )


def as_array(x):
    array = onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array


def in_form(case, form):
    """A case as exporters would write it: with "free" sizes, or with all inputs but the first as "weights"."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    inputs, outputs = case.data_sets[0]
    if form == "free":
        for info in model.graph.input:
            for size in info.type.tensor_type.shape.dim:
                size.dim_param = f"size_{size.dim_value}"
    elif form == "weights":
        for info, x in zip(model.graph.input[1:], inputs[1:]):
            tensor = x if isinstance(x, onnx.TensorProto) else onnx.numpy_helper.from_array(np.asarray(x))
            model.graph.initializer.append(tensor)
            model.graph.initializer[-1].name = info.name
        return replace(case, model=model, data_sets=[(inputs[:1], outputs)])
    return replace(case, model=model)


def check(case, device="cpu"):
    """Raises `UnsupportedError` if oarlock refuses the case, and something else if it gets it wrong.

    Gives "passed", or "drawn" for random results: ONNX names no generator, so only their types can be compared.
    """
    model, outcome = oarlock.load(case.model.SerializeToString(), device=device, seed=0), "passed"
    names = [info.name for info in case.model.graph.input]
    for inputs, outputs in case.data_sets:
        feed = {name: as_array(x) for name, x in zip(names, inputs)}
        results = model.predict(feed)
        if any(node.op_type in _RANDOM for node in case.model.graph.node) and not np.array_equal(
            results[0], model.predict(feed)[0]
        ):
            outcome = "drawn"
        for info, result, expected in zip(case.model.graph.output, results, map(as_array, outputs), strict=True):
            assert (result.dtype, result.shape) == (expected.dtype, expected.shape), f"{result.dtype}{result.shape}"
            is_bfloat16 = info.type.tensor_type.elem_type == onnx.TensorProto.BFLOAT16
            rtol = max(case.rtol, 2**-6) if is_bfloat16 else case.rtol  # As in ONNX's own runner.
            if outcome == "passed":
                np.testing.assert_allclose(result, expected, rtol=rtol, atol=case.atol)
    return outcome


def check_op(op, device="cpu"):
    """Every counted case of an op must pass."""
    cases = [case for case in cases_of(family_of(op)) if is_counted(case)]
    assert cases
    for case in cases:
        try:
            check(case, device)
        except Exception as error:
            error.add_note(case.name)
            raise
