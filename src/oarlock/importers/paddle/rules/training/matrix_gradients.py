"""Gradients of linear algebra that are given only the results."""

from oarlock.autodiff.factorisations import cholesky_gradient, eigen_gradient
from oarlock.autodiff.products import inverse_gradient, swapped
from oarlock.autodiff.tape import zeros_like
from oarlock.importers.paddle.registry import paddle_op
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Value


@paddle_op("inverse_grad", "out=Output out_grad=Output@GRAD -> Input@GRAD")
def inverse_grad(g: GraphBuilder, out: Value, out_grad: Value) -> Value:
    return inverse_gradient(g, out, out_grad)


@paddle_op("cholesky_grad", "-> X@GRAD")
def cholesky_grad(g: GraphBuilder, out: Value, out_grad: Value, *, upper: bool = False) -> Value:
    return cholesky_gradient(g, *(swapped(g, x) if upper else x for x in (out, out_grad)))


@paddle_op("eigh_grad", "_=UPLO|uplo -> X@GRAD")
def eigh_grad(
    g: GraphBuilder,
    eigenvalues: Value,
    eigenvectors: Value,
    eigenvalues_grad: Value | None,
    eigenvectors_grad: Value | None,
) -> Value:
    return eigen_gradient(
        g, eigenvectors, eigenvalues_grad or zeros_like(g, eigenvalues), eigenvalues, eigenvectors_grad
    )


@paddle_op("eigvalsh_grad", "_=UPLO|uplo -> X@GRAD")
def eigenvalues_grad(g: GraphBuilder, eigenvectors: Value, eigenvalues_grad: Value) -> Value:
    return eigen_gradient(g, eigenvectors, eigenvalues_grad)
