"""Random instances of MindSpore's Fourier transforms, and of its operators on complex numbers and on bfloat16."""

import numpy as np

_NORMS = "backward", "forward", "ortho"


def _complex(t, *shape, dtype=np.complex64):
    return t.input(t.rng.integers(-64, 65, (*shape, 2)) / 32 @ [1, 1j] + 0.01, dtype)


def transforms(t):
    x, z = t.floats(2, 3, t.pick(4, 5)), _complex(t, 2, 3, 4)
    for name, operands in {
        "fft": (x, z),
        "ifft": (x, z),
        "rfft": [x],
        "ihfft": [x],
        "irfft": (x, z),
        "hfft": [z],
    }.items():
        for y in operands:
            for n in (None, t.pick(3, 8)):
                yield f"ops.{name}({y}, {n}, {t.pick(-1, 1)}, {t.pick(None, *_NORMS)!r})"
            yield f"ops.{name}2({y}, {t.pick(None, (4, 3), (2, 6))}, {t.pick((-2, -1), (2, 0))}, {t.pick(*_NORMS)!r})"
            yield from (f"ops.{name}n({y})", f"ops.{name}n({y}, (2, 5))", f"ops.{name}n({y}, None, (1,), 'ortho')")
    yield from (f"ops.fft({t.ints(2, 4, dtype=dtype)})" for dtype in (np.int32, np.int64))
    yield from (f"ops.rfft({x}.astype(ms.{dtype}))" for dtype in ("float16", "float64"))
    for name in ("fftshift", "ifftshift"):
        yield from (f"ops.{name}({x})", f"ops.{name}({z}, 1)", f"ops.{name}({x}, (-1, 1))")
    for name in ("fftfreq", "rfftfreq"):
        yield from (f"ops.{name}({n}, 0.25) * {t.floats(1)}" for n in (5, 8))
    for name in ("DCT", "IDCT"):
        yield from (
            f"gen.{name}()({y}, 2, {t.pick(None, 2, 7)}, {t.axis(3)}, {t.pick(None, 'ortho')!r})" for y in (x, z)
        )
        yield from (f"gen.{name}N()({x}, 2, {s}, {axes}, None)" for s, axes in ((None, None), ((4, 2), (0, 2))))


def first_transforms(t):
    """Those of every release."""
    x, z, half = t.floats(2, 3, 4, 5), _complex(t, 2, 3, 4, 5), _complex(t, 2, 3, 4, 3)
    for rank in (1, 2, 3):
        for y, inverse, real in ((z, False, False), (z, True, False), (x, False, True), (half, True, True)):
            for onesided in (False, True) if real else (True,):
                yield f"{t.op('P.FFTWithSize', rank, inverse, real, t.pick(*_NORMS), onesided)}({y})"
        yield f"{t.op('P.FFTWithSize', rank, True, True, t.pick(*_NORMS), True, (3, 4, 5)[-rank:])}({half})"
    wave, complex_wave = t.floats(2, 30), _complex(t, 30)
    for size, width in ((8, 8), (8, 5), (7, 4)):
        for onesided in (False, True):
            stft = t.op("math_ops.STFT", size, t.number(1, 4), width, t.flag(), onesided, t.flag())
            yield f"{stft}({wave}, {t.floats(width)})"
    for window in (t.floats(6), _complex(t, 6)):
        yield f"{t.op('math_ops.STFT', 8, 3, 6, t.flag(), False, True)}({complex_wave}, {window})"
    yield f"ops.stft({wave}, 8, return_complex={t.flag()})"
    for name in ("BartlettWindow", "BlackmanWindow", "HammingWindow"):
        for length in (1, 6, 7):
            yield f"{t.op(f'P.{name}', t.flag())}({t.input([length] if 'Ham' in name else length, np.int32)})"


def complex_numbers(t):
    x, y, z, w, wide = t.floats(2, 3), t.floats(2, 3), _complex(t, 2, 3), _complex(t, 3), _complex(t, 3, dtype=complex)
    on_one = (
        "real imag conj angle abs neg exp log sqrt sin cos square reciprocal sign view_as_real zeros_like ones_like"
    )
    yield from (f"ops.{name}({t.pick(z, wide)})" for name in on_one.split())
    yield from (f"ops.{name}({x})" for name in ("real", "imag", "conj"))
    yield from (f"P.Complex()({x}, {y})", f"ops.polar(ops.abs({x}), {y})", f"P.ComplexAbs()({z})")
    yield from (f"P.ConjugateTranspose()({z}, (1, 0))")
    for symbol in "+-*/":
        yield from (f"{z} {symbol} {other}" for other in (w, x, wide, 2.5, "(1 - 2j)"))
    yield from (f"{z} ** 2", f"{z} ** {w}", f"{z} == {z}[0]", f"{z} != {z}[0]", f"ops.where({x} > 0, {z}, {w} * {z})")
    yield from (f"{z}.astype(ms.{dtype})" for dtype in ("float32", "float64", "int32", "bool_", "complex128"))
    yield from (f"{x}.astype(ms.complex64)", f"{t.ints(3)}.astype(ms.complex128)")
    yield from (f"P.Reduce{name}()({z}, {t.axis(2)})" for name in ("Sum", "Mean", "Prod"))
    yield from (f"ops.{name}({z}, 1)" for name in ("cumsum", "cumprod"))
    yield from (f"ops.matmul({z}, {w})", f"P.MatMul(False, True)({z}, {z})")
    yield from (f"P.BatchMatMul({flag}, {not flag})({z}[None], {z}[None] + 1)" for flag in (False, True))
    yield from (f"{z}.T", f"{z}.reshape(-1)", f"{z}[:, ::2]", f"ops.concat([{z}, {z}], 1)", f"ops.stack([{w}, {w}])")
    yield from (f"ops.gather({z}, {t.ints(4, low=0, high=2)}, 1)", f"ops.tile({w}, (2, 2))", f"ops.pad({z}, (1, 2))")
    yield f"{z} * {t.member('Parameter(Tensor(np.ones(3), ms.complex64), name=str(1))')}"
    yield f"{z} + {t.member('Tensor(np.array([1j, 2, 3 - 1j]), ms.complex64)')}"


def transform_gradients(t):
    x = t.floats(3, 6)
    for y in (
        "ops.irfft(ops.rfft(x, 8) * 2, 7)",
        "ops.real(ops.ifft2(ops.fftn(x), (2, 4)))",
        "ops.hfft(ops.ihfft(x))",
        "ops.irfft2(ops.rfft2(x))",
        "gen.DCT()(x, 2, None, -1, None)",
        "gen.IDCT()(x, 2, 4, 0, 'ortho')",
        "P.ComplexAbs()(ops.rfft(x))",
        "ops.angle(ops.rfft(x))",
    ):
        yield f"ms.grad({t.member(f'lambda x: ops.sin({y}).sum()')})({x})"


def bfloat16(t):
    """Results are float32, since NumPy cannot take others."""
    x, w = t.floats(2, 3), t.member("Parameter(Tensor(np.ones((3, 4)), ms.bfloat16), name='w')")
    narrow, constant = f"{x}.astype(ms.bfloat16)", t.member("Tensor([0.3, -1.7, 1e20], ms.bfloat16)")
    yield f"ops.matmul({x}, {w}.astype(ms.float32))"
    for y in (narrow, f"{narrow} * {constant}", f"{narrow} * {narrow} + {narrow}", f"{w}.T.reshape(-1)"):
        yield f"({y}).astype(ms.float32)"


FAMILIES = {
    family.__name__: family for family in (transforms, first_transforms, transform_gradients, complex_numbers, bfloat16)
}
