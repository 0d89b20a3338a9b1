"""Triton's interpreter in place of a GPU, on host memory. It checks kernels' numbers, very slowly."""

from __future__ import annotations

import ast
import ctypes
import textwrap
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.jit import JITFunction

from oarlock.backends.cuda.codegen.kernel import Kernel, Parameter
from oarlock.backends.cuda.execution.gpu import Gpu, Work
from oarlock.backends.cuda.execution.memory import ALIGNMENT, Block
from oarlock.backends.lowering.extents import round_up
from oarlock.errors import DeviceError
from oarlock.ir.ops.elementwise import FUNCTIONS
from oarlock.ir.types import BFLOAT16, FLOAT32, UINT16, converted

_SCALARS: dict[str, Any] = {"i32": np.int32, "i64": np.int64, "fp32": np.float32}
_POISON = 0xFF  # NaN as a float, so that a read of memory that nothing wrote shows.


class _NumpyLibdevice:
    """NVIDIA's maths library exists only as GPU code."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        compute = np.fmod if name == "fmod" else FUNCTIONS[name].compute

        def call(*operands: Any) -> Any:
            arrays = [x.handle.data for x in operands]
            return _tensor(compute(*arrays).astype(arrays[0].dtype), operands[0].dtype, *operands)

        return call


def _tensor(array: np.ndarray, dtype: Any, *operands: Any) -> Any:
    """An element-wise result, which is a tile if any operand is."""
    is_block = any(x.type.is_block() for x in operands)
    type_ = tl.block_type(dtype, list(array.shape)) if is_block else dtype
    return tl.tensor(interpreter.TensorHandle(array, dtype), type_)


def _convert(x: Any, dtype: Any) -> Any:
    """The interpreter cuts a float32 short to make a bfloat16, where a GPU rounds to the nearest."""
    if x.dtype == dtype or tl.bfloat16 not in (x.dtype, dtype):
        return x.to(dtype)
    if dtype == tl.bfloat16:
        return _tensor(converted(x.handle.data, BFLOAT16).view(UINT16), dtype, x)
    return _tensor(converted(x.handle.data.view(BFLOAT16), FLOAT32), tl.float32, x).to(dtype)


def _dot(left: Any, right: Any, total: Any, **options: Any) -> Any:
    """The interpreter would multiply the bits of bfloat16 as integers. As float32, each product is still exact."""
    if left.dtype == right.dtype == tl.bfloat16:
        left, right = _convert(left, tl.float32), _convert(right, tl.float32)
    return tl.dot(left, right, total, **options)


def _range(*bounds: Any) -> range:
    """Triton 3.6 converts a bound in a way that newer NumPy refuses."""
    return range(*(bound if isinstance(bound, int) else bound.handle.data.item() for bound in bounds))


def _as_flag(x: Any) -> Any:
    """Marks a comparison's result as bool. The interpreter gives it the operands' type, which broadcasting applies."""
    return tl.tensor(interpreter.TensorHandle(x.handle.data, tl.int1), x.type) if isinstance(x, tl.tensor) else x


class _Corrections(ast.NodeTransformer):
    """Sends what the interpreter gets wrong through the functions above."""

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        return ast.Call(ast.Name("as_flag", ast.Load()), [node], [])

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        match node.func:
            case ast.Attribute(value=x, attr="to"):
                return ast.Call(ast.Name("convert", ast.Load()), [x, *node.args], node.keywords)
            case ast.Attribute(attr="dot"):
                return ast.Call(ast.Name("dot", ast.Load()), node.args, node.keywords)
        return node


def _for_interpreter(kernel: Kernel) -> Kernel:
    body = _Corrections().visit(ast.parse(textwrap.dedent(kernel.body)))
    return replace(kernel, body=textwrap.indent(ast.unparse(body), "    "))


def _mul(a, b):  # type: ignore[no-untyped-def]
    return a * b


_NAMES = {
    "tl": tl,
    "libdevice": _NumpyLibdevice(),
    "range": _range,
    "as_flag": _as_flag,
    "convert": _convert,
    "dot": _dot,
    "mul": JITFunction(_mul),
    "add": tl.standard._sum_combine,  # The interpreter knows these three, and reduces with NumPy.
    "larger": tl.standard._elementwise_max,
    "smaller": tl.standard._elementwise_min,
}


class Interpreted:
    """A kernel that takes its arguments as the driver would."""

    def __init__(self, kernel: Kernel) -> None:
        self._parameters, self._function = kernel.parameters, _for_interpreter(kernel).define(_NAMES)

    def __call__(self, tasks: int, parameters: int) -> None:
        addresses = (ctypes.c_void_p * len(self._parameters)).from_address(parameters)
        run = interpreter.GridExecutor(self._function, [x.name for x in self._parameters], (tasks,))
        with np.errstate(all="ignore"):
            run(*map(_argument, self._parameters, addresses))


def _argument(parameter: Parameter, address: int) -> Any:
    dtype, type_ = np.dtype(_SCALARS.get(parameter.type, np.uint64)), tl.str_to_ty(parameter.type, None)
    value = np.frombuffer(ctypes.string_at(address, dtype.itemsize), dtype)
    assert parameter.multiple == 1 or not value.item() % parameter.multiple, f"{parameter} would mislead the compiler"
    return tl.tensor(interpreter.TensorHandle(value, type_), type_)


class InterpreterGpu(Gpu):
    name = "cuda:0"
    processors = 4

    def _current(self) -> AbstractContextManager[None]:
        return nullcontext()

    def _load(self, kernel: Kernel) -> Interpreted:
        return Interpreted(kernel)

    def allocate(self, nbytes: int) -> Block:
        try:
            memory = [np.full(nbytes + ALIGNMENT, _POISON, np.uint8)]
        except MemoryError:
            raise DeviceError(f"the interpreter cannot get {nbytes} bytes; use smaller inputs") from None
        block = Block(round_up(memory[0].ctypes.data, ALIGNMENT), nbytes)
        self._release_with(block, memory.clear)
        return block

    def allocate_pinned(self, nbytes: int) -> Block:
        return self.allocate(nbytes)

    def to_device(self, destination: int, source: int, nbytes: int) -> None:
        ctypes.memmove(destination, source, nbytes)

    def to_host(self, destination: int, source: int, nbytes: int) -> None:
        ctypes.memmove(destination, source, nbytes)

    def launch(self, function: Interpreted, tasks: int, parameters: int) -> None:
        function(tasks, parameters)

    def wait(self) -> None:
        """Work is done as it is given."""

    def capture(self, work: Work) -> Work:
        return work

    def time(self, work: Work) -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start
