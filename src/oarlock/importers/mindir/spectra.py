"""Fourier transforms and complex numbers. These rules are imported only if a model needs them."""

from typing import Any, Literal

from oarlock.errors import ShapeError, UnsupportedError
from oarlock.importers import signals
from oarlock.importers.mindir.arguments import Dims, Ints, Option, option
from oarlock.importers.mindir.registry import mindir_op
from oarlock.ir import complex_numbers
from oarlock.ir.builder import GraphBuilder, normal_axis
from oarlock.ir.dims import Dim
from oarlock.ir.graph import Value
from oarlock.ir.types import FLOAT64

Form = Literal["whole", "to_half", "from_half"]  # Half of a spectrum stands for a real signal.

# The family of release 2.3 and later. Each name also has a form that ends in 2, and one that ends in N.
_TRANSFORMS: dict[str, tuple[Form, bool]] = {  # With whether it is an inverse.
    "FFT": ("whole", False),
    "IFFT": ("whole", True),
    "RFFT": ("to_half", False),
    "IRFFT": ("from_half", True),
    "HFFT": ("from_half", False),
    "IHFFT": ("to_half", True),
}


# Complex numbers


@mindir_op("Complex")
def from_parts(g: GraphBuilder, real: Value, imag: Value) -> Value:
    return signals.from_parts(g, real, imag)


@mindir_op("Polar")
def polar(g: GraphBuilder, radius: Value, angle: Value) -> Value:
    return signals.from_parts(g, *(g.mul(radius, g.elementwise(function, angle)) for function in ("cos", "sin")))


@mindir_op("Real")
def real_part(g: GraphBuilder, x: Value) -> Value:
    return complex_numbers.split(g, x)[0]


@mindir_op("Imag")
def imaginary_part(g: GraphBuilder, x: Value) -> Value:
    return complex_numbers.split(g, x)[1]


@mindir_op("ComplexAbs")
def magnitude(g: GraphBuilder, x: Value) -> Value:
    with g.complex_arithmetic():
        return g.elementwise("abs", x)


@mindir_op("Angle")
def angle(g: GraphBuilder, x: Value) -> Value:
    return complex_numbers.angle(g, x)


@mindir_op("Conj")
def conjugate(g: GraphBuilder, x: Value) -> Value:
    return signals.conjugate(g, x)


@mindir_op("ConjugateTranspose")
def conjugate_transpose(g: GraphBuilder, x: Value, perm: Ints) -> Value:
    return g.transpose(signals.conjugate(g, x), perm)


# Transforms


def _norm(norm: Option) -> Any:
    return option(norm, "backward", "forward", "ortho")


def _axes(x: Value, lengths: Dims | None, axes: Ints | None) -> Ints:
    """By default the last ones, as many as there are lengths, or else all."""
    return tuple(range(-len(lengths) if lengths else -x.rank, 0)) if axes is None else axes


def _resized(g: GraphBuilder, x: Value, axes: Ints, lengths: Dims) -> Value:
    for axis, length in zip(axes, lengths):
        x = signals.resized(g, x, axis, length)
    return x


def _transform(
    g: GraphBuilder, x: Value, lengths: Dims | None, axes: Ints, norm: Option, form: Form, inverse: bool
) -> Value:
    if lengths and len(lengths) != len(axes):
        raise ShapeError(f"it has {len(lengths)} lengths for {len(axes)} axes")
    if form == "from_half":
        x = _resized(g, x, axes[:-1], lengths or ())
        return signals.from_half(g, x, axes, lengths[-1] if lengths else None, _norm(norm), inverse)
    x = _resized(g, x, axes, lengths or ())
    if form == "whole":
        return signals.fft(g, x, axes, _norm(norm), inverse)
    return signals.half_fft(g, x, axes, _norm(norm), inverse)


def _register_transform(name: str, form: Form, inverse: bool) -> None:
    @mindir_op(name)
    def along_one(g: GraphBuilder, x: Value, n: Dims | None, dim: int = -1, norm: Option = 0) -> Value:
        return _transform(g, x, n, (dim,), norm, form, inverse)

    @mindir_op(f"{name}2 {name}N")
    def along_several(g: GraphBuilder, x: Value, s: Dims | None, dim: Ints | None, norm: Option = 0) -> Value:
        return _transform(g, x, s, _axes(x, s, dim), norm, form, inverse)


for _name, _kind in _TRANSFORMS.items():
    _register_transform(_name, *_kind)


@mindir_op("FFTWithSize")
def transform_last_axes(
    g: GraphBuilder,
    x: Value,
    signal_ndim: int,
    inverse: bool,
    real: bool,
    norm: Option = 0,
    onesided: bool = True,
    signal_sizes: Dims = (),
) -> Value:
    """The only transform before release 2.3."""
    axes = tuple(range(-signal_ndim, 0))
    if real and onesided:
        form: Form = "from_half" if inverse else "to_half"
        return _transform(g, x, signal_sizes if inverse else None, axes, norm, form, inverse)
    y = signals.fft(g, x, axes, _norm(norm), inverse)
    return real_part(g, y) if real and inverse else y


@mindir_op("STFT")
def short_time_fft(
    g: GraphBuilder,
    x: Value,
    window: Value,
    n_fft: int,
    hop_length: int,
    win_length: int,
    normalized: bool,
    onesided: bool,
    return_complex: bool,
) -> Value:
    """A short window lies in the middle of the frame."""
    before = (n_fft - win_length) // 2
    window = g.pad(window, [(before, n_fft - win_length - before)])
    z = signals.short_time_fft(g, signals.frames(g, x, n_fft, hop_length), window, normalized, onesided)
    return z if return_complex else signals.as_pairs(g, z)


def _register_cosine_transform(name: str, inverse: bool) -> None:
    @mindir_op(f"{name} {name}N")
    def rule(g: GraphBuilder, x: Value, type: int, s: Dims | None, axes: Ints | None, norm: Option = "ortho") -> Value:
        if type != 2 or _norm(norm) != "ortho":
            raise UnsupportedError("only the orthonormal transform of type 2 is supported, as in MindSpore")
        axes = _axes(x, s, axes)
        x = _resized(g, x, axes, s or ())
        for axis in axes:
            x = signals.cosine_transform(g, x, axis, inverse)
        return x


_register_cosine_transform("DCT", inverse=False)
_register_cosine_transform("IDCT", inverse=True)


# What MindSpore's own gradients of the transforms are made of


@mindir_op("FFTShapeCopy")
def fit_to_shape(g: GraphBuilder, x: Value, shape: Dims) -> Value:
    return _resized(g, x, tuple(range(x.rank)), shape)


def _bins(g: GraphBuilder, x: Value, axis: int) -> Value:
    axis = normal_axis(axis, x.rank)
    return g.reshape(g.iota(x.shape[axis]), (x.shape[axis], *[1] * (x.rank - 1 - axis)))


@mindir_op("IRFFTDouble")
def double_mirrored_bins(g: GraphBuilder, x: Value, n: Dim, dim: int = -1) -> Value:
    bins = _bins(g, x, dim)
    has_image = g.elementwise("and", g.elementwise("gt", bins, 0), g.elementwise("lt", g.mul(bins, 2), n))
    return g.where(has_image, g.add(x, x), x)


@mindir_op("FFTOrtho")
def scale_as_orthonormal(g: GraphBuilder, x: Value, axes: Ints = (), forward: bool = True) -> Value:
    """By the factors that make a cosine transform orthonormal, or by their reciprocals."""
    for axis in axes:
        terms = g.mul(g.where(g.elementwise("eq", _bins(g, x, axis), 0), 4, g.constant(2, FLOAT64)), x.shape[axis])
        x = signals.times(g, x, g.elementwise("pow", terms, -0.5 if forward else 0.5))
    return x
